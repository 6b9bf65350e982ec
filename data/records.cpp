#include "data/records.h"

#include <algorithm>

#include "data/chat/chat_format.h"
#include "data/refusal.h"

namespace lockstep {
namespace {

using Type = JsonValue::Type;

constexpr size_t kMostFields = 64;

/// Tables that are saved as JSONL give every record every column, empty where it does not apply.
bool is_empty(const JsonValue& value) {
  if (value.type() == Type::string) return value.string().empty() || value.string() == "[]";
  if (value.type() == Type::array) return value.items().empty();
  bool has_members = false;
  if (value.type() == Type::object) value.for_each_member([&](const JsonValue& /*member*/) { has_members = true; });
  return value.is_null() || (value.type() == Type::object && !has_members);
}

void refuse_fields(const JsonValue& json, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (!is_empty(json[key])) refuse("the field '{}' is not supported", key);
  }
}

Message read_message(const JsonValue& json) {
  if (json.type() != Type::object) refuse("it is {}, not an object with a role and a content", json.type_name());
  refuse_fields(json, {"tool_calls", "function_call"});
  Message message{std::string(json["role"].string()), std::string(json["content"].string())};
  if (message.role != "system" && message.role != "user" && message.role != "assistant") {
    refuse("the role '{}' is not supported; these are: system, user, assistant", message.role);
  }
  if (json["weight"].number_or(1) != 1) refuse("the field 'weight' is not supported, unless it is 1");
  json.for_each_member([&](const JsonValue& field) {
    if (field.type() != Type::string || field.key() == "role" || field.key() == "content") return;
    if (field.key() == "tool_calls" || field.key() == "function_call") return;
    message.other_fields[std::string(field.key())] = field.string();
    if (message.other_fields.size() > kMostFields) refuse("it has over {} fields", kMostFields);
  });
  return message;
}

void read_messages(const JsonValue& list, std::vector<Message>& messages) {
  for (const JsonValue& item : list.items()) {
    messages.push_back(in_place(fmt::format("message {}", messages.size() + 1), [&] { return read_message(item); }));
  }
}

const ChatFormat& chat_format_of(const Tokenizer& tokenizer) {
  try {
    return tokenizer.chat_format();
  } catch (const InputError& error) {
    throw NoChatFormat(error.what());
  }
}

[[noreturn]] void refuse_keys(const JsonValue& json, std::string_view text_key) {
  std::string keys;
  json.for_each_member([&](const JsonValue& field) {
    if (field.key() == text_key) field.string();  // it is null
    if (keys.size() < 200) keys.append(keys.empty() ? "" : ", ").append(field.key().substr(0, 200));
  });
  refuse(
      "the record has no field '{}', only: {}; name the right one as the text key, or give it 'messages', or "
      "'prompt' and 'completion'",
      text_key, keys.empty() ? "{}" : keys);
}

}  // namespace

RecordEncoder::RecordEncoder(const Tokenizer& tokenizer, Encoder& encoder, std::string text_key)
    : tokenizer_(tokenizer),
      encoder_(encoder),
      text_key_(std::move(text_key)),
      begin_tokens_(tokenizer.begin_tokens()) {}

Record RecordEncoder::encode(std::string_view line) {
  const JsonValue json = parser_.parse_object(line);
  const JsonValue text = json[text_key_];
  const bool has_messages = !json["messages"].is_null();
  const bool is_example = has_messages || (!json["prompt"].is_null() && !json["completion"].is_null());
  if (text.type() == Type::string || (!text.is_null() && !is_example)) {
    Record record = encode_text(text.string());
    record.hides_example = is_example;
    return record;
  }
  if (!is_example) refuse_keys(json, text_key_);
  if (has_messages || json["prompt"].type() == Type::array) return encode_conversation(json);
  return encode_completion(json["prompt"].string(), json["completion"].string());
}

Record RecordEncoder::encode_text(std::string_view text) {
  Record record;
  if (text.empty()) return record;
  encoder_.encode(text, TextPlace::start, record.ids);
  insert_begin_tokens(begin_tokens_, record.ids, 0);
  record.ids.push_back(tokenizer_.eod_token());
  return record;
}

int64_t RecordEncoder::shared_tokens(std::string_view text, std::span<const int32_t> ids) {
  std::vector<int32_t> alone;
  encoder_.encode(text, TextPlace::start, alone);
  return std::ranges::mismatch(alone, ids).in2 - ids.begin();
}

Record RecordEncoder::encode_completion(std::string_view prompt, std::string_view completion) {
  Record record;
  if (prompt.empty() && completion.empty()) return record;
  std::vector<int32_t>& ids = record.ids;
  encoder_.encode(std::string(prompt).append(completion), TextPlace::start, ids);
  int64_t context = shared_tokens(prompt, ids);
  context = std::max(context + insert_begin_tokens(begin_tokens_, ids, 0), std::ssize(begin_tokens_));
  if (context == std::ssize(ids) || ids.back() != tokenizer_.eod_token()) ids.push_back(tokenizer_.eod_token());
  record.stretch_ends = {context, std::ssize(ids)};
  return record;
}

Record RecordEncoder::encode_conversation(const JsonValue& json) {
  const ChatFormat& format = chat_format_of(tokenizer_);
  refuse_fields(json, {"tools", "functions", "chat_template_kwargs"});
  const bool has_messages = !json["messages"].is_null();
  std::vector<Message> messages;
  if (!has_messages) read_messages(json["prompt"], messages);
  const int64_t answers_in_prompt = std::ranges::count(messages, "assistant", &Message::role);
  read_messages(json[has_messages ? "messages" : "completion"], messages);
  if (std::ranges::count(messages, "assistant", &Message::role) == answers_in_prompt) {
    refuse("there is no message from the assistant to learn from");
  }
  const ChatFormat::Transcript transcript = format.transcript(messages);
  const std::string_view text = transcript.text;

  Record record;
  encoder_.encode(text, TextPlace::start, record.ids);
  // Tokens are counted from the last end of a turn, before which nothing can change them.
  int64_t known_byte = 0;
  int64_t known_token = 0;
  const auto tokens_before = [&](int64_t byte) {
    return known_token +
           shared_tokens(text.substr(known_byte, byte - known_byte), std::span(record.ids).subspan(known_token));
  };
  for (const Range response : std::span(transcript.responses).subspan(answers_in_prompt)) {
    const Range tokens{tokens_before(response.begin), tokens_before(response.end)};
    if (tokens.size() <= 0 || record.ids[tokens.end - 1] != format.end_of_turn()) {
      refuse("the tokenizer does not read the {} after a response as that token", format.closing_marker());
    }
    record.stretch_ends.insert(record.stretch_ends.end(), {tokens.begin, tokens.end});
    known_byte = response.end - std::ssize(format.closing_marker());
    known_token = tokens.end - 1;
  }
  if (record.stretch_ends.back() < std::ssize(record.ids)) record.stretch_ends.push_back(std::ssize(record.ids));
  return record;
}

}  // namespace lockstep
