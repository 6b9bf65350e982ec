#include "data/chat/value.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "core/io/utf8.h"
#include "data/chat/notation.h"

namespace lockstep::jinja {
namespace {

constexpr int kDeepestValue = 64;

}  // namespace

Value Value::string(std::string text) {
  Value value(Type::string, std::make_shared<const std::string>(std::move(text)));
  value.weight_ += std::ssize(value.as_string());
  return value;
}

Value Value::list(List items) {
  Value value(Type::list, std::make_shared<const List>(std::move(items)));
  for (const Value& item : value.as_list()) value.count_member(item);
  return value;
}

Value Value::mapping(Fields fields) {
  Value value(Type::mapping, std::make_shared<Fields>(std::move(fields)));
  for (const auto& [name, member] : value.as_fields()) {
    value.count_member(member);
    value.weight_ += std::ssize(name);
  }
  return value;
}

Value Value::name_space(Fields fields) {
  Value value = mapping(std::move(fields));
  value.type_ = Type::name_space;
  return value;
}

void Value::count_member(const Value& member) {
  if (member.is(Type::name_space)) refuse("a namespace within another value is not supported");
  depth_ = std::max(depth_, member.depth_ + 1);
  if (depth_ > kDeepestValue) refuse("values are limited to {} levels of nesting", kDeepestValue);
  weight_ += member.weight_;
}

std::string_view Value::type_name() const {
  constexpr std::array<std::string_view, 10> kNames = {"an undefined value", "none",      "a boolean", "an integer",
                                                       "a fraction",         "a string",  "a list",    "a mapping",
                                                       "a namespace",        "a function"};
  return kNames.at(static_cast<size_t>(type_));
}

void Value::expect(bool is_right, std::string_view wanted) const {
  if (!is_right) refuse("{} stands where only {} is supported", type_name(), wanted);
}

int64_t Value::as_integer() const {
  expect(is(Type::integer) || is(Type::boolean), "an integer");
  return std::get<int64_t>(data_);
}

double Value::as_real() const { return is(Type::real) ? std::get<double>(data_) : static_cast<double>(as_integer()); }

const std::string& Value::as_string() const {
  expect(is(Type::string), "a string");
  return *std::get<std::shared_ptr<const std::string>>(data_);
}

const List& Value::as_list() const {
  expect(is(Type::list), "a list");
  return *std::get<std::shared_ptr<const List>>(data_);
}

const Fields& Value::as_fields() const {
  expect(is(Type::mapping) || is(Type::name_space), "a mapping");
  return *std::get<std::shared_ptr<Fields>>(data_);
}

Value Value::field(std::string_view name) const {
  const auto found = std::ranges::find(as_fields(), name, &Fields::value_type::first);
  return found == as_fields().end() ? Value() : found->second;
}

void Value::assign_field(const std::string& name, const Value& value) const {
  expect(is(Type::name_space), "a namespace");
  Value().count_member(value);
  Fields& fields = *std::get<std::shared_ptr<Fields>>(data_);
  const auto known = std::ranges::find(fields, name, &Fields::value_type::first);
  (known != fields.end() ? *known : fields.emplace_back(name, Value())).second = value;
}

bool Value::is_true() const {
  if (is_number()) return as_real() != 0;
  if (is(Type::string)) return !as_string().empty();
  if (is(Type::list)) return !as_list().empty();
  if (is(Type::mapping)) return !as_fields().empty();
  return is(Type::name_space) || is(Type::function);
}

std::string Value::text() const {
  if (is(Type::undefined)) return "";
  return is(Type::string) ? as_string() : python_repr(*this);
}

List Value::items() const {
  List items;
  if (is(Type::string)) {
    for (size_t at = 0; at < as_string().size(); at += items.back().as_string().size()) {
      items.push_back(string(std::string(utf8::character_at(as_string(), at))));
    }
  } else if (is(Type::mapping)) {
    for (const auto& field : as_fields()) items.push_back(string(field.first));
  } else if (!is(Type::undefined)) {
    items = as_list();
  }
  return items;
}

bool Value::operator==(const Value& other) const {
  if (is_number() && other.is_number())
    return is(Type::real) || other.is(Type::real) ? as_real() == other.as_real() : as_integer() == other.as_integer();
  if (type_ != other.type_) return false;
  if (is(Type::string)) return as_string() == other.as_string();
  if (is(Type::list)) return as_list() == other.as_list();
  if (!is(Type::mapping)) return data_ == other.data_;
  return as_fields().size() == other.as_fields().size() &&
         std::ranges::all_of(as_fields(), [&](const auto& field) { return other.field(field.first) == field.second; });
}

}  // namespace lockstep::jinja
