#include "data/ingest/record_view.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr auto kColumns = std::to_array<std::string_view>(
    {"text", "messages", "prompt", "completion", "chosen", "rejected", "instruction", "input", "output", "history",
     "system", "tools", "chat_template_kwargs", "input_ids", "labels", "role", "content"});
constexpr auto kRoles = std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool"});

void check_new_names(const Renames& renames, std::span<const std::string_view> known, std::string_view kind) {
  for (const auto& [theirs, ours] : renames) {
    if (std::ranges::count(known, ours) > 0) continue;
    refuse("the {} '{}' is renamed to '{}', which is none of: {}. The data's own name comes first", kind, theirs, ours,
           fmt::join(known, ", "));
  }
}

}  // namespace

JsonValue RecordView::operator[](std::string_view name) const {
  bool is_renamed = false;
  for (const auto& [theirs, ours] : columns_) {
    if ((ours == "role" || ours == "content") != (level_ == Level::message)) continue;
    if (ours == name && json_[theirs].is_present()) return json_[theirs];
    is_renamed = is_renamed || theirs == name;
  }
  return (is_renamed ? JsonValue() : json_)[name];
}

JsonValue RecordView::first_of(std::initializer_list<std::string_view> names) const {
  const auto* found = std::ranges::find_if(names, [&](std::string_view name) { return has(name); });
  return (*this)[found != names.end() ? *found : *names.begin()];
}

void check_renames(const DocumentFormat& format) {
  check_new_names(format.columns, kColumns, "column");
  check_new_names(format.roles, kRoles, "role");
}

}  // namespace lockstep
