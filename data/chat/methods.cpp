// The methods of Python's strings and dictionaries, as declared in data/chat/operations.h.
#include <cstring>

#include "core/error.h"
#include "core/io/utf8.h"
#include "data/chat/operations.h"
#include "data/tokenizer/unicode.h"

namespace lockstep::jinja {
namespace {

constexpr size_t kLongestArgument = 64;

/// Python's `str.split` at a separator, at most `most` times if that is not negative.
List split(std::string_view text, std::string_view separator, int64_t most = -1) {
  if (separator.empty()) refuse("splitting at an empty string is not supported");
  List parts;
  for (size_t at = 0; std::ssize(parts) != most && (at = find_text(text, separator)) != std::string_view::npos;
       text.remove_prefix(at + separator.size())) {
    parts.push_back(Value::string(std::string(text.substr(0, at))));
  }
  parts.push_back(Value::string(std::string(text)));
  return parts;
}

List split_at_white_space(std::string_view text) {
  List words;
  while (!(text = strip(text, Ends::left)).empty()) {
    size_t end = 0;
    while (end < text.size() && !strip(utf8::character_at(text, end), Ends::left).empty())
      end += utf8::character_at(text, end).size();
    words.push_back(Value::string(std::string(text.substr(0, end))));
    text.remove_prefix(end);
  }
  return words;
}

/// The methods `lower`, `upper`, `capitalize` and `title`, by Unicode's one-to-one mappings.
Value with_case(std::string_view method, std::string_view text) {
  std::string result;
  bool follows_a_letter = false;
  for (size_t at = 0; at < text.size(); at += utf8::character_at(text, at).size()) {
    const uint32_t code = utf8::code_of(utf8::character_at(text, at));
    const bool is_upper =
        method == "upper" || (method == "capitalize" && at == 0) || (method == "title" && !follows_a_letter);
    utf8::append(result, is_upper ? unicode::upper_case_of(code) : unicode::lower_case_of(code));
    follows_a_letter = unicode::upper_case_of(code) != unicode::lower_case_of(code);
  }
  return Value::string(std::move(result));
}

/// `startswith` and `endswith`, which take a string or several.
bool has_at_its_end(const std::string& text, const Value& parts, Ends end) {
  return std::ranges::any_of(parts.is(Value::Type::list) ? parts.as_list() : List{parts}, [&](const Value& part) {
    return end == Ends::left ? text.starts_with(part.as_string()) : text.ends_with(part.as_string());
  });
}

Value call_string_method(std::string_view name, const std::string& text, const Arguments& arguments) {
  const List& given = arguments.positional;
  if ((name == "strip" || name == "lstrip" || name == "rstrip") && arguments.fit({""})) {
    const Ends ends = name == "strip" ? Ends::both : name == "lstrip" ? Ends::left : Ends::right;
    return Value::string(std::string(strip(text, ends, given.empty() ? nullptr : &given[0].as_string())));
  }
  if ((name == "startswith" || name == "endswith") && arguments.fit({""}, 1))
    return Value::boolean(has_at_its_end(text, given[0], name == "startswith" ? Ends::left : Ends::right));
  if ((name == "lower" || name == "upper" || name == "capitalize" || name == "title") && arguments.fit({}))
    return with_case(name, text);
  if (name == "split" && arguments.fit({})) return Value::list(split_at_white_space(text));
  if ((name == "split" && arguments.fit({"", ""}, 1)) || (name == "replace" && arguments.fit({"", "", ""}, 2))) {
    const Value most = arguments.find(name == "split" ? 1 : 2, "");
    List parts = split(text, given[0].as_string(), most.is(Value::Type::undefined) ? -1 : most.as_integer());
    return name == "split" ? Value::list(std::move(parts)) : join(parts, given[1].as_string());
  }
  if (name == "join" && arguments.fit({""}, 1)) return join(given[0].items(), text);
  refuse_call("method", name, arguments);
}

}  // namespace

size_t find_text(std::string_view text, std::string_view part) {
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

std::string_view strip(std::string_view text, Ends ends, const std::string* characters) {
  if (characters != nullptr && characters->size() > kLongestArgument)
    refuse("the argument of `strip` is limited to {} bytes", kLongestArgument);
  const auto goes = [&](std::string_view character) {
    if (characters != nullptr) return characters->find(character) != std::string::npos;
    const uint32_t code = utf8::code_of(character);
    return unicode::is_space(code) || (code >= 0x1C && code <= 0x1F);
  };
  while (ends != Ends::right && !text.empty() && goes(utf8::character_at(text, 0))) {
    text.remove_prefix(utf8::character_at(text, 0).size());
  }
  while (ends != Ends::left && !text.empty() && goes(utf8::character_before(text, text.size()))) {
    text.remove_suffix(utf8::character_before(text, text.size()).size());
  }
  return text;
}

Value join(const List& items, const std::string& joint) {
  if (joint.size() > kLongestArgument)
    refuse("the text that `join` or `replace` inserts is limited to {} bytes", kLongestArgument);
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) text.append(i == 0 ? "" : joint).append(items[i].text());
  return Value::string(std::move(text));
}

Value pairs_of(const Value& mapping) {
  List pairs;
  for (const auto& [name, member] : mapping.as_fields()) pairs.push_back(Value::list({Value::string(name), member}));
  return Value::list(std::move(pairs));
}

Value call_method(std::string_view name, const Value& value, const Arguments& arguments) {
  if (value.is(Value::Type::string)) return call_string_method(name, value.as_string(), arguments);
  if (name == "items" && arguments.fit({})) return pairs_of(value);
  if ((name == "keys" || name == "values") && arguments.fit({})) {
    List items;
    for (const auto& [key, member] : value.as_fields()) items.push_back(name == "keys" ? Value::string(key) : member);
    return Value::list(std::move(items));
  }
  if (name == "get" && arguments.fit({"", ""}, 1)) {
    const Value found = value.field(arguments.positional[0].text());
    return !found.is(Value::Type::undefined)  ? found
           : arguments.positional.size() == 2 ? arguments.positional[1]
                                              : Value::none();
  }
  refuse_call("method", name, arguments);
}

}  // namespace lockstep::jinja
