#include "training/megatron/script.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/function_ref.h"
#include "core/integer.h"

namespace lockstep {
namespace {

using Words = std::vector<ScriptWord>;

constexpr size_t kMostScriptBytes = 4 * kMiB;  ///< after expansion, which can double a text on every line

bool is_in_a_name(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

size_t name_length(std::string_view text) { return std::ranges::find_if_not(text, is_in_a_name) - text.begin(); }

/// The shell's `$((…))`, for integers with + − × ÷ and brackets. Anything else has no value.
class Arithmetic {
 public:
  using Lookup = FunctionRef<std::optional<std::string>(std::string_view)>;
  Arithmetic(std::string_view text, Lookup lookup) : rest_(text), lookup_(lookup) {}

  std::optional<int64_t> value() {
    const double result = sum(0);
    return peek() == '\0' && std::abs(result) < 0x1p53 ? std::optional(static_cast<int64_t>(result)) : std::nullopt;
  }

 private:
  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t${}"), rest_.size()));
    return rest_.empty() ? '\0' : rest_[0];
  }
  bool accept(char symbol) {
    if (peek() != symbol) return false;
    rest_.remove_prefix(1);
    return true;
  }
  double sum(int depth) {
    double total = product(depth);
    while (peek() == '+' || peek() == '-') total += accept('+') ? product(depth) : (accept('-'), -product(depth));
    return total;
  }
  double product(int depth) {
    double total = operand(depth);
    while (peek() == '*' || peek() == '/')
      total = accept('*') ? total * operand(depth) : (accept('/'), std::trunc(total / operand(depth)));
    return total;
  }
  double operand(int depth) {
    if (depth < 32 && accept('(')) {
      const double inner = sum(depth + 1);
      return accept(')') ? inner : NAN;
    }
    peek();
    const std::string_view word = rest_.substr(0, name_length(rest_));
    rest_.remove_prefix(word.size());
    const std::string digits = lookup_(word).value_or(std::string(word));
    int64_t number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return error == std::errc() && *end == '\0' ? static_cast<double>(number) : NAN;
  }

  std::string_view rest_;
  Lookup lookup_;
};

class ScriptReader {
 public:
  explicit ScriptReader(std::string_view script) : rest_(script) {}

  Words read() {
    while (!rest_.empty()) read_command();
    return std::move(commands_);
  }

 private:
  /// The words so far of one word of the script. An expansion can split it into several.
  struct Growing {
    Words words;
    bool is_open = false;

    ScriptWord& last() { return std::exchange(is_open, true) ? words.back() : words.emplace_back(); }
  };

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }
  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool sees_any(std::string_view letters) const {
    return rest_.empty() || letters.find(rest_[0]) != std::string_view::npos;
  }

  /// Skips spaces, comments and continued line ends, and within an array all line ends.
  void skip_blanks(bool is_in_array) {
    while (true) {
      if (rest_.starts_with('#')) take(rest_.find('\n'));
      if (!accept(" ") && !accept("\t") && !accept("\\\n") && !(is_in_array && accept("\n"))) return;
    }
  }

  /// Skips such as `2>&1` and `> log.txt`.
  bool skip_redirection() {
    const size_t sign = rest_.find_first_not_of("0123456789&");
    if (sign == std::string_view::npos || (rest_[sign] != '<' && rest_[sign] != '>')) return false;
    take(rest_.find_first_not_of("<>&", sign));
    skip_blanks(false);
    read_word();
    return true;
  }

  void read_command() {
    Words command;
    bool has_assigned = false;
    for (skip_blanks(false); !sees_any("\n;&|()") || rest_.starts_with("&>"); skip_blanks(false)) {
      if (skip_redirection()) continue;
      const size_t name = name_length(rest_);
      if (command.empty() && name > 0 &&
          (rest_.substr(name).starts_with('=') || rest_.substr(name).starts_with("+="))) {
        read_assignment(std::string(take(name)));
        has_assigned = true;
        continue;
      }
      const Words words = read_word();
      if (!command.empty() || words.size() != 1 || !is_keyword(words[0].text))
        command.insert(command.end(), words.begin(), words.end());
    }
    const bool goes_on = command.empty() && rest_.starts_with('\n') && is_chained_ && !has_assigned;
    is_chained_ = accept("&&") || accept("||");
    if (!is_chained_) take(1);
    is_chained_ = is_chained_ || goes_on;
    // What a script only prints or tests is no flag of the trainer's.
    if (command.empty() || command[0].text == "echo" || command[0].text == "printf" || command[0].text.starts_with('['))
      return;
    for (ScriptWord& word : command) word.is_conditional = word.is_conditional || branches_ > 0;
    commands_.insert(commands_.end(), command.begin(), command.end());
    commands_.push_back({";"});
  }

  /// Whether a command's first word only leads up to the command. It also follows the nesting of branches.
  bool is_keyword(const std::string& word) {
    if (word == "if" || word == "case") ++branches_;
    if (word == "{") groups_.push_back(is_chained_);
    if (word == "}" && !groups_.empty()) groups_.pop_back();
    if (word == "fi" || word == "esac") branches_ = std::max(branches_ - 1, 0);
    return word == "if" || word == "then" || word == "elif" || word == "else" || word == "do" || word == "{" ||
           word == "export" || word == "local" || word == "readonly" || word == "declare" || word == "-a";
  }

