// Template values from JSON, and as the JSON and the `repr` that Python writes, character for character.
#pragma once

#include <optional>

#include "core/io/json.h"
#include "data/chat/value.h"

namespace lockstep::jinja {

Value from_json(const JsonValue& json);

/// The arguments of Python's `json.dumps`, with the defaults of transformers' `tojson`.
struct JsonStyle {
  std::optional<int64_t> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sorts_keys = false;
  bool is_ascii = false;
};
std::string to_json(const Value& value, const JsonStyle& style = {});

std::string python_repr(const Value& value);

}  // namespace lockstep::jinja
