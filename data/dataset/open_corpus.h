// Opens the dataset that a path in the config names: a prepared one, or files of text or records.
#pragma once

#include "data/dataset/corpus.h"
#include "data/ingest/documents.h"

namespace lockstep {

/// Whether `path` names a prepared dataset, and not files that are yet to be tokenized. Refuses a path that names
/// nothing usable.
bool is_prepared(const std::string& path);

/// Opens an indexed dataset, given its prefix or either of its files; or a file, a folder or a pattern with up to 1 GiB
/// of text. Those are tokenized in memory with `for_text`, or as bytes if that is null. Nothing is written, so the data
/// may be read-only.
std::unique_ptr<Corpus> open_corpus(const std::string& path, const DocumentFormat& format,
                                    std::shared_ptr<const Tokenizer> for_text = nullptr);

}  // namespace lockstep
