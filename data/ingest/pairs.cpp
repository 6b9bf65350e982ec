#include "data/ingest/pairs.h"

#include <algorithm>

#include "core/error.h"
#include "data/chat/operations.h"
#include "data/ingest/record_fields.h"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 2> kSides = {"chosen", "rejected"};

bool is_made_of_messages(const JsonValue& field) {
  return field.type() == JsonValue::Type::array || field.type() == JsonValue::Type::object;
}

[[noreturn]] void refuse_empty_side(const JsonValue& side) {
  refuse_pair(fmt::format("its side '{}' is empty", side.key()));
}

[[noreturn]] void refuse_equal_sides() { refuse_pair("its two sides are identical"); }

[[noreturn]] void refuse_missing_prompt() {
  refuse(
      "the pair has no field 'prompt', and its sides have no common beginning that could be one.\n"
      "To rename a field, give data.columns or --columns, as in query=prompt");
}

/// The bytes of the prompt that two unequal texts begin with. A space before their first difference goes with the word
/// that follows it.
size_t common_beginning(std::string_view a, std::string_view b) {
  size_t length = std::ranges::mismatch(a, b).in1 - a.begin();
  const bool one_has_ended = length == std::min(a.size(), b.size());
  if (length > 0 && (one_has_ended || a[length - 1] == ' ')) --length;
  while (length > 0 && (static_cast<unsigned char>(a[length]) & 0xC0U) == 0x80U) --length;  // inside a character
  return length;
}

bool are_equal(const Message& a, const Message& b) {
  const auto is_equal_field = [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.text() == y.second.text();
  };
  return a.role == b.role && a.content == b.content &&
         std::ranges::equal(a.other_fields, b.other_fields, is_equal_field);
}

bool is_an_answer(const Message& message) {
  return message.role == "assistant" && (!jinja::is_blank(message.content) || message.tool_calls().is_true());
}

bool has_a_turn_of_the_user(std::span<const Message> messages) {
  return std::ranges::count(messages, "user", &Message::role) > 0;
}

}  // namespace

bool has_sides(const RecordView& record) { return record.has(kSides[0]) || record.has(kSides[1]); }

void require_both_sides(const RecordView& record) {
  if (!has_sides(record)) {
    refuse(
        "the record has no fields 'chosen' and 'rejected', so it is not a preference pair, as training.objective=dpo "
        "and --pairs need.\nTo rename a field, give data.columns or --columns, as in better=chosen,worse=rejected");
  }
  for (const std::string_view side : kSides) {
    if (!record.has(side)) refuse_pair(fmt::format("its side '{}' is missing", side));
  }
}

bool is_a_pair_of_chats(const RecordView& record) {
  if (is_made_of_messages(record[kSides[0]]) || is_made_of_messages(record[kSides[1]])) return true;
  if (record.has("prompt")) return is_made_of_messages(record["prompt"]);
  return is_made_of_messages(messages_of(record)) || !question_of(record).empty();
}

std::vector<std::string_view> keys_of_pair(const RecordView& record) {
  std::vector<std::string_view> keys = {record["prompt"].key(), record[kSides[0]].key(), record[kSides[1]].key(),
                                        system_prompt_of(record).key()};
  if (!is_a_pair_of_chats(record)) return keys;
  if (!record.has("prompt")) keys.push_back(messages_of(record).key());
  if (!record.has("prompt") && messages_of(record).is_null())
    keys.insert(keys.end(), {record.first_of({"question", "instruction"}).key(), record["input"].key()});
  for (const std::string_view name : {"tools", "functions", "chat_template_kwargs"}) keys.push_back(record[name].key());
  return keys;
}

void refuse_pair(std::string_view reason) {
  refuse("nothing can be learnt from the pair, because {}.\ndata.skip_bad_records or --skip-bad-records leaves it out",
         reason);
}

TextPair read_text_pair(const RecordView& record) {
  TextPair pair{record["prompt"].string_or(""), {record[kSides[0]].string(), record[kSides[1]].string()}};
  const auto refuse_a_blank_side = [&] {
    for (size_t i = 0; i < kSides.size(); ++i) {
      if (jinja::is_blank(pair.sides.at(i))) refuse_empty_side(record[kSides.at(i)]);
    }
  };
  refuse_a_blank_side();
  if (pair.sides[0] == pair.sides[1]) refuse_equal_sides();
  if (record.has("prompt")) return pair;
  pair.prompt = pair.sides[0].substr(0, common_beginning(pair.sides[0], pair.sides[1]));
  if (pair.prompt.empty()) refuse_missing_prompt();
  for (std::string_view& side : pair.sides) side.remove_prefix(pair.prompt.size());
  refuse_a_blank_side();
  return pair;
}

ChatPair read_chat_pair(const RecordView& record, const DocumentFormat& format, const ChatFormat& chat_format,
                        Remarks& remarks) {
  ChatPair pair;
  for (size_t i = 0; i < kSides.size(); ++i) {
    const JsonValue side = record[kSides.at(i)];
    if (is_empty_field(side)) refuse_empty_side(side);
    pair.sides.at(i) = with_context(fmt::format("with the side '{}'", side.key()),
                                    [&] { return read_side(record, side, format, chat_format, remarks); });
  }
  const std::vector<Message>& chosen = pair.sides[0].chat.messages;
  const std::vector<Message>& rejected = pair.sides[1].chat.messages;
  if (std::ranges::equal(chosen, rejected, are_equal)) refuse_equal_sides();
  int64_t prompt = std::min(pair.sides[0].prompt_messages, pair.sides[1].prompt_messages);
  if (prompt == 0) {
    prompt = std::ranges::mismatch(chosen, rejected, are_equal).in1 - chosen.begin();
    if (!has_a_turn_of_the_user(std::span(chosen).first(prompt))) refuse_missing_prompt();
  }
  for (size_t i = 0; i < kSides.size(); ++i) {
    if (std::ranges::none_of(std::span(pair.sides.at(i).chat.messages).subspan(prompt), is_an_answer))
      refuse_empty_side(record[kSides.at(i)]);
  }
  pair.prompt = pair.sides[0].chat;
  pair.prompt.messages.resize(prompt);
  return pair;
}

}  // namespace lockstep
