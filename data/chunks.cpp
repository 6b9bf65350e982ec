#include "data/chunks.h"

#include <algorithm>
#include <utility>

#include "core/memory.h"
#include "core/text_reader.h"
#include "data/input_files.h"
#include "data/json.h"
#include "data/refusal.h"

namespace lockstep {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr int64_t kBlock = kMiB / 8;
constexpr int64_t kLongestRecord = kGiB;
constexpr int64_t kLongestUncutText = 64 * kMiB;

/// Refuses a stream that is not UTF-8, naming the line.
class Utf8Check {
 public:
  explicit Utf8Check(std::string_view path) : path_(path) {}

  void add(std::string_view block, int64_t first_line) {
    unchecked_ += block;
    const size_t valid = valid_utf8_length(unchecked_);
    line_ = first_line + std::count(unchecked_.begin(), unchecked_.begin() + static_cast<int64_t>(valid), '\n');
    unchecked_.erase(0, valid);
    if (unchecked_.size() > 3 || unchecked_.find('\n') != kNone) finish();  // else the next block may complete it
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

}  // namespace

ChunkReader::ChunkReader(const DocumentFormat& format, const Tokenizer& tokenizer, std::function<void(Chunk)> deliver,
                         std::function<void(const ReadProgress&)> report)
    : separator_(format.separator),
      needs_utf8_(!tokenizer.takes_any_bytes()),
      encoder_(tokenizer.make_encoder()),
      deliver_(std::move(deliver)),
      report_(std::move(report)) {
  if (needs_utf8_ && valid_utf8_length(separator_) < separator_.size()) refuse("the separator is not UTF-8");
}

void ChunkReader::read(const std::filesystem::path& path) {
  path_ = path;
  is_jsonl(path) ? read_jsonl() : read_text();
}

void ChunkReader::for_each_block(FunctionRef<void(std::string_view, int64_t)> visit) {
  TextReader reader(path_, kBlock);
  const int64_t earlier_files = progress_.file_bytes;
  int64_t line = reader.line();
  for (std::string block = reader.next(); !block.empty(); block = reader.next()) {
    visit(block, std::exchange(line, reader.line()));
    progress_.file_bytes = earlier_files + reader.position();
    progress_.text_bytes += std::ssize(block);
    report_(progress_);
  }
}

void ChunkReader::read_jsonl() {
  Chunk chunk{path_};
  bool has_begun = false;
  for_each_block([&](std::string_view block, int64_t first_line) {
    // Even if bad records are skipped: some of an array's lines might pass for records.
    if (const size_t first = block.find_first_not_of(" \t\n"); first != kNone && !std::exchange(has_begun, true)) {
      if (block[first] == '[') {
        refuse("{}: this is a JSON array, but JSONL has one object a line; `jq -c '.[]'` converts it", path_);
      }
    }
    if (std::ssize(chunk.lines) + std::ssize(block.substr(0, block.find('\n'))) > kLongestRecord) {
      refuse("{}:{}: a record is limited to {}", path_, first_line, format_bytes(kLongestRecord));
    }
    const size_t whole = block.rfind('\n') + 1;
    if (whole > 0) {
      chunk.lines += block.substr(0, whole);
      deliver_(std::exchange(chunk, {.path = path_, .first_line = first_line + std::ranges::count(block, '\n')}));
    }
    chunk.lines += block.substr(whole);
  });
  if (!chunk.lines.empty()) deliver_(std::move(chunk));
}

void ChunkReader::read_text() {
  Utf8Check check(path_);
  std::string window;
  for_each_block([&](std::string_view block, int64_t first_line) {
    if (needs_utf8_) check.add(block, first_line);
    window += block;
    std::string_view rest = window;
    for (size_t at = 0; !separator_.empty() && (at = rest.find(separator_)) != kNone;) {
      open_text_ += rest.substr(0, at);
      add_piece(open_text_.size(), true);
      rest.remove_prefix(at + separator_.size());
    }
    const size_t kept = std::min(rest.size(), separator_.size());  // it may be the start of a separator
    extend_document(rest.substr(0, rest.size() - kept));
    window.erase(0, window.size() - kept);
  });
  check.finish();
  open_text_ += window;
  if (!open_text_.empty() || open_place_ == TextPlace::middle || separator_.empty()) add_piece(open_text_.size(), true);
  flush();
}

void ChunkReader::extend_document(std::string_view text) {
  open_text_ += text;
  const int64_t size = std::ssize(open_text_);
  if (size < std::clamp(2 * size_when_uncut_, kBlock, kLongestUncutText)) return;
  size_when_uncut_ = size;
  if (const size_t cut = in_place(path_, [this] { return encoder_->find_cut(open_text_); }); cut > 0) {
    add_piece(cut, false);
  } else if (size >= kLongestUncutText) {
    refuse("{} goes on for {} without the end of a word, which is the limit", path_, format_bytes(kLongestUncutText));
  }
}

void ChunkReader::add_piece(size_t length, bool ends_document) {
  pieces_.push_back({open_text_.substr(0, length), open_place_, ends_document});
  open_text_.erase(0, length);
  open_place_ = ends_document ? TextPlace::start : TextPlace::middle;
  size_when_uncut_ = 0;
  bytes_in_pieces_ += static_cast<int64_t>(length + sizeof(TextPiece));
  if (bytes_in_pieces_ >= kBlock / 2) flush();
}

void ChunkReader::flush() {
  bytes_in_pieces_ = 0;
  if (!pieces_.empty()) deliver_({path_, std::exchange(pieces_, {})});
}

}  // namespace lockstep
