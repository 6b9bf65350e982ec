#include "data/ingest/records.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "data/chat/operations.h"
#include "data/ingest/omissions.h"
#include "data/ingest/pairs.h"
#include "data/ingest/record_fields.h"
#include "data/ingest/tokenized_record.h"
#include "data/tokenizer/settings.h"

namespace lockstep {
namespace {

using Type = JsonValue::Type;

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
    if (field.key() == text_key) field.string();  // the field is null, so this refuses it by its type
    if (keys.size() < 200) keys.append(keys.empty() ? "" : ", ").append(field.key().substr(0, 200));
  });
  refuse(
      "the record has no field '{}', only: {}. It needs that text; 'messages' or 'conversations'; 'prompt' and "
      "'completion'; 'instruction' and 'output'; 'chosen' and 'rejected'; or 'input_ids'.\n"
      "To rename your fields, give data.columns or --columns, as THEIRS=OURS: body=text, or "
      "question=prompt,answer=completion",
      text_key, keys.empty() ? "{}" : keys);
}

bool has_part(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// Whether `prompt` already has `system` as a turn, between line ends or markers, as a prompt rendered by a chat
/// template does.
bool has_as_a_turn(std::string_view prompt, std::string_view system) {
  const size_t begin = prompt.find(system);
  if (begin == std::string_view::npos) return false;
  const std::string_view before = jinja::strip(prompt.substr(0, begin), jinja::Ends::both);
  const std::string_view after = prompt.substr(begin + system.size());
  const bool begins_a_turn =
      before.empty() || prompt[begin - 1] == '\n' || has_part(">]:", before.substr(before.size() - 1));
  return begins_a_turn && (system.ends_with('\n') || after.find_first_of("\n<[") == 0);
}

bool is_in_a_message(std::span<const Message> messages, std::string_view part) {
  return std::ranges::any_of(messages, [&](const Message& message) {
    return has_part(message.content, part) || std::ranges::any_of(message.other_fields, [&](const auto& field) {
             return has_part(field.second.text(), part);
           });
  });
}

/// A record's shape as an example. If it has several, the first in this list counts.
enum class Shape : std::uint8_t { messages, completion, other_messages, alpaca, ids, none };

Shape shape_of(const RecordView& view) {
  if (view.has("messages")) return Shape::messages;
  if (view.has("prompt") && view.has("completion")) return Shape::completion;
  if (!messages_of(view).is_null()) return Shape::other_messages;
  if (view.has("instruction") && view.has("output")) return Shape::alpaca;
  return view.has("input_ids") ? Shape::ids : Shape::none;
}

/// The data's names for the fields that an example is made of.
std::vector<std::string_view> keys_of_example(const RecordView& view, Shape shape, bool has_template) {
  if (shape == Shape::none) return {};
  if (shape == Shape::ids) return {view["input_ids"].key(), targets_of(view).key(), "attention_mask"};
  std::vector<std::string_view> keys = {system_prompt_of(view).key()};
  const auto add = [&](std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) keys.push_back(view[name].key());
  };
  if (shape == Shape::completion) {
    add({"prompt", "completion"});
    if (view["prompt"].type() != Type::array) return keys;
  } else if (shape == Shape::alpaca) {
    add({"instruction", "input", "output"});
    if (!has_template) return keys;
    add({"history"});
  } else {
    keys.push_back(messages_of(view).key());
  }
  add({"tools", "functions", "chat_template_kwargs"});
  return keys;
}

/// The prompt with which Stanford's Alpaca was trained, for a tokenizer without a chat template.
std::string alpaca_prompt(std::string_view instruction, std::string_view input) {
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately completes the request.\n\n"
      "### Instruction:\n{}\n\n{}### Response:\n",
      input.empty() ? "" : ", paired with an input that provides further context", instruction,
      input.empty() ? "" : fmt::format("### Input:\n{}\n\n", input));
}

/// A run that began under earlier reading rules, and skips bad records, must go on skipping what they could not read.
void refuse_what_earlier_readings_did(const JsonValue& json, Shape shape) {
  const auto is_plain = [](const JsonValue& message) {
    const std::string_view role = message["role"].string();
    message["content"].string();
    return (role == "system" || role == "user" || role == "assistant") && is_empty_field(message["tool_calls"]) &&
           is_empty_field(message["function_call"]);
  };
  const auto are_plain = [&](std::string_view key) { return std::ranges::all_of(json[key].items(), is_plain); };
  if (shape == Shape::completion && json["prompt"].type() != Type::array) return;
  const bool has_settings = !is_empty_field(json["tools"]) || !is_empty_field(json["functions"]) ||
                            !is_empty_field(json["chat_template_kwargs"]);
  const bool was_read = shape == Shape::messages
                            ? are_plain("messages")
                            : shape == Shape::completion && are_plain("prompt") && are_plain("completion");
  if (has_settings || !was_read) refuse("the version of Lockstep that began this run could not read the record");
}

