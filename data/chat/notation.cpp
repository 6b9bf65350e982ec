#include "data/chat/notation.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/io/utf8.h"
#include "data/tokenizer/unicode.h"

namespace lockstep::jinja {
namespace {

std::string python_number(const Value& number) {
  if (number.is(Value::Type::integer)) return std::to_string(number.as_integer());
  const std::string text = fmt::format("{}", number.as_real());
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

void append_python_string(std::string& text, const std::string& value) {
  const char quote = value.find('\'') != std::string::npos && value.find('"') == std::string::npos ? '"' : '\'';
  text += quote;
  for (size_t at = 0; at < value.size();) {
    const std::string_view character = utf8::character_at(value, at);
    const uint32_t code = utf8::code_of(character);
    at += character.size();
    if (const size_t known = std::string_view("\n\r\t").find(character); known != std::string_view::npos) {
      text += {'\\', "nrt"[known]};
    } else if (!unicode::is_printable(code)) {
      text += code < 0x100     ? fmt::format("\\x{:02x}", code)
              : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                               : fmt::format("\\U{:08x}", code);
    } else {
      text.append(character[0] == quote || character[0] == '\\' ? "\\" : "").append(character);
    }
  }
  text += quote;
}

std::string with_only_ascii(std::string_view json) {
  std::string text;
  for (size_t at = 0; at < json.size(); at += utf8::character_at(json, at).size()) {
    const uint32_t code = utf8::code_of(utf8::character_at(json, at));
    if (code < 0x7F) {
      text += json[at];
    } else if (code < 0x10000) {
      text += fmt::format("\\u{:04x}", code);
    } else {
      text += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10U), 0xDC00 + (code & 0x3FFU));
    }
  }
  return text;
}

/// Writes a value in JSON, or in Python's own notation.
class ValueWriter {
 public:
  ValueWriter(const JsonStyle& style, bool is_json) : style_(style), is_json_(is_json) {}

  std::string written(const Value& value) && {
    write(value, 0);
    return std::move(text_);
  }

 private:
  void write(const Value& value, int64_t depth) {
    using enum Value::Type;
    if (value.is(list)) return write_list(value.as_list(), depth);
    if (value.is(mapping)) return write_mapping(value.as_fields(), depth);
    if (value.is(string)) return write_string(value.as_string());
    if (value.is(none)) {
      text_ += is_json_ ? "null" : "None";
    } else if (value.is(boolean)) {
      text_ += is_json_ ? (value.is_true() ? "true" : "false") : (value.is_true() ? "True" : "False");
    } else if (value.is_number()) {
      text_ += python_number(value);
    } else {
      refuse("{} cannot be written{}", value.type_name(), is_json_ ? " as JSON" : "");
    }
  }

  void write_string(const std::string& value) {
    is_json_ ? append_json_string(text_, value) : append_python_string(text_, value);
  }

  void write_list(const List& items, int64_t depth) {
    enclose("[]", items.size(), depth, [&](size_t i) { write(items[i], depth + 1); });
  }

  void write_mapping(Fields fields, int64_t depth) {
    if (style_.sorts_keys) std::ranges::sort(fields, {}, &Fields::value_type::first);
    enclose("{}", fields.size(), depth, [&](size_t i) {
      write_string(fields[i].first);
      text_ += style_.key_separator;
      write(fields[i].second, depth + 1);
    });
  }

  void enclose(std::string_view brackets, size_t count, int64_t depth, FunctionRef<void(size_t)> write_item) {
    const auto start_line = [&](int64_t level) {
      if (style_.indent) text_.append("\n").append(*style_.indent * level, ' ');
    };
    text_ += brackets[0];
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) text_ += style_.item_separator;
      start_line(depth + 1);
      write_item(i);
    }
    if (count > 0) start_line(depth);
    text_ += brackets[1];
  }

  const JsonStyle& style_;
  bool is_json_;
  std::string text_;
};

}  // namespace

Value from_json(const JsonValue& json) {
  switch (json.type()) {
    case JsonValue::Type::null:
      return Value::none();
    case JsonValue::Type::boolean:
      return Value::boolean(json.boolean_or(false));
    case JsonValue::Type::number:
      return json.is_integer() ? Value::integer(json.any_integer()) : Value::real(json.number_or(0));
    case JsonValue::Type::string:
      return Value::string(std::string(json.string()));
    case JsonValue::Type::object: {
      Fields fields;
      json.for_each_member([&](const JsonValue& member) { fields.emplace_back(member.key(), from_json(member)); });
      return Value::mapping(std::move(fields));
    }
    case JsonValue::Type::array:
      break;
  }
  List items;
  for (const JsonValue& item : json.items()) items.push_back(from_json(item));
  return Value::list(std::move(items));
}

std::string to_json(const Value& value, const JsonStyle& style) {
  const std::string json = ValueWriter(style, true).written(value);
  return style.is_ascii ? with_only_ascii(json) : json;
}

std::string python_repr(const Value& value) { return ValueWriter({}, false).written(value); }

}  // namespace lockstep::jinja
