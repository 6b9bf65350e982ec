// The tokenizer record, which says how a dataset was tokenized: PREFIX.tokenizer.json, and a copy of the tokenizer's
// own files in PREFIX.tokenizer.files.
#pragma once

#include "data/ingest/documents.h"
#include "data/tokenizer/tokenizer.h"

namespace lockstep {

struct TokenizerRecord {
  std::shared_ptr<const Tokenizer> tokenizer;  ///< null if the dataset has no record
  DocumentKind kind = DocumentKind::text;
};

/// Reads only the small JSON record. The tokenizer's files are parsed when something needs more than its name,
/// fingerprint, vocabulary size and end-of-document token.
TokenizerRecord read_tokenizer_record(const std::string& prefix);

/// The record's files, as a map from path to contents. Nothing is written.
std::map<std::string, std::string> tokenizer_record_files(const std::string& prefix, const Tokenizer& tokenizer,
                                                          DocumentKind kind);

}  // namespace lockstep
