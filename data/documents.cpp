#include "data/documents.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "core/function_ref.h"
#include "core/memory.h"
#include "core/text_reader.h"

namespace lockstep {
namespace {

constexpr int64_t kLongestRecord = kGiB;

/// Streams a file's text to `piece`, and calls `boundary` in place of each separator.
void split_file(const std::filesystem::path& path, std::string_view separator,
                FunctionRef<void(std::string_view)> piece, FunctionRef<void()> boundary) {
  TextReader reader(path);
  std::string window;
  for (std::string block = reader.next(); !block.empty(); block = reader.next()) {
    window += block;
    std::string_view rest = window;
    for (size_t at = 0; !separator.empty() && (at = rest.find(separator)) != std::string_view::npos;) {
      piece(rest.substr(0, at));
      boundary();
      rest.remove_prefix(at + separator.size());
    }
    const size_t kept = std::min(rest.size(), separator.size());  // it may be the start of a separator
    piece(rest.substr(0, rest.size() - kept));
    window.erase(0, window.size() - kept);
  }
  piece(window);
}

class DocumentBuilder {
 public:
  DocumentBuilder(const Tokenizer& tokenizer, DocumentSink& sink) : tokenizer_(tokenizer), sink_(sink) {}

  bool is_open() const { return is_open_; }
  int64_t skipped() const { return skipped_; }

  void append(std::string_view text) {
    if (text.empty()) return;
    sink_.append(tokenizer_.encode(text));
    is_open_ = true;
  }

  void end() {
    if (!std::exchange(is_open_, false)) {
      ++skipped_;
      return;
    }
    sink_.append(std::array{tokenizer_.eod_token()});
    sink_.end_document();
  }

 private:
  const Tokenizer& tokenizer_;
  DocumentSink& sink_;
  bool is_open_ = false;
  int64_t skipped_ = 0;
};

std::string text_of_record(const std::string& line, const std::string& key, const std::string& where) {
  if (line[line.find_first_not_of(" \t")] == '[') {
    refuse("{}: this is a JSON array, but JSONL has one object a line; `jq -c '.[]'` converts it", where);
  }
  nlohmann::json record;
  try {
    record = nlohmann::json::parse(line);
  } catch (const nlohmann::json::parse_error& error) {
    refuse("{}: not a JSON object in UTF-8 on one line; it goes wrong at byte {}", where, error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    refuse("{}: a number is too large for JSON", where);
  }
  if (!record.is_object()) refuse("{}: expected a JSON object, found a {}", where, record.type_name());
  const auto text = record.find(key);
  if (text == record.end()) {
    std::string keys;
    for (const auto& item : record.items()) keys += (keys.empty() ? "" : ", ") + item.key();
    refuse("{}: the record has no field '{}', only: {}; name the right one as the text key", where, key, keys);
  }
  if (!text->is_string()) refuse("{}: the field '{}' is {}, not a string", where, key, text->type_name());
  return text->get<std::string>();
}

void read_jsonl(const std::filesystem::path& path, const std::string& key, DocumentBuilder& document) {
  std::string line;
  int64_t number = 1;
  const auto where = [&] { return fmt::format("{}:{}", path.string(), number); };
  const auto extend_line = [&](std::string_view piece) {
    line += piece;
    if (std::ssize(line) > kLongestRecord)
      refuse("{}: a record is limited to {}", where(), format_bytes(kLongestRecord));
  };
  const auto end_line = [&] {
    if (line.find_first_not_of(" \t\r") != std::string::npos) {
      document.append(text_of_record(line, key, where()));
      document.end();
    }
    line.clear();
    ++number;
  };
  split_file(path, "\n", extend_line, end_line);
  end_line();
}

}  // namespace

bool is_jsonl(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

std::string unescape_separator(std::string_view typed) {
  constexpr std::string_view kLetters = "nrt\\";
  constexpr std::string_view kMeanings = "\n\r\t\\";
  std::string text;
  LineEnds line_ends;
  for (size_t i = 0; i < typed.size(); ++i) {
    const size_t escape = typed[i] == '\\' && i + 1 < typed.size() ? kLetters.find(typed[i + 1]) : std::string::npos;
    line_ends.append(text, escape == std::string::npos ? typed.substr(i, 1) : kMeanings.substr(escape, 1));
    if (escape != std::string::npos) ++i;
  }
  return text;
}

int64_t tokenize_file(const std::filesystem::path& path, const DocumentFormat& format, const Tokenizer& tokenizer,
                      DocumentSink& sink) {
  DocumentBuilder document(tokenizer, sink);
  if (is_jsonl(path)) {
    read_jsonl(path, format.text_key, document);
  } else {
    split_file(
        path, format.separator, [&](std::string_view piece) { document.append(piece); }, [&] { document.end(); });
    if (document.is_open() || format.separator.empty()) document.end();
  }
  return document.skipped();
}

}  // namespace lockstep
