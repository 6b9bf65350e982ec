#include "data/ingest/chunks.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/io/text_reader.h"
#include "core/io/utf8.h"
#include "core/memory.h"
#include "core/system/file.h"
#include "core/system/module.h"
#include "data/ingest/json_array.h"
#include "data/ingest/table_reader.h"

namespace lockstep {
namespace {

constexpr int64_t kBlock = kMiB / 8;
constexpr int64_t kLongestRecord = kGiB;
constexpr int64_t kLongestUncutText = 64 * kMiB;

/// Refuses a stream that is not UTF-8, naming the line.
class Utf8Check {
 public:
  explicit Utf8Check(std::string_view path) : path_(path) {}

  void add(std::string_view block, int64_t first_line) {
    unchecked_ += block;
    const size_t valid = utf8::valid_length(unchecked_);
    line_ = first_line + std::count(unchecked_.begin(), unchecked_.begin() + static_cast<int64_t>(valid), '\n');
    unchecked_.erase(0, valid);
    if (unchecked_.size() > 3 || unchecked_.find('\n') != std::string_view::npos)
      finish();  // else the next block may complete it
  }

  void finish() const {
    if (unchecked_.empty()) return;
    refuse("{}:{}: this is not UTF-8, which the tokenizer needs; `iconv -t UTF-8` converts other encodings", path_,
           line_);
  }

