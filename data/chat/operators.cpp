// Jinja's binary operators, subscripts and slices, as declared in data/chat/operations.h.
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/chat/operations.h"

namespace lockstep::jinja {
namespace {

using Type = Value::Type;

Value add(const Value& left, const Value& right) {
  if (left.is(Type::string)) return Value::string(left.as_string() + right.as_string());
  List items = left.as_list();
  items.insert(items.end(), right.as_list().begin(), right.as_list().end());
  return Value::list(std::move(items));
}

Value repeat(const std::string& text, int64_t count) {
  constexpr int64_t kLongest = 65536;
  if (count > kLongest / std::max<int64_t>(std::ssize(text), 1))
    refuse("a repeated string is limited to {} bytes", kLongest);
  std::string whole;
  for (int64_t i = 0; i < count; ++i) whole += text;
  return Value::string(std::move(whole));
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Type::string)) return find_text(whole.as_string(), part.as_string()) != std::string::npos;
  if (whole.is(Type::mapping)) return !subscript(whole, part).is(Type::undefined);
  const List items = whole.items();
  return std::ranges::find(items, part) != items.end();
}

/// Python rounds down, and not towards zero.
int64_t floor_divide(int64_t value, int64_t divisor) {
  if (divisor == 0) refuse("division by zero");
  return value / divisor - static_cast<int64_t>(value % divisor != 0 && (value < 0) != (divisor < 0));
}

Value integer_arithmetic(std::string_view symbol, int64_t a, int64_t b) {
  if (!std::in_range<int32_t>(a) || !std::in_range<int32_t>(b)) refuse("arithmetic is limited to integers of 32 bits");
  if (symbol == "+") return Value::integer(a + b);
  if (symbol == "-") return Value::integer(a - b);
  if (symbol == "*") return Value::integer(a * b);
  if (symbol == "//") return Value::integer(floor_divide(a, b));
  if (symbol == "%") return Value::integer(a - floor_divide(a, b) * b);
  refuse("the operator '{}' is not supported", symbol);
}

}  // namespace

bool is_less(const Value& left, const Value& right) {
  return left.is(Type::string) ? left.as_string() < right.as_string() : left.as_real() < right.as_real();
}

Value apply_operator(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "+" && !left.is_number()) return add(left, right);
  if (symbol == "*" && left.is(Type::string)) return repeat(left.as_string(), right.as_integer());
  if (symbol == "~") return Value::string(left.text() + right.text());
  if (symbol == "==" || symbol == "!=") return Value::boolean((left == right) == (symbol == "=="));
  if (symbol == "in" || symbol == "not in") return Value::boolean(contains(right, left) == (symbol == "in"));
  if (symbol == "<" || symbol == ">=") return Value::boolean(is_less(left, right) == (symbol == "<"));
  if (symbol == ">" || symbol == "<=") return Value::boolean(is_less(right, left) == (symbol == ">"));
  return integer_arithmetic(symbol, left.as_integer(), right.as_integer());
}

Value subscript(const Value& value, const Value& key) {
  // As in Jinja, a key that a value cannot have gives an undefined value, and only an undefined value has no keys at
  // all.
  const bool has_fields = value.is(Type::mapping) || value.is(Type::name_space) || value.is(Type::undefined);
  if (has_fields) return key.is(Type::string) ? value.field(key.as_string()) : Value();
  if (!key.is(Type::integer) || (!value.is(Type::string) && !value.is(Type::list))) return {};
  if (value.is(Type::string)) return subscript(Value::list(value.items()), key);
  const List& items = value.as_list();
  const int64_t index = key.as_integer() + (key.as_integer() < 0 ? std::ssize(items) : 0);
  return index >= 0 && index < std::ssize(items) ? items[index] : Value();
}

Value slice(const Value& value, const Value& begin, const Value& end, const Value& step) {
  const List items = value.is(Type::string) ? value.items() : value.as_list();
  const int64_t size = std::ssize(items);
  const int64_t stride = step.is(Type::none) ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) refuse("a slice's step is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, int64_t if_none) {
    if (bound.is(Type::none)) return if_none;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t stop = place(end, stride > 0 ? highest : lowest);
  List chosen;
  for (int64_t i = place(begin, stride > 0 ? lowest : highest); stride > 0 ? i < stop : i > stop; i += stride) {
    chosen.push_back(items[i]);
  }
  if (value.is(Type::list)) return Value::list(std::move(chosen));
  std::string text;
  for (const Value& character : chosen) text += character.as_string();
  return Value::string(std::move(text));
}

}  // namespace lockstep::jinja
