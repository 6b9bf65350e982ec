#include "data/chat/template.h"

#include "data/chat/expression.h"

namespace lockstep::jinja {
namespace {

using Flow = Template::Flow;
using Statement = Template::Statement;

constexpr int kDeepest = 64;

Value loop_variable(const List& items, int64_t index) {
  const int64_t length = std::ssize(items);
  return Value::mapping({{"index0", Value::integer(index)},
                         {"index", Value::integer(index + 1)},
                         {"first", Value::boolean(index == 0)},
                         {"last", Value::boolean(index + 1 == length)},
                         {"length", Value::integer(length)},
                         {"depth", Value::integer(1)},
                         {"depth0", Value::integer(0)},
                         {"revindex", Value::integer(length - index)},
                         {"revindex0", Value::integer(length - index - 1)},
                         {"previtem", index > 0 ? items[index - 1] : Value()},
                         {"nextitem", index + 1 < length ? items[index + 1] : Value()}});
}

struct Loop {
  std::vector<std::string> names;
  Expression source;
  Expression condition;  ///< the filter in `for x in items if condition`; empty if there is none
  Statement body;
  Statement otherwise;  ///< the `else` block, for a loop without items; empty if there is none

  void bind(Scope& scope, const Value& item) const {
    scope.charge(64);
    const List parts = names.size() == 1 ? List{item} : item.as_list();
    if (parts.size() != names.size())
      refuse("a loop's names and values differ in number: {} and {}", names.size(), parts.size());
    for (size_t i = 0; i < names.size(); ++i) scope.assign(names[i], parts[i]);
  }

  Flow operator()(Scope& scope, std::string& output) const {
    List items = scope.charged(source(scope)).items();
    if (condition) {
      scope.in_frame([&] {
        std::erase_if(items, [&](const Value& item) {
          bind(scope, item);
          return !condition(scope).is_true();
        });
      });
    }
    if (items.empty() && otherwise) return otherwise(scope, output);
    Flow flow = Flow::onward;
    for (int64_t index = 0; index < std::ssize(items) && flow != Flow::end_loop; ++index) {
      scope.in_frame([&] {
        bind(scope, items[index]);
        scope.assign("loop", loop_variable(items, index));
        flow = body(scope, output);
      });
    }
    return Flow::onward;
  }
};

struct MacroDefinition {
  std::string name;
  std::vector<std::pair<std::string, Expression>> parameters;  ///< each with its default, which may be empty
  Statement body;

  Value operator()(Scope& scope, const Arguments& arguments) const {
    const auto is_known = [&](const auto& argument) {
      return std::ranges::count(parameters, argument.first, &std::pair<std::string, Expression>::first) > 0;
    };
    if (arguments.positional.size() > parameters.size() || !std::ranges::all_of(arguments.named, is_known))
      refuse("the macro '{}' does not take these arguments", name);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto& [parameter, otherwise] = parameters[i];
      const bool is_given = i < arguments.positional.size() ||
                            std::ranges::count(arguments.named, parameter, &Fields::value_type::first) > 0;
      scope.assign(parameter, is_given || !otherwise ? arguments.find(i, parameter) : otherwise(scope));
    }
    std::string output;
    body(scope, output);
    return Value::string(std::move(output));
  }
};

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(source) {}

  Statement parse_all() {
    Statement body = parse_block();
    if (tokens_.peek().kind != Token::Kind::end)
      tokens_.reject(fmt::format("'{}' closes nothing", tokens_.peek(1).text));
    return body;
  }

 private:
  bool is_at_end_of_block() const {
    const bool closes = tokens_.sees("elif", 1) || tokens_.sees("else", 1) || tokens_.peek(1).text.starts_with("end");
    return tokens_.peek().kind == Token::Kind::end || (tokens_.sees("{%") && closes);
  }

  bool accept_tag(std::string_view word) {
    return tokens_.sees(word, 1) && tokens_.accept("{%") && tokens_.accept(word);
  }

  void expect_tag(std::string_view word) {
    if (!accept_tag(word)) tokens_.reject(fmt::format("expected '{}', but found '{}'", word, tokens_.peek(1).text));
  }

  Statement parse_block() {
    if (++depth_ > kDeepest) tokens_.reject(fmt::format("statements are limited to {} levels of nesting", kDeepest));
    std::vector<std::pair<int64_t, Statement>> statements;
    while (!is_at_end_of_block()) {
      const int64_t line = tokens_.peek().line;
      statements.emplace_back(line, parse_statement());
    }
    --depth_;
    return [statements = std::move(statements)](Scope& scope, std::string& output) {
      for (const auto& [line, statement] : statements) {
        scope.line = line;
        scope.charge(16);
        if (const Flow flow = statement(scope, output); flow != Flow::onward) return flow;
      }
      return Flow::onward;
    };
  }

