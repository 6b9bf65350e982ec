// Jinja's operators, filters, tests, methods and functions, as far as chat templates use them. Any other is refused by
// name when it is reached, so that a branch for tools does not stand in the way of a plain conversation.
#pragma once

#include "data/chat/value.h"

namespace lockstep::jinja {

struct Arguments {
  List positional;
  Fields named;
};

/// Not `and` or `or`, which do not always evaluate both sides.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right);
/// `value[key]`, and `value.key`.
Value subscript(const Value& value, const Value& key);
/// A bound that is left out is none.
Value slice(const Value& value, const Value& begin, const Value& end, const Value& step);

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool passes_test(std::string_view name, const Value& value, const List& arguments);
Value call_method(std::string_view name, const Value& value, const Arguments& arguments);
Value call_function(std::string_view name, const Arguments& arguments);

/// Like `text.find(part)`, but never in quadratic time.
size_t find_text(std::string_view text, std::string_view part);

enum class Ends : std::uint8_t { left, right, both };
/// Python's `strip`: without `characters`, it takes white space.
std::string_view strip(std::string_view text, Ends ends, const std::string* characters = nullptr);

}  // namespace lockstep::jinja
