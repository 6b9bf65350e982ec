#include "core/io/text_reader.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/error.h"
#include "core/memory.h"
#include "core/system/file.h"

namespace lockstep {
namespace {

constexpr int64_t kLongestMark = 3;

}  // namespace

void LineEnds::append(std::string& text, std::string_view piece) {
  while (!piece.empty()) {
    if (after_return_ && piece[0] == '\n') piece.remove_prefix(1);
    const size_t end = piece.find('\r');
    after_return_ = end != std::string_view::npos;
    text.append(piece.substr(0, end)).append(after_return_ ? "\n" : "");
    piece.remove_prefix(after_return_ ? end + 1 : piece.size());
  }
}

TextReader::TextReader(const std::filesystem::path& path, int64_t block_bytes)
    : path_(path), file_(path), block_bytes_(block_bytes), pending_(file_.read(kLongestMark)) {
  detect_encoding();
}

void TextReader::detect_encoding() {
  if (pending_.starts_with("\xEF\xBB\xBF")) {
    pending_.erase(0, 3);
  } else if (pending_.starts_with("\xFF\xFE") || pending_.starts_with("\xFE\xFF")) {
    iconv_t converter = iconv_open("UTF-8", pending_[0] == '\xFF' ? "UTF-16LE" : "UTF-16BE");
    if (reinterpret_cast<intptr_t>(converter) == -1) fail("cannot convert UTF-16: {}", last_system_error());
    from_utf16_.reset(converter, iconv_close);
    pending_.erase(0, 2);
  }
}

std::string TextReader::decode_pending() {
  if (!from_utf16_) return std::exchange(pending_, {});

  std::string text(pending_.size() / 2 * 3, '\0');  // two bytes of UTF-16 are at most three of UTF-8
  char* in = pending_.data();
  char* out = text.data();
  size_t in_left = pending_.size();
  size_t out_left = text.size();
  // A character that the block cuts in two is left for the next call.
  if (iconv(from_utf16_.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1) && errno == EILSEQ)
    refuse("{} is not valid UTF-16: half of a surrogate pair stands alone", path_.string());
  pending_.erase(0, pending_.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

std::string TextReader::next() {
  std::string text;
  for (bool more = true; more && text.empty();) {
    const std::string block = file_.read(block_bytes_);
    more = !block.empty();
    pending_ += block;
    line_ends_.append(text, decode_pending());
    const size_t zero = text.find('\0');
    line_ += std::ranges::count(std::string_view(text).substr(0, zero), '\n');
    if (zero != std::string::npos && line_ == 1 &&
        (text.starts_with("PAR1") || text.starts_with("ARROW1") || text.starts_with("\xFF\xFF\xFF\xFF")))
      refuse("{} is Parquet or Arrow, which is read neither from a pipe, nor compressed as a whole, nor as text",
             path_.string());
    if (zero != std::string::npos) {
      refuse("{}:{}: a zero byte, so this is not UTF-8 text; UTF-16 needs its byte-order mark", path_.string(), line_);
    }
    if (!more && !pending_.empty()) refuse("{} is cut off in the middle of a UTF-16 character", path_.string());
  }
  return text;
}

std::string read_text_file(const std::filesystem::path& path, int64_t max_bytes) {
  TextReader reader(path);
  std::string text;
  for (std::string piece = reader.next(); !piece.empty(); piece = reader.next()) {
    text += piece;
    if (std::ssize(text) > max_bytes) refuse("{} is over the limit of {}", path.string(), format_bytes(max_bytes));
  }
  return text;
}

}  // namespace lockstep
