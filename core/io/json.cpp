#include "core/io/json.h"

#include <simdjson.h>

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/io/utf8.h"

namespace lockstep {
namespace {

using Element = simdjson::dom::element;
using Type = JsonValue::Type;

constexpr int kDeepest = simdjson::DEFAULT_MAX_DEPTH;
constexpr std::array<std::string_view, 6> kTypeNames = {"null", "boolean", "number", "string", "array", "object"};

Type type_of(Element element) {
  if (element.is_string()) return Type::string;
  if (element.is_object()) return Type::object;
  if (element.is_array()) return Type::array;
  if (element.is_bool()) return Type::boolean;
  return element.is_null() ? Type::null : Type::number;
}

std::string_view likely_cause(std::string_view text, const nlohmann::json::parse_error& error) {
  const size_t at = std::max<size_t>(error.byte, 1) - 1;
  const std::string_view rest = text.substr(at);
  const bool follows_comma = text.substr(0, text.substr(0, at).find_last_not_of(" \t\n") + 1).ends_with(',');
  const auto mentions = [&](const char* words) { return std::strstr(error.what(), words) != nullptr; };
  if (mentions("surrogate")) return ", where half of a surrogate pair stands alone";
  if (mentions("control character")) return ", where a tab or other control character is not escaped";
  if (mentions("expected end of input")) return ", where more follows the end of the value";
  if (rest.starts_with("NaN") || rest.starts_with("Infinity")) return "; JSON has no NaN or Infinity, so write null";
  if (follows_comma && (rest.starts_with('}') || rest.starts_with(']')))
    return "; JSON allows no comma before that bracket";
  if (rest.starts_with('#') || rest.starts_with("//")) return "; JSON has no comments";
  if (rest.starts_with("```")) return ", which starts a Markdown fence";
  if (rest.starts_with('\'')) return "; JSON's strings take double quotes";
  return "";
}

/// The fallback when simdjson rejects a text: returns it in a form that simdjson takes, or refuses it with the place of
/// the fault. simdjson neither takes integers beyond 64 bits nor says where a text goes wrong; nlohmann's parser does.
std::string rewrite_or_refuse(std::string_view text) {
  if (const size_t valid = utf8::valid_length(text); valid < text.size()) {
    refuse("byte {} is not UTF-8; `iconv -t UTF-8` converts other encodings", valid + 1);
  }
  const auto limit_depth = [](int depth, nlohmann::json::parse_event_t /*event*/, const nlohmann::json& /*value*/) {
    if (depth >= kDeepest) refuse("JSON is limited to {} levels of nesting", kDeepest);
    return true;
  };
  try {
    return nlohmann::json::parse(text, limit_depth).dump();
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > text.size()) refuse("not a JSON object: it is still open at its end, byte {}", text.size());
    refuse("not a JSON object: it goes wrong at byte {}{}", error.byte, likely_cause(text, error));
  } catch (const nlohmann::json::out_of_range&) {
    refuse("a number is too large for JSON");
  }
}

}  // namespace

JsonValue::JsonValue(Handle handle, std::string_view key)
    : handle_(handle), key_(key), type_(type_of(std::bit_cast<Element>(handle))) {}

std::string_view JsonValue::type_name() const { return kTypeNames.at(static_cast<size_t>(type_)); }

std::string JsonValue::text() const {
  return is_present() ? simdjson::minify(std::bit_cast<Element>(handle_)) : "null";
}

void JsonValue::expect(Type type) const {
  if (type_ == type) return;
  const std::string_view wanted = kTypeNames.at(static_cast<size_t>(type));
  refuse("the field '{}' is {}, not {} {}", key_, is_null() ? "missing or null" : type_name(),
         type >= Type::array ? "an" : "a", wanted);
}

std::string_view JsonValue::string() const {
  expect(Type::string);
  return std::bit_cast<Element>(handle_).get_string().value_unsafe();
}