  void read_assignment(const std::string& name) {
    const bool appends = accept("+");
    take(1);
    Words value;
    if (accept("(")) {
      for (skip_blanks(true); !rest_.empty() && !accept(")"); skip_blanks(true)) {
        const Words words = sees_any(";&|(<>")
                                ? Words{{std::string(take(1))}}
                                : read_word(rest_.substr(1).starts_with("--"));  // "--flag value" is two words
        value.insert(value.end(), words.begin(), words.end());
      }
    } else {
      value = read_word(true);
    }
    const bool is_in_a_branch = branches_ > 0 || is_chained_ || std::ranges::count(groups_, true) > 0;
    Words& stored = variables_[name];
    for (ScriptWord& word : value) {
      // A branch that adds flags keeps the earlier ones as they were. One that sets a value makes it unknown.
      const bool is_old = std::ranges::any_of(
          stored, [&](const ScriptWord& old) { return old.text == word.text && !old.is_conditional; });
      word.is_conditional = word.is_conditional || (is_in_a_branch && (appends || !is_old));
    }
    if (!appends) stored.clear();
    stored.insert(stored.end(), value.begin(), value.end());
  }

  /// Reads one word. Launch scripts keep lists of flags in quoted variables, so a variable's value is always a list of
  /// words, and in an assignment the spaces within quotes split too.
  Words read_word(bool is_assigned = false) {
    Growing word;
    while (!sees_any(" \t\n;&|()<>")) {
      if (accept("'")) {
        add_text(word, take(rest_.find('\'')), is_assigned);
        take(1);
      } else if (accept("\"")) {
        while (!rest_.empty() && !accept("\"")) read_piece(word, is_assigned);
      } else {
        read_piece(word, is_assigned);
      }
    }
    return std::move(word.words);
  }

  void read_piece(Growing& word, bool splits) {
    if (accept("\\\n")) return;
    if (accept("\\")) return add_text(word, take(1), false);
    if (rest_.starts_with('$') || rest_.starts_with('`')) return expand(word);
    add_text(word, take(1), splits);
  }

  void add_text(Growing& word, std::string_view text, bool splits) {
    bytes_ += text.size() + 1;
    if (bytes_ > kMostScriptBytes)
      refuse("the script is limited to {} MiB, with its variables filled in", kMostScriptBytes / kMiB);
    for (const char letter : text) {
      if (splits && std::isspace(static_cast<unsigned char>(letter)) != 0) {
        word.is_open = false;
      } else {
        word.last().text += letter;
      }
    }
  }

  /// The length of the text that starts with an opening bracket, through its closing one.
  static size_t bracketed_length(std::string_view text) {
    const char closing = text[0] == '(' ? ')' : '}';
    int depth = 0;
    for (size_t i = 0; i < text.size(); ++i) {
      depth += text[i] == text[0] ? 1 : text[i] == closing ? -1 : 0;
      if (depth == 0) return i + 1;
    }
    return text.size();
  }

  void expand(Growing& word) {
    const std::string_view after = rest_.substr(1);
    const size_t length = rest_[0] == '`' ? std::min(after.find('`'), after.size()) + 1
                          : after.starts_with('(') || after.starts_with('{')
                              ? bracketed_length(after)
                              : std::max<size_t>(name_length(after), after.starts_with('@') ? 1 : 0);
    const std::string_view written = take(1 + length);
    const std::optional<Words> value = written[0] == '$' ? value_of(written.substr(1)) : std::nullopt;
    if (!value) {
      add_text(word, written, false);
      word.last().is_known = false;
      return;
    }
    for (const ScriptWord& part : *value) {
      if (&part != &value->front() || part.text.starts_with("--")) word.is_open = false;
      add_text(word, part.text, false);
      word.last().is_known = word.last().is_known && part.is_known;
      word.last().is_conditional = word.last().is_conditional || part.is_conditional;
    }
  }

  std::optional<Words> value_of(std::string_view text) {
    if (text.starts_with("((")) {
      const auto lookup = [&](std::string_view name) -> std::optional<std::string> {
        const auto found = variables_.find(name);
        if (found == variables_.end() || found->second.size() != 1 || found->second[0].is_conditional)
          return std::nullopt;
        return found->second[0].text;
      };
      const std::optional<int64_t> number = Arithmetic(text, lookup).value();
      return number ? std::optional(Words{{std::to_string(*number)}}) : std::nullopt;
    }
    if (text.starts_with('{') && text.ends_with('}')) text = text.substr(1, text.size() - 2);
    const std::string_view modifier = text.substr(name_length(text));
    const auto found = variables_.find(text.substr(0, name_length(text)));
    const bool has_default = modifier.starts_with(":-") || modifier.starts_with(":=");
    if (found != variables_.end() && (modifier.empty() || modifier == "[@]" || modifier == "[*]" || has_default))
      return found->second;
    if (!has_default || ++defaults_ > 256) return std::nullopt;
    const std::string_view outer = std::exchange(rest_, modifier.substr(2));
    Words value = read_word(true);
    const bool is_whole = std::exchange(rest_, outer).empty();
    return is_whole ? std::optional(value) : std::nullopt;
  }

  std::string_view rest_;
  std::map<std::string, Words, std::less<>> variables_;
  Words commands_;
  int branches_ = 0;
  bool is_chained_ = false;   ///< the command follows `&&` or `||`
  std::vector<bool> groups_;  ///< the same for each `{` that is open
  int defaults_ = 0;          ///< those filled in so far, which may lie within one another
  size_t bytes_ = 0;
};

}  // namespace

std::vector<ScriptWord> read_script(std::string_view script) { return ScriptReader(script).read(); }

}  // namespace lockstep
