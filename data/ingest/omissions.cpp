#include "data/ingest/omissions.h"

#include "core/io/json.h"
#include "data/chat/operations.h"

namespace lockstep {
namespace {

std::string without_white_space(std::string_view text) {
  std::string rest(text);
  std::erase_if(rest, [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); });
  return rest;
}

/// Whether `value` occurs in `text`, ignoring white space: templates trim their inputs, and reformat `<think>` blocks.
bool is_written_in(std::string_view text, std::string_view value) {
  value = jinja::strip(value, jinja::Ends::both);
  return text.find(value) != std::string_view::npos ||
         without_white_space(text).find(without_white_space(value)) != std::string::npos;
}

/// Some templates write a tool's result as a JSON string.
bool is_quoted_in(std::string_view text, std::string_view value) {
  std::string quoted;
  append_json_string(quoted, value);
  return text.find(quoted) != std::string_view::npos;
}

void note_omitted_fields(const Message& message, std::string_view turn, const ChatFormat& format, Remarks& remarks) {
  std::string around_content(turn);  // so that a field which the content merely repeats is not found
  const std::string_view content = jinja::strip(message.content, jinja::Ends::both);
  if (const size_t at = turn.rfind(content); at != std::string_view::npos) around_content.erase(at, content.size());
  for (const auto& [key, value] : message.other_fields) {
    // These only tie a result to its call, which most templates do by their order.
    if (key == "tool_calls" || (message.role == "tool" && (key == "tool_call_id" || key == "name"))) continue;
    if (value.is(jinja::Value::Type::string) ? !is_written_in(around_content, value.as_string())
                                             : !format.mentions(key))
      remarks.add(Remark::Kind::omitted_field, key);
  }
}

}  // namespace

void note_omissions(const Chat& chat, const ChatFormat& format, const ChatFormat::Transcript& transcript,
                    Remarks& remarks) {
  const std::string_view text = transcript.text;
  const std::vector<TurnMarkers::Response>& responses = transcript.responses;
  size_t answers = 0;
  for (const Message& message : chat.messages) {
    Range place{0, std::ssize(text)};  // a system message may be moved to any turn
    if (message.role == "assistant") {
      const auto& [bytes, closing] = responses[answers++];
      place = {bytes.begin, bytes.end - std::ssize(closing->text)};
    } else if (message.role == "user" || message.role == "tool") {
      if (answers > 0) place.begin = responses[answers - 1].bytes.end;
      if (answers < responses.size()) place.end = responses[answers].bytes.begin;
    }
    const std::string_view turn = text.substr(place.begin, place.size());
    if (!is_written_in(turn, message.content) && !is_quoted_in(turn, message.content))
      remarks.add(Remark::Kind::omitted_content, message.role);
    if (!message.other_fields.empty()) note_omitted_fields(message, turn, format, remarks);
  }
  if (chat.tools.is_true() && !format.mentions("tools")) remarks.add(Remark::Kind::omitted_option, "tools");
}

}  // namespace lockstep
