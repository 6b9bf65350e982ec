// The values that a chat template computes with, and what Python and Jinja do with them.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/integer.h"

namespace lockstep::jinja {

class Value;
using List = std::vector<Value>;
using Fields = std::vector<std::pair<std::string, Value>>;

/// A Jinja value, cheap to copy. Only a namespace is mutable, and no value can hold a namespace, so there are no
/// reference cycles. The `as_` accessors refuse a value of another type.
class Value {
 public:
  enum class Type : std::uint8_t {
    undefined,
    none,
    boolean,
    integer,
    real,
    string,
    list,
    mapping,
    name_space,
    function
  };

  Value() = default;
  static Value none() { return {Type::none, {}}; }
  static Value boolean(bool value) { return {Type::boolean, int64_t{value}}; }
  static Value integer(int64_t value) { return {Type::integer, value}; }
  static Value real(double value) { return {Type::real, value}; }
  /// What the name of a function or a macro evaluates to. It can only be tested.
  static Value function() { return {Type::function, {}}; }
  static Value string(std::string text);
  static Value list(List items);
  static Value mapping(Fields fields);
  static Value name_space(Fields fields);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_number() const { return is(Type::boolean) || is(Type::integer) || is(Type::real); }
  std::string_view type_name() const;
  /// Roughly the value's size in bytes if nothing were shared. It bounds the work of any one operation on the value.
  int64_t weight() const { return weight_; }

  int64_t as_integer() const;
  double as_real() const;
  const std::string& as_string() const;
  const List& as_list() const;
  /// The fields of a mapping or a namespace.
  const Fields& as_fields() const;
  /// The named field, or an undefined value if there is none.
  Value field(std::string_view name) const;
  void assign_field(const std::string& name, const Value& value) const;

  bool is_true() const;
  /// What `{{ value }}` writes, which is Python's `str`.
  std::string text() const;
  /// What a `for` loop iterates over: a list's items, a mapping's keys or a string's characters.
  List items() const;
  bool operator==(const Value& other) const;

 private:
  using Data = std::variant<int64_t, double, std::shared_ptr<const std::string>, std::shared_ptr<const List>,
                            std::shared_ptr<Fields>>;

  Value(Type type, Data data) : type_(type), data_(std::move(data)) {}
  void expect(bool is_right, std::string_view wanted) const;
  void count_member(const Value& member);

  Type type_ = Type::undefined;
  int depth_ = 0;
  int64_t weight_ = 16;
  Data data_;
};

}  // namespace lockstep::jinja
