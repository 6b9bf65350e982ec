// Jinja's operators, filters, tests, methods and functions, as far as chat templates use them. An unsupported one is
// refused by name only when it is evaluated, so that a template's branch for images does not block plain conversations.
#pragma once

#include <algorithm>

#include "data/chat/value.h"

namespace lockstep::jinja {

struct Arguments {
  List positional;
  Fields named;

  /// The argument at `index`, or else the one with that name. It is undefined if there is neither.
  Value find(size_t index, std::string_view name) const {
    if (index < positional.size()) return positional[index];
    const auto found = std::ranges::find(named, name, &Fields::value_type::first);
    return found == named.end() ? Value() : found->second;
  }
  /// Whether they fit a signature with these parameters, of which the first `required` have no default.
  bool fit(std::initializer_list<std::string_view> parameters, size_t required = 0) const {
    const auto is_open = [&](const auto& argument) {
      return std::find(parameters.begin() + positional.size(), parameters.end(), argument.first) != parameters.end();
    };
    return positional.size() <= parameters.size() && positional.size() >= required &&
           std::ranges::all_of(named, is_open);
  }
};

/// Applies a binary operator. `and` and `or` short-circuit, so the parser handles those itself.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right);
bool is_less(const Value& left, const Value& right);
/// Evaluates `value[key]` or `value.key`.
Value subscript(const Value& value, const Value& key);
/// Evaluates `value[begin:end:step]`. An omitted bound is passed as `Value::none()`.
Value slice(const Value& value, const Value& begin, const Value& end, const Value& step);

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool passes_test(std::string_view name, const Value& value, const List& arguments);
Value call_method(std::string_view name, const Value& value, const Arguments& arguments);
Value call_function(std::string_view name, const Arguments& arguments);
bool is_function(std::string_view name);
/// Refuses a filter, method or function that is unknown, or whose arguments do not fit.
[[noreturn]] void refuse_call(std::string_view kind, std::string_view name, const Arguments& arguments);

/// A mapping's (key, value) pairs.
Value pairs_of(const Value& mapping);
/// Python's `joint.join(items)`, with each item as text.
Value join(const List& items, const std::string& joint);

/// Like `text.find(part)`, but never in quadratic time.
size_t find_text(std::string_view text, std::string_view part);

enum class Ends : std::uint8_t { left, right, both };
/// Python's `str.strip`, `lstrip` or `rstrip`. Without `characters`, it removes white space.
std::string_view strip(std::string_view text, Ends ends, const std::string* characters = nullptr);
inline bool is_blank(std::string_view text) { return strip(text, Ends::both).empty(); }

}  // namespace lockstep::jinja
