#include "data/dataset/indexed_writer.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "core/error.h"
#include "data/dataset/tokenizer_record.h"

namespace lockstep {

using namespace indexed_format;

IndexedWriter::IndexedWriter(std::string prefix, int64_t vocab_size)
    : prefix_(std::move(prefix)),
      vocab_size_(vocab_size),
      id_type_(id_type_for(vocab_size)),
      ids_(tokens_path(prefix_)),
      lengths_(index_path(prefix_)),
      boundaries_(index_path(prefix_)) {
  boundaries_.push_back(0);
}

void IndexedWriter::append(std::span<const int32_t> ids) {
  require(std::ranges::all_of(ids, [this](int32_t id) { return id >= 0 && id < vocab_size_; }),
          "an id is outside the vocabulary of {}", vocab_size_);
  if (open_length_ + std::ssize(ids) > std::numeric_limits<int32_t>::max()) end_sequence();
  if (id_type_ == IdType::uint16) {
    const std::vector<uint16_t> narrow(ids.begin(), ids.end());
    ids_.write(std::as_bytes(std::span(narrow)));
  } else {
    ids_.write(std::as_bytes(ids));
  }
  open_length_ += std::ssize(ids);
  tokens_ += std::ssize(ids);
}

void IndexedWriter::end_sequence() { lengths_.push_back(static_cast<int32_t>(std::exchange(open_length_, 0))); }

void IndexedWriter::end_document() {
  if (open_length_ > 0) end_sequence();
  boundaries_.push_back(lengths_.size());
}

void IndexedWriter::commit(const Tokenizer* tokenizer, DocumentKind kind) {
  AtomicFile index(index_path(prefix_));
  write_index(index);
  index.finish();
  ids_.finish();
  std::map<std::string, AtomicFile> records;
  if (tokenizer != nullptr) {
    for (const auto& [path, text] : tokenizer_record_files(prefix_, *tokenizer, kind)) {
      AtomicFile& record = records.try_emplace(path, path).first->second;
      record.write(text);
      record.finish();
    }
  }
  // The old `.bin` is removed first and the new one appears last, so that no reader pairs tokens with another dataset's
  // index. The tokenizer record appears before the other files, so that if this writer is killed, the next one knows
  // that `prepare` wrote them.
  std::filesystem::remove(tokens_path(prefix_));
  for (const std::string& path : {tokenizer_path(prefix_), tokenizer_files_path(prefix_)}) {
    if (records.contains(path)) {
      records.at(path).commit();
    } else {
      std::filesystem::remove(path);
    }
  }
  index.commit();
  ids_.commit();
}

void IndexedWriter::write_index(AtomicFile& file) {
  const Header header = header_for(id_type_, lengths_.size(), documents());
  file.write(std::as_bytes(std::span(&header, 1)));
  lengths_.for_each_block([&](std::span<const int32_t> lengths) { file.write(std::as_bytes(lengths)); });
  int64_t offset = 0;
  lengths_.for_each_block([&](std::span<const int32_t> lengths) {
    for (const int64_t length : lengths) {
      file.write(std::as_bytes(std::span(&offset, 1)));
      offset += length * (id_type_ == IdType::uint16 ? 2 : 4);
    }
  });
  boundaries_.for_each_block([&](std::span<const int64_t> boundaries) { file.write(std::as_bytes(boundaries)); });
}

}  // namespace lockstep
