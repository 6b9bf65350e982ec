#include "data/chat/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.h"
#include "core/io/text_reader.h"
#include "core/io/utf8.h"
#include "data/chat/operations.h"

namespace lockstep::jinja {
namespace {

using Kind = Token::Kind;

constexpr size_t kLongestTemplate = 65536;
constexpr size_t kLongestTag = 512;  ///< in tokens; bounds the recursion depth of evaluating an expression

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> read() {
    while (!rest_.empty()) {
      const size_t tag = next_tag();
      read_text(tag);
      if (tag != std::string_view::npos) rest_[1] == '#' ? read_comment() : read_tag();
    }
    add(Kind::end, "the end of the template");
    return tokens_;
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const { refuse("line {}: {}", line_, problem); }
  void add(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    if (!taken.empty()) is_at_line_start_ = taken.back() == '\n';
    return taken;
  }
  void skip_space() { take(rest_.size() - strip(rest_, Ends::left).size()); }

  size_t next_tag() const {
    size_t at = rest_.find('{');
    while (at != std::string_view::npos && rest_.substr(at + 1, 1).find_first_of("{%#") == std::string_view::npos)
      at = rest_.find('{', at + 1);
    return at;
  }

  void read_text(size_t length) {
    const bool starts_line = is_at_line_start_;
    std::string_view text = take(length);
    const std::string_view sign = rest_.size() > 2 ? rest_.substr(2, 1) : "";
    const size_t last_line = text.rfind('\n') + 1;
    const bool only_indents = (last_line > 0 || starts_line) && strip(text.substr(last_line), Ends::left).empty();
    if (sign == "-") {
      text = strip(text, Ends::right);
    } else if (only_indents && sign != "+" && !rest_.empty() && !rest_.starts_with("{{")) {
      text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Kind::text, text);
  }

  std::string_view open_tag() { return take(rest_.substr(2, 1).find_first_of("-+") == 0 ? 3 : 2).substr(0, 2); }

  /// Consumes the tag's closing delimiter, if it comes next, and the white space that Jinja trims after it.
  bool close_tag(std::string_view closing) {
    const bool is_signed = rest_.starts_with('-') || (rest_.starts_with('+') && closing != "}}");
    if (!rest_.substr(is_signed ? 1 : 0).starts_with(closing)) return false;
    if (take(is_signed ? 3 : 2).starts_with('-')) skip_space();
    if (!is_signed && closing != "}}" && rest_.starts_with('\n')) take(1);
    return true;
  }

  void read_comment() {
    open_tag();
    while (!close_tag("#}")) {
      if (take(1).empty()) reject("a comment is not closed");
    }
  }

  void read_tag() {
    const std::string_view opening = open_tag();
    add(Kind::symbol, opening);
    const size_t first = tokens_.size();
    int open_braces = 0;
    for (skip_space(); open_braces > 0 || !close_tag(opening == "{{" ? "}}" : "%}"); skip_space()) {
      if (rest_.empty()) reject("a tag is not closed");
      if (tokens_.size() - first >= kLongestTag) reject(fmt::format("a tag is limited to {} tokens", kLongestTag));
      open_braces += static_cast<int>(rest_[0] == '{') - static_cast<int>(rest_[0] == '}');
      read_token();
    }
    add(Kind::symbol, kEndOfTag);
  }

  void read_token() {
    const auto is_in_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    constexpr std::array<std::string_view, 6> kPairs = {"==", "!=", "<=", ">=", "//", "**"};
    if (rest_[0] == '\'' || rest_[0] == '"') {
      read_string();
    } else if (is_in_word(rest_[0])) {
      const std::string_view word = take(std::ranges::find_if_not(rest_, is_in_word) - rest_.begin());
      add(word[0] <= '9' ? Kind::integer : Kind::word, word);
    } else {
      const bool is_pair = std::ranges::find(kPairs, rest_.substr(0, 2)) != kPairs.end();
      add(Kind::symbol, take(is_pair ? 2 : utf8::character_at(rest_, 0).size()));
    }
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    for (std::string_view next = take(1); next != quote; next = take(1)) {
      if (rest_.empty()) reject("a string is not closed");
      next == "\\" ? read_escape(text) : void(text += next);
    }
    add(Kind::string, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "nrt\\'\"";
    constexpr std::string_view kMeanings = "\n\r\t\\'\"";
    const std::string_view letter = take(utf8::character_at(rest_, 0).size());
    if (const size_t known = kLetters.find(letter); known != std::string_view::npos) {
      text += kMeanings[known];
      return;
    }
    if (letter.find_first_of("\n01234567NUabfuvx") == std::string_view::npos) {  // Python keeps an unknown escape
      text.append("\\").append(letter);
      return;
    }
    const std::string_view digits = take(letter == "u" ? 4 : letter == "x" ? 2 : 0);
    uint32_t code = 0;
    if (digits.empty() || std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end() ||
        (code & 0xF800U) == 0xD800U) {
      reject(fmt::format("the escape \\{} is not supported here", letter));
    }
    utf8::append(text, code);
  }

  std::string_view rest_;
  int64_t line_ = 1;
  bool is_at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

Tokens::Tokens(std::string_view source) {
  if (source.size() > kLongestTemplate) refuse("it has {} bytes; the limit is {}", source.size(), kLongestTemplate);
  std::string plain;
  LineEnds().append(plain, source);
  if (plain.ends_with('\n')) plain.pop_back();
  tokens_ = Lexer(plain).read();
}

Token Tokens::take() {
  Token token = peek();
  ++next_;
  return token;
}

bool Tokens::sees(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Kind::word || token.kind == Kind::symbol) && token.text == text;
}

bool Tokens::accept(std::string_view text) {
  if (!sees(text)) return false;
  ++next_;
  return true;
}

void Tokens::expect(std::string_view text) {
  if (!accept(text))
    reject(fmt::format("expected '{}', but found '{}', which is not supported there", text, peek().text));
}

std::string Tokens::take_word() {
  if (peek().kind != Kind::word) reject(fmt::format("expected a name, but found '{}'", peek().text));
  return take().text;
}

void Tokens::reject(std::string_view problem) const { refuse("line {}: {}", peek().line, problem); }

}  // namespace lockstep::jinja
