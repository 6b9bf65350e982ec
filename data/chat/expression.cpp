// A recursive-descent parser of expressions, with Jinja's precedence. Each rule returns a closure that evaluates what
// it parsed.
#include "data/chat/expression.h"

#include <charconv>
#include <initializer_list>
#include <utility>

#include "data/chat/operations.h"

namespace lockstep::jinja {
namespace {

using Kind = Token::Kind;
using Rule = Expression (*)(Tokens&);

Expression constant(Value value) {
  return [value = std::move(value)](Scope& /*scope*/) { return value; };
}

/// Parses comma-separated items, each with `read`, and then the closing bracket.
template <class Read>
void read_items(Tokens& tokens, std::string_view closing, const Read& read) {
  while (!tokens.accept(closing)) {
    read();
    if (!tokens.sees(closing)) tokens.expect(",");
  }
}

class ArgumentList {
 public:
  /// Parses a call's arguments. The list is empty unless "(" comes next.
  explicit ArgumentList(Tokens& tokens) {
    if (!tokens.accept("(")) return;
    read_items(tokens, ")", [&] {
      std::string name = tokens.sees("=", 1) ? tokens.take_word() : "";
      if (!name.empty()) tokens.expect("=");
      if (name.empty() && tokens.accept("**")) name = "**";
      arguments_.emplace_back(std::move(name), parse_expression(tokens));
    });
  }

  Arguments operator()(Scope& scope) const {
    Arguments values;
    for (const auto& [name, expression] : arguments_) {
      const Value value = scope.charged(expression(scope));
      if (name.empty()) {
        values.positional.push_back(value);
      } else if (name == "**") {
        values.named.insert(values.named.end(), value.as_fields().begin(), value.as_fields().end());
      } else {
        values.named.emplace_back(name, value);
      }
    }
    return values;
  }

