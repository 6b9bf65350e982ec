#pragma once

#include "core/io/json.h"
#include "data/ingest/documents.h"

namespace lockstep {

/// A record or a message, whose fields are found by our names for them. A field's `key()` is the data's name.
class RecordView {
 public:
  enum class Level : std::uint8_t { record, message };

  /// `columns` must outlive the view.
  RecordView(const JsonValue& json, const Renames& columns, Level level = Level::record)
      : json_(json), columns_(columns), level_(level) {}

  const JsonValue& json() const { return json_; }
  JsonValue operator[](std::string_view name) const;
  bool has(std::string_view name) const { return !(*this)[name].is_null(); }
  /// The first of `names` that is there and not null; else the first, which is then null.
  JsonValue first_of(std::initializer_list<std::string_view> names) const;

 private:
  JsonValue json_;
  const Renames& columns_;
  Level level_;
};

/// Refuses a column or a role that is renamed to something that means nothing to Lockstep.
void check_renames(const DocumentFormat& format);

}  // namespace lockstep
