#include "data/tokenizer/steps.h"

namespace lockstep {
namespace {

constexpr size_t kMostSteps = 16;
constexpr size_t kLongestInsertion = 16;
constexpr size_t kMostGrowth = 64;

}  // namespace

std::vector<JsonValue> steps_of(const JsonValue& component, std::string_view list_key) {
  if (component.is_null()) return {};
  if (component["type"].string() != "Sequence") return {component};
  std::vector<JsonValue> steps;
  for (const JsonValue& item : component[list_key].items()) {
    for (const JsonValue& step : steps_of(item, list_key)) steps.push_back(step);
    if (steps.size() > kMostSteps) refuse("'{}' is limited to {} steps", list_key, kMostSteps);
  }
  return steps;
}

std::string inserted_text(const JsonValue& field) {
  if (field.string().size() > kLongestInsertion) {
    refuse("the field '{}' is limited to {} bytes", field.key(), kLongestInsertion);
  }
  return std::string(field.string());
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content, size_t original_size) {
  std::string result;
  size_t done = 0;
  pattern.for_each_match(text, [&](Range match) {
    result.append(text.substr(done, match.begin - done)).append(content);
    done = match.end;
  });
  result.append(text.substr(done));
  if (result.size() > kMostGrowth * original_size + 1024) {
    refuse("the tokenizer's replacements make a text over {} times as long", kMostGrowth);
  }
  return result;
}

}  // namespace lockstep
