#include "data/chat/chat_format.h"

#include "core/error.h"
#include "core/io/utf8.h"
#include "data/chat/operations.h"
#include "data/chat/tool_calls.h"

namespace lockstep {
namespace {

using jinja::Value;

Value text_value(const std::string& text) {
  if (utf8::valid_length(text) < text.size()) refuse("a message is not UTF-8");
  return Value::string(text);
}

Value value_of(const Message& message) {
  jinja::Fields fields = {{"role", text_value(message.role)}};
  if (message.has_null_content || message.has_content)
    fields.emplace_back("content", message.has_null_content ? Value::none() : text_value(message.content));
  fields.insert(fields.end(), message.other_fields.begin(), message.other_fields.end());
  return Value::mapping(std::move(fields));
}

jinja::Fields as_variables(const std::map<std::string, std::string>& named_tokens) {
  jinja::Fields variables;
  for (const auto& [name, token] : named_tokens) variables.emplace_back(name, Value::string(token));
  return variables;
}

bool has_tool_calls(const Message& message) { return message.tool_calls().is_true(); }

[[noreturn]] void refuse_for_tool_calls(size_t message) {
  refuse(
      "the chat template leaves out the tool calls of message {}; use a template that has them, such as "
      "configs/tools.jinja",
      message + 1);
}

}  // namespace

ChatFormat::ChatFormat(std::string_view source, const std::map<std::string, std::string>& named_tokens,
                       const AddedTokenIds& added_tokens)
    : source_(source),
      template_(source),
      named_tokens_(as_variables(named_tokens)),
      markers_([this](const Chat& chat, bool prompts) { return render(chat, prompts); }, added_tokens,
               named_tokens.contains("eos_token") ? named_tokens.at("eos_token") : ""),
      knows_developers_(writes_developers()) {}

bool ChatFormat::writes_developers() const try {
  constexpr const char* kTrial = "Qzq0";
  return render({{{"developer", kTrial}, {"user", "?"}}}, true).find(kTrial) != std::string::npos;
} catch (const InputError&) {
  return false;
}

std::string ChatFormat::render(const Chat& chat, bool add_generation_prompt) const {
  jinja::List turns;
  for (const Message& message : chat.messages) turns.push_back(value_of(message));
  jinja::Fields variables = named_tokens_;
  variables.insert(variables.end(), {{"messages", Value::list(std::move(turns))},
                                     {"add_generation_prompt", Value::boolean(add_generation_prompt)},
                                     {"tools", chat.tools},
                                     {"documents", Value::none()}});
  for (const auto& [name, value] : chat.options) {
    std::erase_if(variables, [&](const auto& variable) { return variable.first == name; });
    variables.emplace_back(name, value);
  }
  return with_context("in the chat template", [&] { return template_.render(std::move(variables)); });
}

std::string ChatFormat::render_with_calls(const Chat& chat) const {
  std::optional<std::string> first_fault;
  std::optional<std::string> without_calls;
  for (const Chat& form : forms_of(chat)) {
    try {
      std::string text = render(form, false);
      const auto is_written = [&](const Message& message) {
        return std::ranges::all_of(message.tool_calls().items(), [&](const Value& call) {
          return text.find(function_name_of(call)) != std::string::npos;
        });
      };
      if (std::ranges::all_of(form.messages, is_written) && !has_arguments_encoded_twice(form, text)) return text;
      without_calls = std::move(text);
    } catch (const InputError& error) {
      if (!first_fault) first_fault = error.what();
    }
  }
  if (!without_calls) refuse("{}", first_fault.value_or(""));
  return *without_calls;
}

void ChatFormat::refuse_spelt_markers(const Chat& chat) const {
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const Message& message = chat.messages[i];
    std::vector<std::string> markers = markers_.openings();
    // A closing is harmless outside an assistant message: a user's </s> may well be HTML.
    for (const TurnMarkers::Closing& closing : closings()) {
      if (message.role == "assistant") markers.push_back(closing.text);
    }
    std::string text = message.content;
    for (const auto& field : message.other_fields) text.append("\xFF").append(field.second.text());
    for (const std::string& marker : markers) {
      if (text.find(marker) == std::string::npos) continue;
      refuse("message {} spells the turn marker {}, so the responses cannot be told apart", i + 1,
             jinja::strip(marker, jinja::Ends::right));
    }
  }
}

ChatFormat::Transcript ChatFormat::transcript(const Chat& chat) const {
  refuse_spelt_markers(chat);
  const auto first_call = std::ranges::find_if(chat.messages, has_tool_calls);
  const bool has_calls = first_call != chat.messages.end();
  if (has_calls && !mentions("tool_calls")) refuse_for_tool_calls(first_call - chat.messages.begin());
  Transcript transcript{has_calls ? render_with_calls(chat) : render(chat, false)};
  transcript.responses = markers_.responses_in(transcript.text, chat);
  if (std::ssize(transcript.responses) != std::ranges::count(chat.messages, "assistant", &Message::role))
    refuse("the chat template does not give each assistant message a turn of its own; do the roles alternate?");

  auto response = transcript.responses.begin();
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    if (chat.messages[i].role != "assistant") continue;
    const std::string_view turn =
        std::string_view(transcript.text).substr(response->bytes.begin, response->bytes.size());
    ++response;
    for (const Value& call : chat.messages[i].tool_calls().items()) {
      if (turn.find(function_name_of(call)) != std::string_view::npos) continue;
      refuse_for_tool_calls(i);
    }
  }
  return transcript;
}

void ChatFormat::drop_prompted_starts(const Chat& chat, Transcript& transcript) const {
  const auto first_answer = std::ranges::find(chat.messages, "assistant", &Message::role);
  std::string text;
  try {
    text = prompt({{chat.messages.begin(), first_answer}, chat.tools, chat.options});
  } catch (const InputError&) {
    return;  // a conversation that starts with an answer has no prompt
  }
  const std::string& opening = markers_.openings().front();
  const size_t at = text.rfind(opening);
  if (at == std::string::npos) return;
  const std::string_view given = std::string_view(text).substr(at + opening.size());
  for (auto& [bytes, closing] : transcript.responses) {
    const std::string_view answer =
        std::string_view(transcript.text).substr(bytes.begin, bytes.size() - closing->text.size());
    if (answer.starts_with(given)) bytes.begin += std::ssize(given);
  }
}

}  // namespace lockstep
