// Jinja's tests and functions, as declared in data/chat/operations.h.
#include <array>
#include <clocale>
#include <ctime>
#include <utility>

#include "core/error.h"
#include "data/chat/operations.h"

namespace lockstep::jinja {
namespace {

using Type = Value::Type;

constexpr int64_t kLongestRange = 100'000;

Value range(const List& arguments) {
  const int64_t begin = arguments.size() > 1 ? arguments[0].as_integer() : 0;
  const int64_t end = arguments[arguments.size() > 1 ? 1 : 0].as_integer();
  const int64_t step = arguments.size() > 2 ? arguments[2].as_integer() : 1;
  const auto is_small = [](int64_t value) { return std::in_range<int32_t>(value); };
  if (step == 0 || !is_small(begin) || !is_small(end) || !is_small(step) || (end - begin) / step > kLongestRange)
    refuse("a range is limited to {} items", kLongestRange);
  List items;
  for (int64_t i = begin; step > 0 ? i < end : i > end; i += step) items.push_back(Value::integer(i));
  return Value::list(std::move(items));
}

/// The clock stands still, so that the same records always give the same ids. It shows 26 July 2024, which is also what
/// Llama 3's templates write when they have no clock.
Value format_fixed_date(const std::string& format) {
  constexpr std::time_t kSeconds = 1'721'952'000;
  std::tm date{};
  gmtime_r(&kSeconds, &date);
  std::array<char, 256> text{};
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  return Value::string({text.data(), strftime_l(text.data(), text.size(), format.c_str(), &date, plain)});
}

}  // namespace

bool passes_test(std::string_view name, const Value& value, const List& arguments) {
  if (arguments.empty()) {
    if (name == "defined" || name == "undefined") return value.is(Type::undefined) == (name == "undefined");
    if (name == "none") return value.is(Type::none);
    if (name == "string") return value.is(Type::string);
    if (name == "mapping") return value.is(Type::mapping);
    if (name == "boolean") return value.is(Type::boolean);
    if (name == "number") return value.is_number();
    if (name == "integer") return value.is(Type::integer);
    if (name == "float") return value.is(Type::real);
    if (name == "true" || name == "false") return value.is(Type::boolean) && value.is_true() == (name == "true");
    if (name == "odd" || name == "even") return (value.as_integer() % 2 != 0) == (name == "odd");
    if (name == "iterable" || name == "sequence") {
      return !value.is(Type::none) && !value.is_number() && !value.is(Type::name_space);
    }
  } else if (arguments.size() == 1) {
    if (name == "equalto" || name == "eq" || name == "==") return value == arguments[0];
    if (name == "sameas") return value.type() == arguments[0].type() && value == arguments[0];
    if (name == "ne" || name == "!=") return value != arguments[0];
    if (name == "in") return apply_operator(name, value, arguments[0]).is_true();
  }
  refuse("the test '{}' is not supported", name);
}

bool is_function(std::string_view name) {
  return name == "raise_exception" || name == "range" || name == "namespace" || name == "dict" ||
         name == "strftime_now";
}

Value call_function(std::string_view name, const Arguments& arguments) {
  const List& given = arguments.positional;
  if (name == "raise_exception" && arguments.fit({""}, 1)) refuse("it rejects the conversation: {}", given[0].text());
  if (name == "range" && arguments.fit({"", "", ""}, 1)) return range(given);
  if (name == "namespace" && given.empty()) return Value::name_space(arguments.named);
  if (name == "dict" && given.size() <= 1) {
    const Value fields = Value::name_space(given.empty() ? Fields() : given[0].as_fields());
    for (const auto& [key, value] : arguments.named) fields.assign_field(key, value);
    return Value::mapping(fields.as_fields());
  }
  if (name == "strftime_now" && arguments.fit({""}, 1)) return format_fixed_date(given[0].as_string());
  refuse_call("function", name, arguments);
}

void refuse_call(std::string_view kind, std::string_view name, const Arguments& arguments) {
  refuse("the {} '{}' is not supported{}", kind, name, arguments.fit({}) ? "" : ", or not with these arguments");
}

}  // namespace lockstep::jinja
