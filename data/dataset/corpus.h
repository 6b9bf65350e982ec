// The interface to a tokenized dataset, whatever its file format, and the checks that work on any dataset.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/function_ref.h"
#include "data/ingest/documents.h"

namespace lockstep {

/// The most entries of an index that are checked at the start of a run, so that start-up time does not grow with the
/// corpus.
inline constexpr int64_t kEntriesReadAtOnce = int64_t{1} << 20;

/// A tokenized dataset: its documents, concatenated into one range of token positions. Documents are numbered from 0,
/// and may be empty.
class Corpus {
 public:
  virtual ~Corpus() = default;

  /// The dataset's path, as the user wrote it.
  const std::string& name() const { return name_; }
  /// The tokenizer that made the tokens; null if that is not known.
  const std::shared_ptr<const Tokenizer>& tokenizer() const { return tokenizer_; }

  virtual int64_t documents() const = 0;
  /// The position of a document's first token; for `documents()`, the number of tokens.
  virtual int64_t start_of(int64_t document) const = 0;
  /// Overwrites `ids` with the token ids from position `first` on.
  virtual void read(int64_t first, std::span<int64_t> ids) const = 0;
  /// Counts the empty documents, whether stored or dropped during tokenization. It may read and check the whole index.
  virtual int64_t empty_documents() const = 0;
  /// Statistics from tokenizing a text or JSONL file; all zero for a prepared dataset.
  virtual DocumentCounts counts() const { return {}; }

  /// Returns `make()`, whose result must depend only on `key` and the documents' lengths. A large dataset caches the
  /// result on disk.
  virtual std::vector<int64_t> remembered(const std::string& /*key*/, FunctionRef<std::vector<int64_t>()> make) const {
    return make();
  }

  /// A checksum of every byte of the dataset's `.bin` and `.idx`; for a text or JSONL file, of those that `prepare`
  /// would write. Checkpoints store it, so its definition must never change. `keep_alive` is called often while files
  /// are read.
  virtual std::string checksum(FunctionRef<void()> keep_alive) const = 0;
  /// Refuses if the files may have been modified since they were opened; what was read from them must then not be used.
  virtual void require_unwritten() const {}
  /// Rereads the files that may have been modified, and refuses if their contents differ. Returns whether any file had
  /// to be reread. `checksum` must have been called first.
  virtual bool confirm_contents(FunctionRef<void()> /*keep_alive*/) const { return false; }

  virtual DocumentKind kind() const { return DocumentKind::text; }
  /// Whether the documents are instruction examples (SFT) or preference pairs, whose loss covers only the responses.
  bool has_responses() const { return kind() != DocumentKind::text; }
  /// Overwrites `flags` for the tokens from position `first` on: 1 for a token of a response, its closing token
  /// included, and 0 otherwise. The corpus must have responses.
  virtual void read_response_flags(int64_t first, std::span<std::uint8_t> flags) const;

  int64_t tokens() const { return start_of(documents()); }
  int64_t document_at(int64_t position) const;

  /// Like `read`, but refuses an id outside [0, vocab_size), naming its document.
  void read_checked(int64_t first, std::span<int32_t> ids, int64_t vocab_size) const;

 protected:
  Corpus(std::string name, std::shared_ptr<const Tokenizer> tokenizer)
      : name_(std::move(name)), tokenizer_(std::move(tokenizer)) {}

 private:
  std::string name_;
  std::shared_ptr<const Tokenizer> tokenizer_;
};

/// Refuses ids outside the vocabulary. Checks the whole range `tokens` if it is no longer than `budget`, and otherwise
/// `budget` tokens in evenly spaced blocks.
void check_vocabulary(const Corpus& corpus, Range tokens, int64_t vocab_size, int64_t budget);

/// A hash by which ranks and jobs notice that their copies of a dataset differ. It covers the counts, the tokens, the
/// response flags and the document boundaries: all of them up to 2²⁴ tokens, and evenly spaced blocks beyond that.
/// Checkpoints store it, so its definition must never change.
std::string fingerprint(const Corpus& corpus);
/// Whether the fingerprint leaves something out, so that only the checksum shows every change.
bool is_fingerprint_sampled(const Corpus& corpus);

}  // namespace lockstep