/// They knew three headers, and began each response right after one.
void open_as_earlier_readings_did(ChatFormat::Transcript& transcript) {
  int64_t previous_end = 0;
  for (auto& [bytes, closing] : transcript.responses) {
    const std::string_view before = std::string_view(transcript.text).substr(previous_end, bytes.begin - previous_end);
    for (const std::string_view header :
         {"<|im_start|>assistant\n", "<|start_header_id|>assistant<|end_header_id|>\n\n", "[/INST]"}) {
      const size_t at = before.rfind(header);
      if (at == std::string_view::npos) continue;
      bytes.begin = previous_end + static_cast<int64_t>(at + header.size());
      break;
    }
    previous_end = bytes.end;
  }
}

}  // namespace

RecordEncoder::RecordEncoder(const Tokenizer& tokenizer, Encoder& encoder, const DocumentFormat& format)
    : tokenizer_(tokenizer),
      encoder_(encoder),
      format_(format),
      has_template_(!read_settings(tokenizer.files()).chat_template.empty()),
      special_tokens_(tokenizer),
      begin_tokens_(tokenizer.bos_tokens()) {}

Record RecordEncoder::encode(std::string_view line) {
  const RecordView view(parser_.parse_object(line), format_.columns);
  const JsonValue text = view[format_.text_key];
  const Shape shape = shape_of(view);
  const bool is_text = text.type() == Type::string || (!text.is_null() && shape == Shape::none);
  const bool has_no_shape = !is_text && shape == Shape::none;
  if (format_.pairs == Pairs::all || (has_no_shape && has_sides(view))) return encode_pair(view);
  if (has_no_shape) refuse_keys(view.json(), text.key());

  Record record;
  // The fields that are read, or that `hides_example` reports.
  std::vector<std::string_view> keys = keys_of_example(view, shape, has_template_);
  if (is_text) keys.push_back(text.key());
  record.is_left_out = format_.reading != kFirstReading && !review_fields(view.json(), keys, record.remarks);
  if (record.is_left_out) return record;
  if (is_text) {
    encode_text(text.string(), TextPlace::start, record);
    if (!text.string().empty()) record.ids.push_back(tokenizer_.eod_token());
    record.hides_example = shape != Shape::none;
    return record;
  }
  if (format_.reading < kCurrentReading) refuse_what_earlier_readings_did(view.json(), shape);
  if (shape == Shape::ids) {
    read_tokenized_record(view, tokenizer_, record);
  } else if (shape == Shape::completion && view["prompt"].type() != Type::array) {
    encode_completion(std::string(view["prompt"].string()), view["completion"].string(), view, record);
  } else if (shape == Shape::alpaca && !has_template_) {
    encode_completion(alpaca_prompt(view["instruction"].string(), view["input"].string_or("")), view["output"].string(),
                      view, record);
  } else {
    encode_conversation(view, record);
  }
  return record;
}

Record RecordEncoder::encode_piece(const TextPiece& piece) {
  Record record;
  encode_text(piece.text, piece.place, record);
  const bool is_empty_document = piece.text.empty() && piece.place == TextPlace::start;
  if (piece.ends_document && !is_empty_document) record.ids.push_back(tokenizer_.eod_token());
  return record;
}

void RecordEncoder::encode_text(std::string_view text, TextPlace place, Record& record) {
  if (text.empty()) return;
  encoder_.encode(text, place, record.ids);
  if (place == TextPlace::start) insert_begin_tokens(begin_tokens_, record.ids, 0);
  special_tokens_.note_first(
      std::span(record.ids).subspan(place == TextPlace::start ? begin_tokens_.size() : 0),
      [&](std::string_view spelling) { return has_part(text, spelling); }, record.remarks);
}

int64_t RecordEncoder::shared_tokens(std::string_view text, std::span<const int32_t> ids) {
  std::vector<int32_t> alone;
  encoder_.encode(text, TextPlace::start, alone);
  return std::ranges::mismatch(alone, ids).in2 - ids.begin();
}

void RecordEncoder::encode_completion(std::string prompt, std::string_view completion, const RecordView& view,
                                      Record& record) {
  if (prompt.empty() && completion.empty()) return;
  if (const JsonValue system = system_prompt_of(view);
      format_.reading != kFirstReading && !is_empty_field(system) && !has_as_a_turn(prompt, system.string())) {
    prompt = fmt::format("{}\n\n{}", system.string(), prompt);
  }
  std::vector<int32_t>& ids = record.ids;
  encoder_.encode(std::string(prompt).append(completion), TextPlace::start, ids);
  int64_t context = shared_tokens(prompt, ids);
  context = std::max(context + insert_begin_tokens(begin_tokens_, ids, 0), std::ssize(begin_tokens_));
  if (context == std::ssize(ids) || ids.back() != tokenizer_.eod_token()) ids.push_back(tokenizer_.eod_token());
  record.segment_ends = {context, std::ssize(ids)};
  // Only the completion is checked: no chat template is applied, so special tokens in the prompt are intended.
  special_tokens_.note_first(
      std::span(ids).first(ids.size() - 1).subspan(context),
      [&](std::string_view spelling) { return has_part(completion, spelling); }, record.remarks);
}

