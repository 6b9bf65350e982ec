// Jinja's filters, as declared in data/chat/operations.h.
#include <charconv>
#include <cmath>
#include <list>
#include <set>

#include "core/error.h"
#include "core/io/utf8.h"
#include "data/chat/notation.h"
#include "data/chat/operations.h"

namespace lockstep::jinja {
namespace {

using Type = Value::Type;

Arguments arguments_from(const Arguments& arguments, size_t first) {
  return {List(arguments.positional.begin() + static_cast<int64_t>(first), arguments.positional.end()),
          arguments.named};
}

/// An item's `attribute`, which may have dots; the item itself if that is undefined.
Value attribute_of(Value item, const Value& attribute) {
  if (!attribute.is(Type::string)) return attribute.is(Type::undefined) ? item : subscript(item, attribute);
  const Value parts = call_method("split", attribute, {{Value::string(".")}});
  for (const Value& part : parts.as_list()) item = subscript(item, part);
  return item;
}

/// The filters `select`, `reject`, `selectattr` and `rejectattr`. The last two first take a field's name. Then come,
/// optionally, a test's name and that test's argument.
Value select_items(std::string_view name, const Value& value, const Arguments& arguments) {
  const size_t test = name.ends_with("attr") ? 1 : 0;
  const List& given = arguments.positional;
  List chosen;
  for (const Value& item : value.items()) {
    const Value tested = test > 0 ? attribute_of(item, given[0]) : item;
    const bool passes = given.size() == test ? tested.is_true()
                                             : passes_test(given[test].as_string(), tested,
                                                           arguments_from(arguments, test + 1).positional);
    if (passes == name.starts_with("select")) chosen.push_back(item);
  }
  return Value::list(std::move(chosen));
}

/// `map` by an attribute, or by a filter that takes no arguments.
Value map_items(const Value& value, const Arguments& arguments) {
  List items = value.items();
  const Value otherwise = arguments.find(2, "default");
  for (Value& item : items) {
    item = arguments.positional.empty() ? attribute_of(item, arguments.find(1, "attribute"))
                                        : apply_filter(arguments.positional[0].as_string(), item, {});
    if (item.is(Type::undefined)) item = otherwise;
  }
  return Value::list(std::move(items));
}

Value sort_key(const Value& item, const Value& attribute, const Value& is_case_sensitive) {
  const Value key = attribute_of(item, attribute);
  return key.is(Type::string) && !is_case_sensitive.is_true() ? call_method("lower", key, {}) : key;
}

Value sorted(const List& items, const Value& attribute, const Value& is_case_sensitive, const Value& is_reversed) {
  std::list<std::pair<Value, Value>> keyed;  // its sort is stable
  for (const Value& item : items) keyed.emplace_back(sort_key(item, attribute, is_case_sensitive), item);
  keyed.sort([&](const auto& a, const auto& b) {
    return is_reversed.is_true() ? is_less(b.first, a.first) : is_less(a.first, b.first);
  });
  List result;
  for (const auto& [key, item] : keyed) result.push_back(item);
  return Value::list(std::move(result));
}

Value unique_items(const Value& value, const Arguments& arguments) {
  std::set<std::string> seen;
  List items;
  for (const Value& item : value.items()) {
    if (seen.insert(python_repr(sort_key(item, arguments.find(1, "attribute"), arguments.find(0, "case_sensitive"))))
            .second)
      items.push_back(item);
  }
  return Value::list(std::move(items));
}

Value as_json(const Value& value, const Arguments& arguments) {
  constexpr int64_t kWidest = 8;
  JsonStyle style{.sorts_keys = arguments.find(3, "sort_keys").is_true(),
                  .is_ascii = arguments.find(0, "ensure_ascii").is_true()};
  if (const Value indent = arguments.find(1, "indent"); indent.is_number()) {
    style.indent = std::max<int64_t>(indent.as_integer(), 0);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.find(2, "separators"); separators.is_true()) {
    style.item_separator = subscript(separators, Value::integer(0)).as_string();
    style.key_separator = subscript(separators, Value::integer(1)).as_string();
  }
  if (std::max({style.indent.value_or(0), std::ssize(style.item_separator), std::ssize(style.key_separator)}) > kWidest)
    refuse("the indent and the separators of `tojson` are limited to {} bytes", kWidest);
  return Value::string(to_json(value, style));
}

/// The filters `int` and `float`, which give 0 for what is no number.
Value as_number(const Value& value, bool is_integer) {
  double number = value.is_number() ? value.as_real() : 0;
  if (value.is(Type::string)) {
    const std::string_view text = strip(value.as_string(), Ends::both);
    if (std::from_chars(text.begin(), text.end(), number).ptr != text.end()) number = 0;
  }
  if (!is_integer) return Value::real(number);
  return value.is(Type::integer) ? value : Value::integer(std::abs(number) < 0x1p62 ? static_cast<int64_t>(number) : 0);
}

int64_t length_of(const Value& value) {
  if (value.is(Type::string)) return std::ranges::count(value.as_string(), false, utf8::is_continuation);
  return value.is(Type::list) ? std::ssize(value.as_list()) : std::ssize(value.items());
}

std::optional<Value> apply_plain_filter(std::string_view name, const Value& value) {
  if (name == "length" || name == "count") return Value::integer(length_of(value));
  if (name == "string" || name == "safe") return Value::string(value.text());
  if (name == "int" || name == "float") return as_number(value, name == "int");
  if (name == "list") return Value::list(value.items());
  if (name == "items") return value.is(Type::undefined) ? Value::list({}) : pairs_of(value);
  if (name == "first" || name == "last")
    return subscript(Value::list(value.items()), Value::integer(name == "first" ? 0 : -1));
  if (name == "reverse") return slice(value, Value::none(), Value::none(), Value::integer(-1));
  if (name == "dictsort") return sorted(pairs_of(value).as_list(), Value::integer(0), {}, {});
  if (name == "lower" || name == "upper" || name == "capitalize")
    return call_method(name, Value::string(value.text()), {});
  return std::nullopt;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const std::optional<Value> result = arguments.fit({}) ? apply_plain_filter(name, value) : std::nullopt)
    return *result;
  if (name == "trim" || name == "replace")
    return call_method(name == "trim" ? "strip" : name, Value::string(value.text()), arguments);
  if (name == "join" && arguments.fit({"d", "attribute"})) {
    List items = value.items();
    for (Value& item : items) item = attribute_of(item, arguments.find(1, "attribute"));
    return join(items, arguments.find(0, "d").text());
  }
  if ((name == "default" || name == "d") && arguments.fit({"default_value", "boolean"})) {
    const Value otherwise = arguments.find(0, "default_value");
    if (!value.is(Type::undefined) && (value.is_true() || !arguments.find(1, "boolean").is_true())) return value;
    return arguments.fit({}) ? Value::string("") : otherwise;
  }
  if (name == "tojson" && arguments.fit({"ensure_ascii", "indent", "separators", "sort_keys"}))
    return as_json(value, arguments);
  if ((name == "select" || name == "reject") && arguments.fit({"", ""})) return select_items(name, value, arguments);
  if ((name == "selectattr" || name == "rejectattr") && arguments.fit({"", "", ""}, 1))
    return select_items(name, value, arguments);
  if (name == "map" &&
      (arguments.fit({""}, 1) || (arguments.positional.empty() && arguments.fit({"attribute", "default"}))))
    return map_items(value, arguments);
  if (name == "sort" && arguments.fit({"reverse", "case_sensitive", "attribute"}))
    return sorted(value.items(), arguments.find(2, "attribute"), arguments.find(1, "case_sensitive"),
                  arguments.find(0, "reverse"));
  if (name == "unique" && arguments.fit({"case_sensitive", "attribute"})) return unique_items(value, arguments);
  refuse_call("filter", name, arguments);
}

}  // namespace lockstep::jinja
