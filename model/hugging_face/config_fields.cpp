#include "model/hugging_face/config_fields.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/io/utf8.h"

namespace lockstep::hugging_face {
namespace {

double number_or_nan(const JsonValue& value) {
  return value.type() == JsonValue::Type::number ? value.number_or(0) : NAN;
}

std::vector<JsonValue> items_or_none(const JsonValue& value) {
  return value.type() == JsonValue::Type::array ? value.items() : std::vector<JsonValue>();
}

}  // namespace

bool ConfigFields::is_empty(const char* key) const {
  return !has(key) || object_[key].text() == "{}" || object_[key].text() == "[]";
}

int64_t ConfigFields::count(const char* key, int64_t fallback, int64_t highest, int64_t lowest) const {
  const double value = number_or_nan(object_[key]);
  if (value == std::trunc(value) && value >= static_cast<double>(lowest) && value <= static_cast<double>(highest))
    return static_cast<int64_t>(value);
  if (has(key) || fallback < lowest) reject(key, fmt::format("it must be an integer from {} to {}", lowest, highest));
  return fallback;
}

double ConfigFields::number(const char* key, double fallback, double lowest) const {
  const double value = has(key) ? number_or_nan(object_[key]) : fallback;
  if (std::isnan(value) || value < lowest || value > 1e30)
    reject(key, fmt::format("it must be a number from {} to 1e30", lowest));
  return value;
}

bool ConfigFields::flag(const char* key, bool fallback) const {
  if (has(key) && object_[key].type() != JsonValue::Type::boolean) reject(key, "it must be true or false");
  return object_[key].boolean_or(fallback);
}

std::string ConfigFields::choice(const char* key, const std::vector<std::string>& supported) const {
  if (!has(key)) return supported.front();
  const JsonValue value = object_[key];
  if (value.type() != JsonValue::Type::string || std::ranges::count(supported, value.string()) == 0)
    reject(key, fmt::format("Lockstep supports only {}", fmt::join(supported, ", ")));
  return std::string(value.string());
}

std::vector<double> ConfigFields::numbers(const char* key, int64_t count) const {
  std::vector<double> values;
  for (const JsonValue& item : items_or_none(object_[key])) values.push_back(number_or_nan(item));
  if (std::ssize(values) != count ||
      !std::ranges::all_of(values, [](double value) { return value >= 1e-30 && value <= 1e30; }))
    reject(key, fmt::format("it must be a list of {} positive numbers", count));
  return values;
}

std::vector<int64_t> ConfigFields::indices(const char* key, int64_t highest) const {
  std::vector<int64_t> values;
  for (const JsonValue& item : items_or_none(object_[key])) {
    const double value = number_or_nan(item);
    values.push_back(value == std::trunc(value) && std::abs(value) <= static_cast<double>(highest)
                         ? static_cast<int64_t>(value)
                         : -1);
  }
  if (!is_empty(key) && (values.empty() || std::ranges::min(values) < 0))
    reject(key, fmt::format("it must be a list of integers from 0 to {}", highest));
  return values;
}

std::vector<int64_t> ConfigFields::choices(const char* key, int64_t count,
                                           const std::vector<std::string>& supported) const {
  std::vector<int64_t> indices;
  for (const JsonValue& item : items_or_none(object_[key]))
    indices.push_back(std::ranges::find(supported, item.text()) - supported.begin());
  if (std::ssize(indices) != count || std::ranges::count(indices, std::ssize(supported)) > 0)
    reject(key, fmt::format("it must be a list of {}, each {}", count, fmt::join(supported, " or ")));
  return indices;
}

ConfigFields ConfigFields::object(const char* key) const {
  if (object_[key].type() != JsonValue::Type::object) reject(key, "it must be an object");
  return {object_[key], fmt::format("{}{}.", prefix_, key)};
}

void ConfigFields::require_flag(const char* key, bool supported) const {
  if (flag(key, supported) != supported) reject(key, fmt::format("Lockstep supports only {}", supported));
}

void ConfigFields::require_empty(const char* key, std::string_view reason) const {
  if (!is_empty(key)) reject(key, reason);
}

void ConfigFields::reject(const char* key, std::string_view reason) const {
  constexpr size_t kLongestShown = 80;
  const std::string value = has(key) ? object_[key].text() : "missing";
  refuse("{}{} is {}; {}", prefix_, key, value.substr(0, utf8::start_of(value, kLongestShown)), reason);
}

}  // namespace lockstep::hugging_face
