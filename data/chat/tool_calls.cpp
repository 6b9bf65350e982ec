#include "data/chat/tool_calls.h"

#include "core/error.h"
#include "data/chat/notation.h"
#include "data/chat/operations.h"

namespace lockstep {
namespace {

using jinja::Value;

/// A call is {"function": {"name", "arguments"}}, or only the inner object.
Value function_of(const Value& call) {
  const Value inner = call.field("function");
  return inner.is(Value::Type::mapping) ? inner : call;
}

Value with_other_arguments(const Value& call) {
  jinja::Fields fields = call.as_fields();
  for (auto& [name, value] : fields) {
    if (name == "function" && value.is(Value::Type::mapping)) value = with_other_arguments(value);
    if (name != "arguments") continue;
    try {
      value = value.is(Value::Type::string) ? jinja::from_json(JsonParser().parse_object(value.as_string()))
                                            : Value::string(jinja::to_json(value));
    } catch (const InputError&) {
      continue;  // a text that is not JSON has no other form
    }
  }
  return Value::mapping(std::move(fields));
}

}  // namespace

std::string function_name_of(const Value& call) { return function_of(call).field("name").text(); }

std::vector<Chat> forms_of(const Chat& chat) {
  std::vector<Chat> forms(6, chat);
  for (size_t form = 1; form < forms.size(); ++form) {
    for (Message& message : forms[form].messages) {
      for (auto& [name, calls] : message.other_fields) {
        if (name != "tool_calls") continue;
        if (form % 3 == 1 && message.content.empty()) message.has_content = !message.has_content;
        message.has_null_content = form % 3 == 2 && message.content.empty();
        if (form < 3) continue;
        jinja::List changed;
        for (const Value& call : calls.as_list()) changed.push_back(with_other_arguments(call));
        calls = Value::list(std::move(changed));
      }
    }
  }
  return forms;
}

bool has_arguments_encoded_twice(const Chat& chat, std::string_view text) {
  return std::ranges::any_of(chat.messages, [&](const Message& message) {
    return std::ranges::any_of(message.tool_calls().items(), [&](const Value& call) {
      const Value arguments = function_of(call).field("arguments");
      return arguments.is(Value::Type::string) && arguments.as_string().starts_with('{') &&
             jinja::find_text(text, jinja::to_json(arguments)) != std::string_view::npos;
    });
  });
}

}  // namespace lockstep
