#pragma once

#include <string>
#include <vector>

#include "core/io/json.h"

namespace lockstep::hugging_face {

/// The fields of one object in a config.json. A null counts as an absent field, which gets the given default.
/// Every refusal names the file and the field.
class ConfigFields {
 public:
  /// `prefix` comes before a field's name in messages: "config.json: ", or "config.json: rope_scaling.".
  ConfigFields(const JsonValue& object, std::string prefix) : object_(object), prefix_(std::move(prefix)) {}

  JsonValue operator[](const char* key) const { return object_[key]; }
  bool has(const char* key) const { return !object_[key].is_null(); }
  bool is_null(const char* key) const { return object_[key].is_present() && object_[key].is_null(); }
  /// True if the field is absent, `{}` or `[]`.
  bool is_empty(const char* key) const;

  /// An integer field, from `lowest` to `highest`. With a fallback below `lowest` the field is required.
  int64_t count(const char* key, int64_t fallback, int64_t highest, int64_t lowest = 1) const;
  /// A real field, from `lowest` to 1e30. With a fallback of NaN the field is required.
  double number(const char* key, double fallback, double lowest = 1e-30) const;
  bool flag(const char* key, bool fallback) const;
  /// A string field that must be one of `supported`, the first of which is the default.
  std::string choice(const char* key, const std::vector<std::string>& supported) const;
  /// A required list of `count` positive numbers.
  std::vector<double> numbers(const char* key, int64_t count) const;
  /// A list of integers from 0 to `highest`, which may be absent.
  std::vector<int64_t> indices(const char* key, int64_t highest) const;
  /// A required list of `count` values, each as its index in `supported`, which are written as JSON.
  std::vector<int64_t> choices(const char* key, int64_t count, const std::vector<std::string>& supported) const;
  ConfigFields object(const char* key) const;

  void require_flag(const char* key, bool supported) const;
  void require_empty(const char* key, std::string_view reason) const;
  [[noreturn]] void reject(const char* key, std::string_view reason) const;

 private:
  JsonValue object_;
  std::string prefix_;
};

}  // namespace lockstep::hugging_face