 private:
  std::string_view path_;
  std::string unchecked_;
  int64_t line_ = 1;
};

constexpr std::string_view kReadAsText =
    ". The file is taken for JSON by its first bytes; `lockstep prepare --format text` reads it as text";

bool holds_json(const std::filesystem::path& path, const DocumentFormat& format,
                FunctionRef<std::string()> first_block) {
  if (format.file_format != FileFormat::detect) return format.file_format != FileFormat::text;
  return format_by_name(path) == FileFormat::jsonl ||
         (format.reading != kFirstReading && (path.stem().extension() == ".jsonl" || begins_like_json(first_block())));
}

/// Parquet or Arrow, if the file is to be read as one; else `detect`. It takes nothing from a pipe.
FileFormat table_format_of(const std::filesystem::path& path, const DocumentFormat& format) {
  if (format.file_format != FileFormat::detect)
    return is_table(format.file_format) ? format.file_format : FileFormat::detect;
  std::error_code ignored;
  const FileFormat by_start = std::filesystem::is_regular_file(path, ignored)
                                  ? table_format_by_start(InputFile(path).read(8))
                                  : FileFormat::detect;
  return by_start == FileFormat::detect && is_table(format_by_name(path)) ? format_by_name(path) : by_start;
}

std::unique_ptr<TableReader> open_table(const Source& source) {
  const std::string_view title = title_of(source.format);
  InputFile file(source.path);
  if (!std::filesystem::is_regular_file(source.path))
    refuse("{} is a pipe, and {} is read only from a file; save it first", source.path, title);
  const std::string start = file.read(32);
  if (start.starts_with("version https://git-lfs"))
    refuse("{} is only Git LFS's pointer to a {} file; `git lfs pull` fetches that", source.path, title);
  const ArrowModule* arrow = nullptr;
  try {
    arrow = &load_module<ArrowModule>();
  } catch (const std::runtime_error& error) {
    refuse("{} is {}, which takes Apache Arrow's library: {}. Run tools/get-arrow, and build again", source.path, title,
           error.what());
  }
  try {
    return (source.format == FileFormat::parquet ? arrow->open_parquet : arrow->open_arrow)(source.path);
  } catch (const std::exception& error) {
    refuse("{} is not a whole, uncompressed {} file: {}\nIf its download was cut off, fetch it again", source.path,
           title, error.what());
  }
}

}  // namespace

std::string Source::place_of(int64_t record) const {
  if (record == 0) return path;
  if (format == FileFormat::jsonl) return fmt::format("{}:{}", path, record);
  return fmt::format("{}, {} {} {}", path, title_of(format), is_table(format) ? "row" : "item", record);
}

bool holds_records(const std::filesystem::path& path, const DocumentFormat& format) {
  return is_table(table_format_of(path, format)) ||
         holds_json(path, format, [&] { return TextReader(path, kBlock).next(); });
}

ChunkReader::ChunkReader(const DocumentFormat& format, const Tokenizer& tokenizer, std::function<void(Chunk)> deliver,
                         std::function<void(const ReadProgress&)> report)
    : format_(format),
      separator_(format),
      needs_utf8_(!tokenizer.takes_any_bytes()),
      encoder_(tokenizer.make_encoder()),
      deliver_(std::move(deliver)),
      report_(std::move(report)) {
  if (needs_utf8_ && utf8::valid_length(format.separator) < format.separator.size())
    refuse("the separator is not UTF-8");
}

bool ChunkReader::read(const std::filesystem::path& path) {
  path_ = path;
  if (const FileFormat table = table_format_of(path, format_); is_table(table)) {
    read_table(table);
    return true;
  }
  reader_ = std::make_unique<TextReader>(path_, kBlock);
  first_block_ = reader_->next();
  const bool has_records = holds_json(path, format_, [this] { return first_block_; });
  if (!has_records && format_.file_format == FileFormat::detect && format_.reading == kCurrentReading &&
      is_named_as_csv(path)) {
    refuse(
        "{} is a table in CSV, whose rows are not read as records. Save it as Parquet or JSONL; "
        "or `lockstep prepare --format text` reads it as text",
        path_);
  }
  const bool is_guessed = format_.file_format == FileFormat::detect && format_by_name(path) != FileFormat::jsonl;
  has_records ? read_json(is_guessed ? kReadAsText : "") : read_text();
  return has_records;
}

void ChunkReader::for_each_block(FunctionRef<void(std::string_view, int64_t)> visit) {
  TextReader& reader = *reader_;
  const int64_t earlier_files = progress_.file_bytes;
  int64_t line = 1;
  for (std::string block = std::exchange(first_block_, {}); !block.empty(); block = reader.next()) {
    visit(block, std::exchange(line, reader.line()));
    progress_.file_bytes = earlier_files + reader.position();
    progress_.text_bytes += std::ssize(block);
    report_(progress_);
  }
}

void ChunkReader::read_json(std::string_view advice) {
  Chunk chunk{.source = {path_, FileFormat::jsonl}, .advice = advice};
  bool has_begun = false;
  std::optional<JsonArraySplitter> array;
  std::string items;
  const auto in_the_array = [&](FunctionRef<void()> work) {
    try {
      work();
    } catch (const InputError& error) {
      refuse("{}: {}{}", path_, error.what(), advice);
    }
  };
  for_each_block([&](std::string_view block, int64_t /*first_line*/) {
    const size_t first = block.find_first_not_of(" \t\n");
    if (first != std::string_view::npos && !std::exchange(has_begun, true) && block[first] == '[') {
      array.emplace();
      chunk = {.source = {path_, FileFormat::json}, .advice = advice};
    }
    if (array) {
      items.clear();
      in_the_array([&] { array->add(block, items); });
      block = items;
    }
    if (std::ssize(chunk.lines) + std::ssize(block.substr(0, block.find('\n'))) > kLongestRecord)
      refuse("{}: a record is limited to {}", chunk.source.place_of(chunk.first_line), format_bytes(kLongestRecord));
    const size_t whole = block.rfind('\n') + 1;
    if (whole > 0) {
      chunk.lines += block.substr(0, whole);
      Chunk next{
          .source = chunk.source, .first_line = chunk.first_line + std::ranges::count(block, '\n'), .advice = advice};
      deliver_(std::exchange(chunk, std::move(next)));
    }
    chunk.lines += block.substr(whole);
  });
  if (array) in_the_array([&] { array->finish(); });
  if (!chunk.lines.empty()) deliver_(std::move(chunk));
}

void ChunkReader::read_table(FileFormat format) {
  const Source source{path_, format};
  const std::unique_ptr<TableReader> table = open_table(source);
  const int64_t earlier_files = progress_.file_bytes;
  const auto size = static_cast<double>(std::filesystem::file_size(path_));
  for (int64_t row = 1, rows = 0;; row += rows) {
    Chunk chunk{.source = source, .first_line = row};
    try {
      rows = table->read(chunk.lines);
    } catch (const std::exception& error) {
      refuse("{}: the file is damaged here or soon after: {}\nFetch it again, or write it anew", source.place_of(row),
             error.what());
    }
    if (rows == 0) return;
    progress_.file_bytes = earlier_files + static_cast<int64_t>(table->progress() * size);
    progress_.text_bytes += std::ssize(chunk.lines);
    deliver_(std::move(chunk));
    report_(progress_);
  }
}

void ChunkReader::read_text() {
  Utf8Check check(path_);
  std::string window;
  for_each_block([&](std::string_view block, int64_t first_line) {
    if (needs_utf8_) check.add(block, first_line);
    window += block;
    std::string_view rest = window;
    while (const std::optional<Range> match = separator_.find(rest)) {
      open_text_ += rest.substr(0, match->begin);
      add_piece(open_text_.size(), true);
      rest.remove_prefix(match->end);
    }
    const size_t kept = std::min(rest.size(), separator_.longest_match());  // the tail may start a separator
    extend_document(rest.substr(0, rest.size() - kept));
    window.erase(0, window.size() - kept);
  });
  check.finish();
  open_text_.append(window, 0, separator_.length_before_last(window));
  if (!open_text_.empty() || open_place_ == TextPlace::middle || separator_.empty()) add_piece(open_text_.size(), true);
  flush();
}

void ChunkReader::extend_document(std::string_view text) {
  open_text_ += text;
  const int64_t size = std::ssize(open_text_);
  if (size < std::clamp(2 * size_when_uncut_, kBlock, kLongestUncutText)) return;
  size_when_uncut_ = size;
  if (const size_t cut = with_context(path_, [this] { return encoder_->find_cut(open_text_); }); cut > 0) {
    add_piece(cut, false);
  } else if (size >= kLongestUncutText) {
    refuse("{} goes on for {} without the end of a word, which is the limit", path_, format_bytes(kLongestUncutText));
  }
}

void ChunkReader::add_piece(size_t length, bool ends_document) {
  std::string text = open_text_.substr(0, length);
  open_text_.erase(0, length);
  size_when_uncut_ = 0;
  if (open_place_ == TextPlace::start) text.erase(0, separator_.blank_beginning(text, ends_document));
  if (text.empty() && !ends_document) return;  // only dropped blank lines so far
  pieces_.push_back({std::move(text), open_place_, ends_document});
  open_place_ = ends_document ? TextPlace::start : TextPlace::middle;
  bytes_in_pieces_ += static_cast<int64_t>(length + sizeof(TextPiece));
  if (bytes_in_pieces_ >= kBlock / 2) flush();
}

void ChunkReader::flush() {
  bytes_in_pieces_ = 0;
  if (!pieces_.empty()) deliver_({{path_}, std::exchange(pieces_, {})});
}

}  // namespace lockstep
