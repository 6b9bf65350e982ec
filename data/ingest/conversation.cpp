#include "data/ingest/conversation.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/chat/notation.h"
#include "data/chat/tool_calls.h"
#include "data/ingest/record_fields.h"

namespace lockstep {
namespace {

using jinja::Value;

constexpr size_t kMostFields = 64;

void refuse_fields(const JsonValue& json, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (!is_empty_field(json[key])) refuse("the field '{}' is not supported", key);
  }
}

/// A field's value. Tables often keep a list or an object as JSON text, which is parsed.
Value structure_of(const JsonValue& field) {
  if (field.type() != JsonValue::Type::string) return jinja::from_json(field);
  return with_context(fmt::format("the text of the field '{}'", field.key()),
                      [&] { return jinja::from_json(JsonParser().parse(field.string())); });
}

/// A list of tools or of calls, which may also be given as a single one, or each as JSON text.
jinja::List functions_in(const JsonValue& field) {
  jinja::List list;
  if (field.type() == JsonValue::Type::array) {
    for (const JsonValue& item : field.items()) list.push_back(structure_of(item));
  } else {
    const Value whole = structure_of(field);
    list = whole.is(Value::Type::list) ? whole.as_list() : jinja::List{whole};
  }
  for (const Value& item : list) {
    if (!item.is(Value::Type::mapping) || function_name_of(item).empty())
      refuse(R"(the field '{}' must be a list of objects such as {{"type": "function", "function": {{"name": …}}}})",
             field.key());
  }
  return list;
}

/// OpenAI's older fields and ShareGPT have bare functions, where templates expect {"type", "function"}.
Value wrapped(jinja::List functions) {
  for (Value& function : functions) {
    if (function.field("function").is(Value::Type::undefined))
      function = Value::mapping({{"type", Value::string("function")}, {"function", function}});
  }
  return Value::list(std::move(functions));
}

/// A message's content, which is a text or a list of text parts.
std::string text_of(const JsonValue& content) {
  if (content.type() != JsonValue::Type::array) return std::string(content.string());
  std::string text;
  for (const JsonValue& part : content.items()) {
    const bool is_plain = part.type() == JsonValue::Type::string;
    const std::string_view type = is_plain ? "text" : part["type"].string_or("text");
    if (type != "text" && type != "input_text" && type != "output_text")
      refuse("its content has a part of the type '{}', and only text can be learnt", type);
    text += (is_plain ? part : part["text"]).string();
  }
  return text;
}

std::string with_input(std::string_view instruction, std::string_view input) {
  return fmt::format("{}{}{}", instruction, instruction.empty() || input.empty() ? "" : "\n\n", input);
}

class ConversationReader {
 public:
  ConversationReader(const DocumentFormat& format, const ChatFormat& chat_format, Remarks& remarks)
      : format_(format), chat_format_(chat_format), remarks_(remarks) {}

  Conversation read(const RecordView& record) {
    size_t answers_in_prompt = 0;
    if (const JsonValue messages = messages_of(record); !messages.is_null()) {
      add_messages(messages, true);
    } else if (record.has("prompt") && record.has("completion")) {
      add_messages(record["prompt"], false);
      answers_in_prompt = result_.is_learnt.size();
      add_messages(record["completion"], true);
    } else {
      add_alpaca(record);
    }
    if (result_.is_learnt.size() == answers_in_prompt) refuse("there is no message from the assistant to learn from");
    if (format_.reading != kFirstReading) add_system(system_prompt_of(record));
    add_tools_and_options(record);
    return std::move(result_);
  }

  Conversation read_side(const RecordView& record, const JsonValue& side) {
    std::vector<Message>& messages = result_.chat.messages;
    add_part(side, "assistant");
    if (std::ranges::count(result_.is_learnt, false) > 0)
      refuse("a message is marked as not to be learnt, but a side is scored as a whole");
    // A side that begins with the question has the prompt already, and a `prompt` that is a text only repeats it.
    const bool is_only_an_answer = messages.front().role == "assistant";
    const JsonValue prompt = record.has("prompt") || !is_only_an_answer ? record["prompt"] : messages_of(record);
    if (prompt.type() == JsonValue::Type::array || (is_only_an_answer && !prompt.is_null())) {
      const std::vector<Message> answer = std::exchange(messages, {});
      add_part(prompt, "user");
      if (!record.has("prompt") && !messages.empty() && messages.back().role == "assistant")
        refuse("the pair has no field 'prompt', and '{}' cannot be one, since it ends with an answer", prompt.key());
      result_.prompt_messages = std::ssize(messages);
      messages.insert(messages.end(), answer.begin(), answer.end());
    } else if (const std::string question = question_of(record); is_only_an_answer && !question.empty()) {
      messages.insert(messages.begin(), {"user", question});
      result_.prompt_messages = 1;
    } else if (prompt.type() == JsonValue::Type::string && !is_in_a_question(prompt.string())) {
      remarks_.add(Remark::Kind::ignored_field, prompt.key());
    }
    add_system(system_prompt_of(record));
    if (result_.has_added_system && result_.prompt_messages > 0) ++result_.prompt_messages;
    add_tools_and_options(record);
    return std::move(result_);
  }

