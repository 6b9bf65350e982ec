#pragma once

#include <string>
#include <vector>

#include "core/integer.h"

namespace lockstep::jinja {

struct Token {
  enum class Kind : std::uint8_t { text, word, string, integer, symbol, end };

  Kind kind = Kind::end;
  std::string text;  ///< a string's is without quotes and escapes; every tag closes with the symbol "end of tag"
  int64_t line = 1;
};

inline constexpr const char* kEndOfTag = "end of tag";

/// A template's tokens, with white space dropped around tags as transformers has Jinja do it.
class Tokens {
 public:
  /// The source must be valid UTF-8.
  explicit Tokens(std::string_view source);

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  Token take();
  /// Whether that word or symbol comes next.
  bool sees(std::string_view text, size_t ahead = 0) const;
  /// Takes it, if it does.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string take_word();

  /// Refuses, naming the line of the next token.
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace lockstep::jinja
