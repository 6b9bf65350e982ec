#include "data/dataset/indexed_corpus.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/error.h"
#include "core/text.h"
#include "data/dataset/indexed_format.h"
#include "data/dataset/tokenizer_record.h"
#include "data/dataset/watched_file.h"
#include "data/order_cache.h"

namespace lockstep {
namespace {

using namespace indexed_format;

constexpr int64_t kLargestTokenFile = int64_t{1} << 62;
constexpr int64_t kDocumentsWorthACache = int64_t{1} << 18;

template <class T>
T element(const std::byte* array, int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

struct IdCodec {
  int64_t width = 0;
  void (*read)(const std::byte* array, int64_t first, std::span<int64_t> ids) = nullptr;

  template <class T>
  static IdCodec of() {
    return {sizeof(T), [](const std::byte* array, int64_t first, std::span<int64_t> ids) {
              // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here
              for (int64_t& id : ids) id = element<T>(array, first++);
            }};
  }
};

IdCodec codec_of(IdType type, const std::string& path) {
  switch (type) {
    case IdType::uint8:
      return IdCodec::of<std::uint8_t>();
    case IdType::int8:
      return IdCodec::of<std::int8_t>();
    case IdType::int16:
      return IdCodec::of<std::int16_t>();
    case IdType::uint16:
      return IdCodec::of<uint16_t>();
    case IdType::int32:
      return IdCodec::of<int32_t>();
    case IdType::int64:
      return IdCodec::of<int64_t>();
  }
  refuse("{}: its type code {} is not an integer type, so it holds no token ids", path, static_cast<int>(type));
}

class IndexedCorpus : public Corpus {
 public:
  IndexedCorpus(const std::string& prefix, const TokenizerRecord& record)
      : Corpus(prefix, record.tokenizer),
        kind_(record.kind),
        index_(index_path(prefix), cache_folder()),
        ids_(tokens_path(prefix), cache_folder()) {
    read_header();
    check_entries(kEntriesReadAtOnce);
    tokens_ = start_of(documents_);
    check_end();
  }

  int64_t documents() const override { return documents_; }
  int64_t empty_documents() const override {
    check_entries(std::max(sequences_, documents_));
    int64_t empty = 0;
    for (int64_t document = 0; document < documents_; ++document)
      empty += start_of(document + 1) == start_of(document) ? 1 : 0;
    return empty;
  }

  std::vector<int64_t> remembered(const std::string& key, FunctionRef<std::vector<int64_t>()> make) const override {
    const auto make_from_this_index = [&] {
      std::vector<int64_t> values = make();
      index_.require_unwritten();
      return values;
    };
    if (documents_ < kDocumentsWorthACache) return make_from_this_index();
    return load_or_compute(cache_folder(), fmt::format("{} {}", key, index_.stamp().text()), make_from_this_index);
  }

  std::string checksum(FunctionRef<void()> keep_alive) const override {
    const std::string& of_tokens = ids_.checksum(keep_alive);
    return dataset_checksum(of_tokens, index_.checksum(keep_alive));
  }
  void require_unwritten() const override {
    index_.require_unwritten();
    ids_.require_unwritten();
  }
  bool confirm_contents(FunctionRef<void()> keep_alive) const override {
    const bool index_was_touched = index_.confirm_contents(keep_alive);
    return ids_.confirm_contents(keep_alive) || index_was_touched;
  }

  DocumentKind kind() const override { return kind_; }
  int64_t start_of(int64_t document) const override {
    index_.require_mapped();
    return start_of_sequence(first_sequence_of(document));
  }

  void read(int64_t first, std::span<int64_t> ids) const override {
    if (first < 0 || first > tokens_ - std::ssize(ids))
      refuse("{} is damaged: it points to token {} of {}", index_path(name()), first, tokens_);
    codec_.read(ids_.bytes().data(), first, ids);
  }

  void read_response_flags(int64_t first, std::span<std::uint8_t> flags) const override {
    const Range wanted{first, first + std::ssize(flags)};
    require(has_responses() && first >= 0 && wanted.end <= tokens(), "{} has no response flag for token {}", name(),
            wanted.end - 1);
    for (int64_t document = document_at(first); document < documents_ && start_of(document) < wanted.end; ++document) {
      const Range sequences{first_sequence_of(document), first_sequence_of(document + 1)};
      for (int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
        const Range part = wanted.overlap({start_of_sequence(sequence), start_of_sequence(sequence + 1)});
        if (part.size() > 0) std::fill_n(&flags[part.begin - first], part.size(), (sequence - sequences.begin) % 2);
      }
    }
  }

 private:
  std::string cache_folder() const { return name() + ".orders"; }

  // Each entry is checked against its neighbours whenever it is read, so that a large index need not be read whole.

  int64_t first_sequence_of(int64_t document) const {
    const auto first = element<int64_t>(boundaries_, document);
    const int64_t highest = document == 0 ? 0 : sequences_;
    if (first < 0 || first > highest || (document == documents_ && first != sequences_)) {
      refuse("{} is damaged: document {} starts at sequence {} of {}", index_path(name()), document, first, sequences_);
    }
    for (int64_t near = std::max<int64_t>(document - 1, 0); near < std::min(document + 1, documents_); ++near) {
      if (element<int64_t>(boundaries_, near) > element<int64_t>(boundaries_, near + 1))
        refuse("{} is damaged: document {} ends before it starts", index_path(name()), near);
    }
    return first;
  }

  int64_t start_of_sequence(int64_t sequence) const {
    const int64_t start = sequence == 0 ? 0 : end_in_bytes(sequence - 1);
    if (sequence < sequences_ && element<int64_t>(offsets_, sequence) != start) refuse_sequence(sequence);
    return start >> std::countr_zero(static_cast<uint64_t>(codec_.width));
  }

  int64_t end_in_bytes(int64_t sequence) const {
    const auto offset = element<int64_t>(offsets_, sequence);
    const auto length = element<int32_t>(lengths_, sequence);
    if (length < 0 || offset < 0) refuse_sequence(sequence);
    if (offset > kLargestTokenFile)
      refuse("{} describes over 2⁶² bytes of tokens, which is the limit", index_path(name()));
    return offset + length * codec_.width;
  }

  [[noreturn]] void refuse_sequence(int64_t sequence) const {
    refuse("{} is damaged: sequence {} does not follow the one before it", index_path(name()), sequence);
  }

  void read_header() {
    const std::string path = index_path(name());
    const std::span<const std::byte> bytes = index_.bytes();
    if (bytes.size() < sizeof(Header))
      refuse("{} is truncated: it has only {}", path, count_of(std::ssize(bytes), "byte"));
    const auto header = element<Header>(bytes.data(), 0);
    if (std::string_view(header.magic, sizeof(header.magic)) != kMagic) {
      refuse("{} is not an index in Megatron-LM's format: it does not start with MMIDIDX", path);
    }
    if (header.version != kVersion) refuse("{} has version {}; only 1 is known", path, uint64_t{header.version});
    codec_ = codec_of(header.id_type, path);

    const uint64_t sequences = header.sequences;
    const uint64_t boundaries = header.boundaries;
    const uint64_t expected = sizeof(Header) + 12 * sequences + 8 * boundaries;
    // Without or with multimodal modes.
    const bool fits = bytes.size() == expected || bytes.size() == expected + sequences;
    if (sequences > bytes.size() || boundaries > bytes.size() || boundaries == 0 || !fits) {
      refuse(
          "{} is truncated or damaged: its counts of sequences ({}) and document boundaries ({}) do not fit its {} "
          "bytes",
          path, sequences, boundaries, bytes.size());
    }
    sequences_ = static_cast<int64_t>(sequences);
    documents_ = static_cast<int64_t>(boundaries) - 1;
    lengths_ = bytes.data() + sizeof(Header);
    offsets_ = lengths_ + 4 * sequences_;
    boundaries_ = offsets_ + 8 * sequences_;
  }

  void check_entries(int64_t count) const {
    for (int64_t sequence = 0; sequence < std::min(count, sequences_); ++sequence) start_of_sequence(sequence);
    for (int64_t document = 0; document <= std::min(count, documents_); ++document) first_sequence_of(document);
  }

  void check_end() const {
    const int64_t end = tokens_ * codec_.width;
    const int64_t size = std::ssize(ids_.bytes());
    if (size != end) {
      refuse("{} {}: it has {} bytes, but {} describes {}", tokens_path(name()),
             size < end ? "is truncated" : "belongs to another index", size, index_path(name()), end);
    }
  }

  DocumentKind kind_;
  mutable WatchedFile index_;
  mutable WatchedFile ids_;
  IdCodec codec_;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  /// Checked against the `.bin` file's size on opening; later writes to the index do not change it.
  int64_t tokens_ = 0;
  const std::byte* lengths_ = nullptr;
  const std::byte* offsets_ = nullptr;
  const std::byte* boundaries_ = nullptr;
};

}  // namespace

std::unique_ptr<Corpus> open_indexed_corpus(const std::string& prefix) {
  return std::make_unique<IndexedCorpus>(prefix, read_tokenizer_record(prefix));
}

}  // namespace lockstep