 private:
  std::vector<std::pair<std::string, Expression>> arguments_;
};

Expression parse_list(Tokens& tokens, std::string_view closing, std::vector<Expression> items) {
  read_items(tokens, closing, [&] { items.push_back(parse_expression(tokens)); });
  return [items = std::move(items)](Scope& scope) {
    List values;
    for (const Expression& item : items) values.push_back(scope.charged(item(scope)));
    return Value::list(std::move(values));
  };
}

Expression parse_mapping(Tokens& tokens) {
  std::vector<std::pair<Expression, Expression>> entries;
  read_items(tokens, "}", [&] {
    Expression key = parse_expression(tokens);
    tokens.expect(":");
    entries.emplace_back(std::move(key), parse_expression(tokens));
  });
  return [entries = std::move(entries)](Scope& scope) {
    const Value fields = Value::name_space({});
    for (const auto& [key, value] : entries) {
      const Value name = scope.charged(key(scope));
      fields.assign_field(name.as_string(), scope.charged(value(scope)));
    }
    return Value::mapping(fields.as_fields());
  };
}

Expression parse_word(Tokens& tokens) {
  std::string name = tokens.take_word();
  if (name == "true" || name == "True") return constant(Value::boolean(true));
  if (name == "false" || name == "False") return constant(Value::boolean(false));
  if (name == "none" || name == "None") return constant(Value::none());
  if (!tokens.sees("(")) return [name = std::move(name)](Scope& scope) { return scope.find(name); };
  return [name = std::move(name), arguments = ArgumentList(tokens)](Scope& scope) {
    return scope.charged(scope.call(name, arguments(scope)));
  };
}

template <class Number>
Number number_from(const std::string& digits, const Tokens& tokens) {
  Number number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || *end != '\0')
    tokens.reject(fmt::format("{} is no decimal fraction or 32-bit integer", digits));
  return number;
}

Value parse_number(Tokens& tokens) {
  const std::string whole = tokens.take().text;
  if (!tokens.accept(".")) return Value::integer(number_from<int32_t>(whole, tokens));
  return Value::real(number_from<double>(whole + "." + tokens.take().text, tokens));
}

Expression parse_primary(Tokens& tokens) {
  if (tokens.peek().kind == Kind::word) return parse_word(tokens);
  if (tokens.peek().kind == Kind::string) {
    std::string text;
    while (tokens.peek().kind == Kind::string) text += tokens.take().text;
    return constant(Value::string(std::move(text)));
  }
  if (tokens.peek().kind == Kind::integer) return constant(parse_number(tokens));
  if (tokens.accept("[")) return parse_list(tokens, "]", {});
  if (tokens.accept("{")) return parse_mapping(tokens);
  if (!tokens.accept("(")) tokens.reject(fmt::format("expected a value, but found '{}'", tokens.peek().text));
  if (tokens.accept(")")) return constant(Value::list({}));
  Expression inner = parse_expression(tokens);
  if (tokens.accept(",")) return parse_list(tokens, ")", {std::move(inner)});
  tokens.expect(")");
  return inner;
}

/// Charges the work budget for indexing `value`: a constant for a list or a mapping, but a string's whole length,
/// because its characters must be counted.
Value charged_if_string(Scope& scope, Value value) {
  scope.charge(value.is(Value::Type::string) ? value.weight() : 1);
  return value;
}

Expression parse_subscript(Tokens& tokens, Expression target) {
  const auto bound = [&] {
    return tokens.sees(":") || tokens.sees("]") ? constant(Value::none()) : parse_expression(tokens);
  };
  Expression begin = bound();
  if (tokens.accept("]")) {
    return [target = std::move(target), key = std::move(begin)](Scope& scope) {
      return subscript(charged_if_string(scope, target(scope)), key(scope));
    };
  }
  tokens.expect(":");
  Expression end = bound();
  Expression step = tokens.accept(":") ? bound() : constant(Value::none());
  tokens.expect("]");
  return [target = std::move(target), begin = std::move(begin), end = std::move(end), step = std::move(step)](
             Scope& scope) { return slice(scope.charged(target(scope)), begin(scope), end(scope), step(scope)); };
}

Expression parse_member(Tokens& tokens, Expression target) {
  if (tokens.peek().kind == Kind::integer) {  // `messages.0`
    int32_t index = 0;
    const std::string digits = tokens.take().text;
    std::from_chars(digits.data(), digits.data() + digits.size(), index);
    return [target = std::move(target), index](Scope& scope) {
      return subscript(charged_if_string(scope, target(scope)), Value::integer(index));
    };
  }
  std::string name = tokens.take_word();
  if (!tokens.sees("(")) {
    return [target = std::move(target), key = Value::string(std::move(name))](Scope& scope) {
      return subscript(charged_if_string(scope, target(scope)), key);
    };
  }
  return [target = std::move(target), name = std::move(name), arguments = ArgumentList(tokens)](Scope& scope) {
    return scope.charged(call_method(name, scope.charged(target(scope)), arguments(scope)));
  };
}

Expression parse_postfix(Tokens& tokens) {
  if (tokens.accept("-")) {
    return [operand = parse_postfix(tokens)](Scope& scope) {
      return apply_operator("-", Value::integer(0), operand(scope));
    };
  }
  Expression result = parse_primary(tokens);
  while (tokens.sees(".") || tokens.sees("[")) {
    result = (tokens.take().text == "." ? parse_member : parse_subscript)(tokens, std::move(result));
  }
  return result;
}

Expression parse_filter(Tokens& tokens, Expression input) {
  std::string name = tokens.take_word();
  return [input = std::move(input), name = std::move(name), arguments = ArgumentList(tokens)](Scope& scope) {
    const Value value = name == "length" ? charged_if_string(scope, input(scope)) : scope.charged(input(scope));
    return scope.charged(apply_filter(name, value, arguments(scope)));
  };
}

Expression parse_test(Tokens& tokens, Expression input) {
  const bool wanted = !tokens.accept("not");
  std::string name = tokens.take_word();
  // A test's one argument needs no brackets, as in `is sameas false`.
  const bool takes_one = name == "sameas" || name == "equalto" || name == "eq" || name == "ne" || name == "in";
  if (takes_one && !tokens.sees("(")) {
    return [input = std::move(input), name = std::move(name), other = parse_postfix(tokens), wanted](Scope& scope) {
      return Value::boolean(passes_test(name, scope.charged(input(scope)), {scope.charged(other(scope))}) == wanted);
    };
  }
  return [input = std::move(input), name = std::move(name), arguments = ArgumentList(tokens), wanted](Scope& scope) {
    return Value::boolean(passes_test(name, input(scope), arguments(scope).positional) == wanted);
  };
}

Expression parse_filtered(Tokens& tokens) {
  Expression result = parse_postfix(tokens);
  while (tokens.sees("|") || tokens.sees("is")) {
    result = (tokens.take().text == "|" ? parse_filter : parse_test)(tokens, std::move(result));
  }
  return result;
}

Expression binary(std::string symbol, Expression left, Expression right) {
  return [symbol = std::move(symbol), left = std::move(left), right = std::move(right)](Scope& scope) {
    Value first = left(scope);
    if (symbol == "and" || symbol == "or") return first.is_true() == (symbol == "or") ? first : right(scope);
    return apply_operator(symbol, scope.charged(first), scope.charged(right(scope)));
  };
}

bool sees_any(const Tokens& tokens, std::initializer_list<std::string_view> symbols) {
  return std::ranges::any_of(symbols, [&](std::string_view symbol) { return tokens.sees(symbol); });
}

Expression parse_chain(Tokens& tokens, std::initializer_list<std::string_view> symbols, Rule operand) {
  Expression result = operand(tokens);
  while (sees_any(tokens, symbols)) {
    std::string symbol = tokens.take().text;
    result = binary(std::move(symbol), std::move(result), operand(tokens));
  }
  return result;
}

Expression parse_product(Tokens& tokens) { return parse_chain(tokens, {"*", "/", "//", "%", "**"}, parse_filtered); }
Expression parse_concatenation(Tokens& tokens) { return parse_chain(tokens, {"~"}, parse_product); }
Expression parse_sum(Tokens& tokens) { return parse_chain(tokens, {"+", "-"}, parse_concatenation); }

/// `a < b < c` means `a < b and b < c`.
Expression parse_comparison(Tokens& tokens) {
  Expression left = parse_sum(tokens);
  Expression chain;
  while (sees_any(tokens, {"==", "!=", "<", "<=", ">", ">=", "in", "not"})) {
    std::string symbol = tokens.take().text;
    if (symbol == "not") {
      tokens.expect("in");
      symbol = "not in";
    }
    const Expression right = parse_sum(tokens);
    Expression link = binary(std::move(symbol), std::exchange(left, right), right);
    chain = chain ? binary("and", std::move(chain), std::move(link)) : std::move(link);
  }
  return chain ? chain : left;
}

Expression parse_negation(Tokens& tokens) {
  if (!tokens.accept("not")) return parse_comparison(tokens);
  return [operand = parse_negation(tokens)](Scope& scope) { return Value::boolean(!operand(scope).is_true()); };
}

Expression parse_conjunction(Tokens& tokens) { return parse_chain(tokens, {"and"}, parse_negation); }

}  // namespace

Expression parse_unconditional(Tokens& tokens) { return parse_chain(tokens, {"or"}, parse_conjunction); }

Expression parse_expression(Tokens& tokens) {
  Expression value = parse_unconditional(tokens);
  if (!tokens.accept("if")) return value;
  Expression condition = parse_unconditional(tokens);
  Expression otherwise = tokens.accept("else") ? parse_expression(tokens) : constant({});
  return [value = std::move(value), condition = std::move(condition), otherwise = std::move(otherwise)](Scope& scope) {
    return condition(scope).is_true() ? value(scope) : otherwise(scope);
  };
}

}  // namespace lockstep::jinja
