#include "data/tokenizer/decoder.h"

#include <charconv>

#include "data/tokenizer/byte_alphabet.h"
#include "data/tokenizer/pre_tokenizer.h"
#include "data/tokenizer/steps.h"

namespace lockstep {
namespace {

using Tokens = std::vector<std::string>;

void fuse(Tokens& tokens, TextPlace /*place*/) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens = {std::move(text)};
}

void separate_by_spaces(Tokens& tokens, TextPlace /*place*/) {
  for (size_t i = 1; i < tokens.size(); ++i) tokens[i].insert(0, " ");
}

void read_byte_alphabet(Tokens& tokens, TextPlace place) {
  for (std::string& token : tokens) token = byte_alphabet::bytes_of(token).value_or(token);
  fuse(tokens, place);
}

void read_fallback_bytes(Tokens& tokens, TextPlace /*place*/) {
  for (std::string& token : tokens) {
    if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) continue;
    unsigned char byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) token.assign(1, static_cast<char>(byte));
  }
}

auto replace_step(const JsonValue& step) {
  if (step["pattern"]["String"].is_null()) refuse("the decoder 'Replace' is supported only with a String pattern");
  return [pattern = Pattern::from_json(step["pattern"]), content = inserted_text(step["content"])](
             Tokens& tokens, TextPlace /*place*/) {
    for (std::string& token : tokens) token = replace_all(token, pattern, content, token.size());
  };
}

auto strip_step(const JsonValue& step) {
  if (step["stop"].number_or(0) != 0) refuse("the decoder 'Strip' is supported only at the start of a text");
  return [content = inserted_text(step["content"]), count = step["start"].integer({0, 256})](Tokens& tokens,
                                                                                             TextPlace place) {
    if (place == TextPlace::middle) return;
    for (std::string& token : tokens) {
      for (int64_t i = 0; i < count && token.starts_with(content); ++i) token.erase(0, content.size());
    }
  };
}

auto metaspace_step(const JsonValue& step) {
  return [mark = Pattern::literal(step["replacement"].string()), was_prepended = prepend_scheme_of(step) != "never"](
             Tokens& tokens, TextPlace place) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      const bool drops = i == 0 && was_prepended && place == TextPlace::start;
      tokens[i] = replace_all(tokens[i], mark, drops ? "" : " ", tokens[i].size());
    }
  };
}

}  // namespace

std::string fallback_token(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

TokenDecoder::TokenDecoder(const JsonValue& json) {
  if (json.is_null()) steps_.emplace_back(separate_by_spaces);
  int replacements = 0;
  for (const JsonValue& step : steps_of(json, "decoders")) {
    const std::string_view type = step["type"].string();
    if (type == "ByteLevel" && steps_.empty()) {
      steps_.emplace_back(read_byte_alphabet);
    } else if (type == "ByteFallback") {
      steps_.emplace_back(read_fallback_bytes);
    } else if (type == "Fuse") {
      steps_.emplace_back(fuse);
    } else if (type == "Replace" && ++replacements <= 2) {  // each may multiply the text's length
      steps_.emplace_back(replace_step(step));
    } else if (type == "Strip") {
      steps_.emplace_back(strip_step(step));
    } else if (type == "Metaspace") {
      steps_.emplace_back(metaspace_step(step));
    } else {
      refuse_step("decoder", type, "ByteLevel (as the first), ByteFallback, Fuse, Metaspace, Replace (twice), Strip");
    }
  }
}

std::string TokenDecoder::decode(Tokens tokens, TextPlace place) const {
  for (const auto& step : steps_) step(tokens, place);
  fuse(tokens, place);
  return tokens[0];
}

}  // namespace lockstep
