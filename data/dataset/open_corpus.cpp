#include "data/dataset/open_corpus.h"

#include <algorithm>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/memory.h"
#include "core/system/file.h"
#include "data/dataset/indexed_corpus.h"
#include "data/dataset/indexed_format.h"
#include "data/ingest/input_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestTextFile = kGiB;
constexpr int kMostThreads = 8;  ///< capped, because every rank on the host tokenizes at the same time

/// Files of text or records, tokenized into memory. `Id` is an integer type wide enough for the tokenizer's vocabulary.
template <class Id>
class TextCorpus : public Corpus, private DocumentSink {
 public:
  TextCorpus(const std::string& path, const DocumentFormat& format, std::shared_ptr<const Tokenizer> for_text)
      : Corpus(path, std::move(for_text)) {
    const auto check_size = [&](int64_t bytes) {
      if (bytes <= kLargestTextFile) return;
      refuse(
          "{} has over {} of text, which is the limit, because every rank would hold it in memory.\n"
          "Run `lockstep prepare` on it first",
          path, format_bytes(kLargestTextFile));
    };
    const InputFiles inputs = list_input_files(std::array{path});
    int64_t bytes = 0;
    for (const fs::path& file : inputs.files) {
      if (file.extension() == ".bin" || file.extension() == ".idx")
        refuse("{} matches {}; list prepared datasets one by one, as a blend", path, file.string());
      bytes += InputFile(plain_file(file)).size();
    }
    check_size(bytes);
    ids_.reserve(tokenizer()->takes_any_bytes() ? bytes + 1 : bytes / 3);
    counts_ = tokenize_files(inputs.files, format, *tokenizer(), std::min(tokenizing_threads(), kMostThreads), *this,
                             [&](const ReadProgress& progress) { check_size(progress.text_bytes); });
    counts_.passed_over = inputs.passed_over;
    counts_.held_out = inputs.held_out;
  }

  int64_t documents() const override { return std::ssize(starts_) - 1; }
  int64_t start_of(int64_t document) const override { return starts_.at(document); }
  int64_t empty_documents() const override { return counts_.empty_documents; }
  DocumentCounts counts() const override { return counts_; }
  DocumentKind kind() const override { return counts_.kind; }

  std::string checksum(FunctionRef<void()> /*keep_alive*/) const override {
    Checksum of_tokens;
    of_tokens.add(std::as_bytes(std::span(ids_)));
    return indexed_format::dataset_checksum(of_tokens.text(), checksum_of_index());
  }

  void read(int64_t first, std::span<int64_t> ids) const override {
    std::copy_n(ids_.begin() + first, ids.size(), ids.begin());
  }
  void read_response_flags(int64_t first, std::span<std::uint8_t> flags) const override {
    const int64_t end = first + std::ssize(flags);
    require(has_responses() && first >= 0 && end <= std::ssize(flags_), "{} has no response flag for token {}", name(),
            end - 1);
    std::copy_n(flags_.begin() + first, flags.size(), flags.begin());
  }

 private:
  /// The checksum of the `.idx` file that IndexedWriter would write for these documents.
  std::string checksum_of_index() const {
    Checksum index;
    const auto add = [&](const auto& value) { index.add(std::as_bytes(std::span(&value, 1))); };
    const std::vector<int64_t>& starts = has_responses() ? sequence_starts_ : starts_;
    const int64_t sequences = std::ssize(starts) - 1;
    add(indexed_format::header_for(indexed_format::id_type_for(tokenizer()->vocab_size()), sequences, documents()));
    for (int64_t i = 0; i < sequences; ++i) add(static_cast<int32_t>(starts[i + 1] - starts[i]));
    for (int64_t i = 0; i < sequences; ++i) add(starts[i] * int64_t{sizeof(Id)});
    // A document's last sequence is never empty, so the first sequence that starts at a document's position belongs to
    // that document.
    for (const int64_t start : starts_) add(int64_t{std::ranges::lower_bound(starts, start) - starts.begin()});
    return index.text();
  }

  void append(std::span<const int32_t> ids) override { ids_.insert(ids_.end(), ids.begin(), ids.end()); }
  void end_sequence() override {
    sequence_starts_.push_back(std::ssize(ids_));
    flags_.resize(ids_.size(), is_in_response_);
    is_in_response_ = !is_in_response_;
  }
  void end_document() override {
    starts_.push_back(std::ssize(ids_));
    is_in_response_ = false;
  }

  std::vector<Id> ids_;
  std::vector<bool> flags_;
  std::vector<int64_t> starts_{0};
  std::vector<int64_t> sequence_starts_{0};  ///< not filled for plain text
  bool is_in_response_ = false;
  DocumentCounts counts_;
};

/// Whether the path exists. Also false if it cannot be examined; opening it will report why.
bool is_there(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::string prefix_of(const std::string& path) {
  const bool names_a_file = path.ends_with(".bin") || path.ends_with(".idx");
  return names_a_file && !is_there(indexed_format::index_path(path)) ? path.substr(0, path.size() - 4) : path;
}

}  // namespace

bool is_prepared(const std::string& path) {
  const std::string prefix = prefix_of(path);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (prefix == path && fs::is_regular_file(status)) return false;
  if (is_there(indexed_format::index_path(prefix))) return true;
  if (is_there(indexed_format::tokens_path(prefix))) {
    refuse("{} is there, but its index {} is not", indexed_format::tokens_path(prefix),
           indexed_format::index_path(prefix));
  }
  if (fs::is_directory(status) || is_pattern(path)) return false;
  if (fs::exists(status)) refuse("{} is not a plain file: name a file or a folder, or `lockstep prepare` it", path);
  if (error != std::errc::no_such_file_or_directory) refuse("cannot read {}: {}", path, error.message());
  refuse("there is no file {} and no dataset {}{}; `lockstep prepare` makes one", path,
         indexed_format::index_path(prefix), fs::path(path).is_relative() ? " in " + fs::current_path().string() : "");
}

std::unique_ptr<Corpus> open_corpus(const std::string& path, const DocumentFormat& format,
                                    std::shared_ptr<const Tokenizer> for_text) {
  if (is_prepared(path)) return open_indexed_corpus(prefix_of(path));
  if (!for_text) for_text = make_tokenizer("bytes");
  if (indexed_format::id_type_for(for_text->vocab_size()) == indexed_format::IdType::uint16)
    return std::make_unique<TextCorpus<uint16_t>>(path, format, std::move(for_text));
  return std::make_unique<TextCorpus<int32_t>>(path, format, std::move(for_text));
}

}  // namespace lockstep