void RecordEncoder::encode_conversation(const RecordView& view, Record& record) {
  const ChatFormat& format = chat_format_of(tokenizer_);
  const Conversation conversation = read_conversation(view, format_, format, record.remarks);
  if (std::ranges::count(conversation.is_learnt, true) == 0) {
    const std::vector<Remark> remarks = std::exchange(record.remarks, {}).all();
    for (const Remark& remark : remarks) {
      if (remark.kind == Remark::Kind::masked_answer) record.remarks.add(Remark::Kind::unlearnt_record, remark.subject);
    }
    record.is_left_out = true;
    return;
  }
  ChatFormat::Transcript transcript = encode_chat(conversation, format, record);
  format_.reading == kCurrentReading ? format.drop_prompted_starts(conversation.chat, transcript)
                                     : open_as_earlier_readings_did(transcript);
  find_responses(transcript, conversation.is_learnt, record);
}

ChatFormat::Transcript RecordEncoder::encode_chat(const Conversation& conversation, const ChatFormat& format,
                                                  Record& record) {
  const Chat& chat = conversation.chat;
  const auto render = [&] { return format.transcript(chat); };
  ChatFormat::Transcript transcript =
      conversation.has_added_system ? with_context("with its system prompt as message 1", render) : render();
  note_omissions(chat, format, transcript, record.remarks);
  encoder_.encode(transcript.text, TextPlace::start, record.ids);
  special_tokens_.note_first(
      record.ids, [&](std::string_view spelling) { return is_in_a_message(chat.messages, spelling); }, record.remarks);
  return transcript;
}

/// As in TRL, each side is tokenized together with the prompt, and its completion is all that follows the tokens that
/// both sides share with the prompt alone.
Record RecordEncoder::encode_pair(const RecordView& view) {
  if (format_.pairs == Pairs::none) refuse("the record is a preference pair, which needs training.objective=dpo");
  require_both_sides(view);
  Record record{.is_a_pair = true};
  record.is_left_out = !review_fields(view.json(), keys_of_pair(view), record.remarks);
  if (record.is_left_out) return record;

  std::array<std::vector<int32_t>, 2> sides;
  std::array<int64_t, 2> prompts{};
  if (is_a_pair_of_chats(view)) {
    const ChatFormat& format = chat_format_of(tokenizer_);
    const ChatPair pair = read_chat_pair(view, format_, format, record.remarks);
    const std::string prompt = format.prompt(pair.prompt);
    for (size_t i = 0; i < sides.size(); ++i) {
      encode_chat(pair.sides.at(i), format, record);
      prompts.at(i) = shared_tokens(prompt, record.ids);
      sides.at(i) = std::exchange(record.ids, {});
    }
  } else {
    const TextPair pair = read_text_pair(view);
    for (size_t i = 0; i < sides.size(); ++i) {
      encode_completion(std::string(pair.prompt), pair.sides.at(i), view, record);
      prompts.at(i) = record.segment_ends.front();
      sides.at(i) = std::exchange(record.ids, {});
    }
  }
  const int64_t prompt = std::max<int64_t>(std::ranges::min(prompts), 1);  // nothing predicts the first token
  if (sides[0] == sides[1]) refuse_pair("its two sides have the same tokens");
  record.segment_ends.clear();
  for (const std::vector<int32_t>& side : sides) {
    if (std::ssize(side) <= prompt) refuse_pair("one of its sides has no token after the prompt");
    record.segment_ends.push_back(std::ssize(record.ids) + prompt);
    record.ids.insert(record.ids.end(), side.begin(), side.end());
    record.segment_ends.push_back(std::ssize(record.ids));
  }
  return record;
}

void RecordEncoder::find_responses(const ChatFormat::Transcript& transcript, const std::vector<bool>& is_learnt,
                                   Record& record) {
  const std::string_view text = transcript.text;
  // Byte offsets become token offsets by encoding the text again from the previous end-of-turn token. Nothing before
  // that token can change the tokens after it.
  int64_t known_byte = 0;
  int64_t known_token = 0;
  const auto tokens_before = [&](int64_t byte) {
    return known_token +
           shared_tokens(text.substr(known_byte, byte - known_byte), std::span(record.ids).subspan(known_token));
  };
  for (size_t i = 0; i < is_learnt.size(); ++i) {
    if (!is_learnt[i]) continue;
    const auto& [response, closing] = transcript.responses[i];
    const Range tokens{tokens_before(response.begin), tokens_before(response.end)};
    if (tokens.size() <= 0 || record.ids[tokens.end - 1] != closing->token) {
      refuse("the tokenizer does not read the {} after a response as that token", closing->text);
    }
    record.segment_ends.insert(record.segment_ends.end(), {tokens.begin, tokens.end});
    known_byte = response.end - std::ssize(closing->text);
    known_token = tokens.end - 1;
  }
  if (record.segment_ends.back() < std::ssize(record.ids)) record.segment_ends.push_back(std::ssize(record.ids));
}

}  // namespace lockstep