 private:
  /// Adds a list of messages, one message, or a text that `role` says.
  void add_part(const JsonValue& field, const char* role) {
    const bool is_answer = std::string_view(role) == "assistant";
    if (field.type() == JsonValue::Type::array) return add_messages(field, is_answer);
    if (field.type() == JsonValue::Type::object) return add_message(field, is_answer);
    result_.chat.messages.push_back({role, std::string(field.string())});
  }

  bool is_in_a_question(std::string_view text) const {
    return std::ranges::any_of(result_.chat.messages, [&](const Message& message) {
      return message.role != "assistant" && message.content.find(text) != std::string::npos;
    });
  }

  void add_messages(const JsonValue& field, bool has_responses) {
    JsonParser parser;
    const bool is_json_text = field.type() == JsonValue::Type::string && field.string().starts_with('[');
    for (const JsonValue& item : (is_json_text ? parser.parse(field.string()) : field).items())
      with_context(fmt::format("message {}", result_.chat.messages.size() + 1),
                   [&] { add_message(item, has_responses); });
  }

  /// Alpaca's `instruction`, `input` and `output`, after the pairs of question and answer in `history`.
  void add_alpaca(const RecordView& record) {
    const auto add_exchange = [&](std::string question, std::string_view answer) {
      result_.chat.messages.insert(result_.chat.messages.end(),
                                   {{"user", std::move(question)}, {"assistant", std::string(answer)}});
      result_.is_learnt.push_back(true);
    };
    for (const JsonValue& pair :
         is_empty_field(record["history"]) ? std::vector<JsonValue>() : record["history"].items()) {
      const std::vector<JsonValue> texts = pair.items();
      if (texts.size() != 2) refuse("each item of the field 'history' must be a question and its answer");
      add_exchange(std::string(texts[0].string()), texts[1].string());
    }
    add_exchange(with_input(record["instruction"].string(), record["input"].string_or("")), record["output"].string());
  }

  std::string role_of(std::string_view name) const {
    static const Renames usual = {{"human", "user"},       {"gpt", "assistant"},
                                  {"model", "assistant"},  {"function_call", "assistant"},
                                  {"observation", "tool"}, {"function", "tool"}};
    for (const Renames* renames : {&format_.roles, &usual}) {
      if (const auto found = renames->find(name); found != renames->end()) name = found->second;
    }
    if (name == "developer" && !chat_format_.knows_developers()) return "system";
    const bool is_known =
        name == "system" || name == "developer" || name == "user" || name == "assistant" || name == "tool";
    if (!is_known && ((name != "ipython" && name != "environment") || !chat_format_.mentions(name))) {
      refuse(
          "the role '{0}' is none of system, developer, user, assistant and tool; data.roles or --roles can rename it, "
          "as {0}=assistant if it is the one to be learnt",
          name);
    }
    return std::string(name);
  }

  void add_message(const JsonValue& json, bool may_be_response) {
    if (json.type() != JsonValue::Type::object)
      refuse("it is {}, not an object with a role and a content", json.type_name());
    const RecordView fields(json, format_.columns, RecordView::Level::message);
    const JsonValue role = fields.first_of({"role", "from"});
    const JsonValue content = fields.first_of({"content", "value"});
    Message message{role_of(role.string())};
    const bool is_answer = message.role == "assistant";
    const bool is_response = is_answer && may_be_response;

    // ShareGPT has a call as the text of a message of its own kind.
    const bool is_a_call = role.string() == "function_call";
    const JsonValue calls =
        is_a_call ? content : json[is_empty_field(json["tool_calls"]) ? "function_call" : "tool_calls"];
    const bool has_calls = !is_empty_field(calls);
    if (has_calls && !is_answer) refuse("it has tool calls, which only the assistant can make");
    if (has_calls)
      message.other_fields.emplace_back(
          "tool_calls", calls.key() == "tool_calls" ? Value::list(functions_in(calls)) : wrapped(functions_in(calls)));
    const bool calls_in_its_own_way = is_answer && !is_empty_field(json["function_calls"]);  // as OLMo's data does
    message.has_content = !is_a_call && !(content.is_null() && (has_calls || calls_in_its_own_way));
    if (message.has_content)
      message.content = message.role == "tool" && content.type() == JsonValue::Type::object
                            ? jinja::to_json(jinja::from_json(content))
                            : text_of(content);

    const bool reads_marks = format_.reading != kFirstReading;
    if (!reads_marks && json["weight"].number_or(1) != 1) refuse("the field 'weight' is not supported, unless it is 1");
    const bool is_masked = reads_marks && read_marks(json, is_response);
    json.for_each_member([&](const JsonValue& field) {
      if (field.key() != role.key() && field.key() != content.key()) add_field(field, message);
    });
    result_.chat.messages.push_back(std::move(message));
    if (is_answer) result_.is_learnt.push_back(is_response && !is_masked);
  }

