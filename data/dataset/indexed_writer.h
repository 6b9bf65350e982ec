#pragma once

#include <string>

#include "core/system/file.h"
#include "data/dataset/indexed_format.h"
#include "data/ingest/documents.h"
#include "data/ingest/spill_file.h"

namespace lockstep {

/// Writes a dataset in Megatron-LM's format. Until `commit`, no file appears under its final name, and an older dataset
/// stays intact. Memory use does not grow with the dataset.
class IndexedWriter : public DocumentSink {
 public:
  /// `vocab_size` decides whether ids are stored as uint16 or int32.
  IndexedWriter(std::string prefix, int64_t vocab_size);

  void append(std::span<const int32_t> ids) override;
  /// A document is one sequence unless this is called, or it outgrows a sequence's 32-bit length.
  void end_sequence() override;
  void end_document() override;

  /// Puts the files in place. If `tokenizer` is not null, also writes the tokenizer record, which includes
  /// the `kind` of the documents.
  void commit(const Tokenizer* tokenizer, DocumentKind kind = DocumentKind::text);
  /// The only temporary file that the process would leave behind if it ended without running destructors.
  const std::filesystem::path& unfinished_path() const { return ids_.temporary_path(); }

  int64_t tokens() const { return tokens_; }
  int64_t documents() const { return boundaries_.size() - 1; }

 private:
  void write_index(AtomicFile& file);

  std::string prefix_;
  int64_t vocab_size_;
  indexed_format::IdType id_type_;
  AtomicFile ids_;
  SpillFile<int32_t> lengths_;
  SpillFile<int64_t> boundaries_;
  int64_t open_length_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace lockstep