  /// Parses the end of an opening tag, and the block after it.
  Statement parse_body() {
    tokens_.expect(kEndOfTag);
    return parse_block();
  }

  static Statement write(Expression expression) {
    return [expression = std::move(expression)](Scope& scope, std::string& output) {
      output += scope.charged(expression(scope)).text();
      return Flow::onward;
    };
  }

  Statement parse_statement() {
    if (tokens_.peek().kind == Token::Kind::text) {
      return write([text = Value::string(tokens_.take().text)](Scope& /*scope*/) { return text; });
    }
    Statement statement = tokens_.take().text == "{{" ? write(parse_expression(tokens_)) : parse_command();
    tokens_.expect(kEndOfTag);
    return statement;
  }

  Statement parse_command() {
    const std::string word = tokens_.take_word();
    if (word == "if") return parse_if();
    if (word == "for") return parse_for();
    if (word == "set") return parse_set();
    if (word == "macro") return parse_macro();
    if (word == "generation") return parse_generation();
    if ((word != "break" && word != "continue") || loops_ == 0) {
      tokens_.reject(fmt::format("the statement '{}' is not supported", word));
    }
    return [flow = word == "break" ? Flow::end_loop : Flow::next_item](Scope&, std::string&) { return flow; };
  }

  Statement parse_if() {
    std::vector<std::pair<Expression, Statement>> branches;
    do {
      Expression condition = parse_unconditional(tokens_);
      branches.emplace_back(std::move(condition), parse_body());
    } while (accept_tag("elif"));
    if (accept_tag("else")) branches.emplace_back(nullptr, parse_body());
    expect_tag("endif");
    return [branches = std::move(branches)](Scope& scope, std::string& output) {
      for (const auto& [condition, body] : branches) {
        scope.charge(16);
        if (!condition || condition(scope).is_true()) return body(scope, output);
      }
      return Flow::onward;
    };
  }

  Statement parse_for() {
    Loop loop;
    do loop.names.push_back(tokens_.take_word());
    while (tokens_.accept(","));
    tokens_.expect("in");
    loop.source = parse_unconditional(tokens_);
    if (tokens_.accept("if")) loop.condition = parse_expression(tokens_);
    ++loops_;
    loop.body = parse_body();
    --loops_;
    if (accept_tag("else")) loop.otherwise = parse_body();
    expect_tag("endfor");
    return loop;
  }

  Statement parse_set() {
    std::string name = tokens_.take_word();
    std::string field = tokens_.accept(".") ? tokens_.take_word() : "";
    Expression value = tokens_.accept("=") ? parse_expression(tokens_) : text_of(parse_closed_body("endset"));
    return [name = std::move(name), field = std::move(field), value = std::move(value)](Scope& scope, std::string&) {
      field.empty() ? scope.assign(name, value(scope)) : scope.find(name).assign_field(field, value(scope));
      return Flow::onward;
    };
  }

  Statement parse_macro() {
    MacroDefinition definition{tokens_.take_word()};
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      std::string parameter = tokens_.take_word();
      definition.parameters.emplace_back(std::move(parameter),
                                         tokens_.accept("=") ? parse_expression(tokens_) : nullptr);
      if (!tokens_.sees(")")) tokens_.expect(",");
    }
    definition.body = parse_closed_body("endmacro");
    return [name = definition.name, macro = Scope::Macro(definition)](Scope& scope, std::string& /*output*/) {
      scope.define(name, macro);
      return Flow::onward;
    };
  }

  /// Parses transformers' `{% generation %}` block, which adds no text of its own.
  Statement parse_generation() { return write(text_of(parse_closed_body("endgeneration"))); }

  /// Parses a block up to the tag `end`. No `break` or `continue` leaves it.
  Statement parse_closed_body(std::string_view end) {
    const int loops = std::exchange(loops_, 0);
    Statement body = parse_body();
    loops_ = loops;
    expect_tag(end);
    return body;
  }

  /// What a block writes, in a scope of its own.
  static Expression text_of(Statement body) {
    return [body = std::move(body)](Scope& scope) {
      std::string output;
      scope.in_frame([&] { body(scope, output); });
      return Value::string(std::move(output));
    };
  }

  Tokens tokens_;
  int depth_ = 0;
  int loops_ = 0;
};

}  // namespace

Template::Template(std::string_view source) : body_(Parser(source).parse_all()) {}

std::string Template::render(Fields variables) const {
  Scope scope(std::move(variables));
  std::string output;
  try {
    body_(scope, output);
  } catch (const InputError& error) {
    refuse("line {}: {}", scope.line, error.what());
  }
  return output;
}

}  // namespace lockstep::jinja