  /// Reads a message's loss marks, such as `train` or `weight`. Returns whether any of them masks it out of the loss.
  bool read_marks(const JsonValue& json, bool is_response) {
    refuse_fields(json, {"train_detail"});  // loss marks for parts of the content
    bool is_masked = false;
    json.for_each_member([&](const JsonValue& field) {
      const LossMark mark = loss_mark_of(field);
      if (mark == LossMark::unclear)
        refuse("the field '{}' must be true or false, 1 or 0: a message is learnt in full or not at all", field.key());
      if (mark == LossMark::skip && is_response) remarks_.add(Remark::Kind::masked_answer, field.key());
      if (mark == LossMark::learn && !is_response) remarks_.add(Remark::Kind::marked_context, field.key());
      is_masked = is_masked || mark == LossMark::skip;
    });
    return is_masked;
  }

  void add_field(const JsonValue& field, Message& message) const {
    const std::string_view key = field.key();
    if (key == "role" || key == "content" || key == "tool_calls" || key == "function_call" ||
        loss_mark_of(field) != LossMark::none)
      return;
    const bool is_text = field.type() == JsonValue::Type::string;
    if (!is_text && (is_empty_field(field) || format_.reading < kCurrentReading)) return;
    message.other_fields.emplace_back(key, jinja::from_json(field));
    if (message.other_fields.size() > kMostFields) refuse("it has over {} fields, which is the limit", kMostFields);
  }

  /// Prepends the record's system prompt as a message, unless the conversation starts with a system message already.
  void add_system(const JsonValue& system) {
    if (is_empty_field(system)) return;
    std::vector<Message>& messages = result_.chat.messages;
    if (messages.front().role != "system" && messages.front().role != "developer") {
      messages.insert(messages.begin(), {"system", std::string(system.string())});
      result_.has_added_system = true;
    } else if (messages.front().content != system.string()) {
      remarks_.add(Remark::Kind::ignored_field, system.key());
    }
  }

  void add_tools_and_options(const RecordView& record) {
    if (!is_empty_field(record["tools"])) {
      result_.chat.tools = Value::list(functions_in(record["tools"]));
    } else if (!is_empty_field(record["functions"])) {
      result_.chat.tools = wrapped(functions_in(record["functions"]));
    }
    const JsonValue field = record["chat_template_kwargs"];
    if (is_empty_field(field)) return;
    const Value options = structure_of(field);
    if (!options.is(Value::Type::mapping))
      refuse("the field '{}' is {}, not an object", field.key(), options.type_name());
    for (const auto& [name, value] : options.as_fields()) {
      if (name == "messages" || name == "add_generation_prompt")
        refuse("the field '{}' cannot set '{}'", field.key(), name);
      if (value.is(Value::Type::none)) continue;
      if (!chat_format_.mentions(name)) remarks_.add(Remark::Kind::omitted_option, name);
      result_.chat.options.emplace_back(name, value);
    }
  }

  const DocumentFormat& format_;
  const ChatFormat& chat_format_;
  Remarks& remarks_;
  Conversation result_;
};

}  // namespace

Conversation read_conversation(const RecordView& record, const DocumentFormat& format, const ChatFormat& chat_format,
                               Remarks& remarks) {
  return ConversationReader(format, chat_format, remarks).read(record);
}

std::string question_of(const RecordView& record) {
  const auto text_in = [](const JsonValue& field) {
    return field.type() == JsonValue::Type::string ? field.string() : "";
  };
  return with_input(text_in(record.first_of({"question", "instruction"})), text_in(record["input"]));
}

Conversation read_side(const RecordView& record, const JsonValue& side, const DocumentFormat& format,
                       const ChatFormat& chat_format, Remarks& remarks) {
  return ConversationReader(format, chat_format, remarks).read_side(record, side);
}

}  // namespace lockstep