double JsonValue::number_or(double if_null) const {
  if (is_null()) return if_null;
  expect(Type::number);
  return std::bit_cast<Element>(handle_).get_double().value_unsafe();
}

bool JsonValue::is_integer() const { return type_ == Type::number && std::bit_cast<Element>(handle_).is_int64(); }

int64_t JsonValue::any_integer() const {
  if (!is_integer()) refuse("the field '{}' must be an integer", key_);
  return std::bit_cast<Element>(handle_).get_int64().value_unsafe();
}

int64_t JsonValue::integer(Range allowed) const {
  expect(Type::number);
  int64_t value = 0;
  if (std::bit_cast<Element>(handle_).get(value) != simdjson::SUCCESS || !allowed.contains(value)) {
    refuse("the field '{}' must be an integer from {} to {}", key_, allowed.begin, allowed.end - 1);
  }
  return value;
}

bool JsonValue::boolean_or(bool if_null) const {
  if (is_null()) return if_null;
  expect(Type::boolean);
  return std::bit_cast<Element>(handle_).get_bool().value_unsafe();
}

JsonValue JsonValue::operator[](std::string_view key) const {
  JsonValue found;
  found.key_ = key;
  for_each_member([&](const JsonValue& member) {
    if (member.key_ == key) found = member;
  });
  return found;
}

std::vector<JsonValue> JsonValue::items() const {
  if (is_null()) return {};
  expect(Type::array);
  const simdjson::dom::array array = std::bit_cast<Element>(handle_).get_array().value_unsafe();
  std::vector<JsonValue> items;
  items.reserve(array.size());
  for (const Element item : array) items.push_back({std::bit_cast<Handle>(item), key_});
  return items;
}

void JsonValue::for_each_member(FunctionRef<void(const JsonValue&)> visit) const {
  if (is_null()) return;
  expect(Type::object);
  const simdjson::dom::object object = std::bit_cast<Element>(handle_).get_object().value_unsafe();
  for (const auto [key, value] : object) visit({std::bit_cast<Handle>(value), key});
}

struct JsonParser::State {
  simdjson::dom::parser parser;
};

JsonParser::JsonParser() : state_(std::make_unique<State>()) {}
JsonParser::~JsonParser() = default;

JsonValue JsonParser::parse(std::string_view text) {
  if (text.empty()) refuse("not a JSON object: it is empty");
  Element root;
  simdjson::error_code error = state_->parser.parse(text.data(), text.size()).get(root);
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  if (error != simdjson::SUCCESS) {
    const std::string rewritten = rewrite_or_refuse(text);
    error = state_->parser.parse(rewritten.data(), rewritten.size()).get(root);
  }
  if (error != simdjson::SUCCESS) refuse("not a JSON object: {}", simdjson::error_message(error));
  return {std::bit_cast<JsonValue::Handle>(root), ""};
}

JsonValue JsonParser::parse_object(std::string_view text) {
  const JsonValue value = parse(text);
  if (value.type() != Type::object) refuse("expected a JSON object, found {}", value.type_name());
  return value;
}

void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  const auto is_plain = [](unsigned char byte) { return byte >= ' ' && byte != '"' && byte != '\\'; };
  json += '"';
  while (true) {
    const size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
    json += text.substr(0, plain);
    if (plain == text.size()) break;
    const size_t known = kEscaped.find(text[plain]);
    json += known != std::string_view::npos ? std::string{'\\', kLetters[known]}
                                            : fmt::format("\\u{:04x}", int{text[plain]});
    text.remove_prefix(plain + 1);
  }
  json += '"';
}

nlohmann::json parse_json_to_edit(std::string_view text, std::string_view source) {
  with_context(source, [&] { JsonParser().parse_object(text); });  // its limit on nesting bounds nlohmann's recursion
  return nlohmann::json::parse(text);
}

}  // namespace lockstep
