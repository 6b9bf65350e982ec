// A "reading" is a version of the rules that turn a file of text or records into tokens. A run can only resume on the
// tokens that it began with, so it keeps its version even if the rules have been corrected since.
#pragma once

#include "data/dataset/corpus.h"
#include "data/history.h"
#include "monitoring/log.h"

namespace lockstep {

struct CorpusAsRead {
  std::shared_ptr<const Corpus> corpus;
  int reading = kCurrentReading;
};

/// `open_corpus` for files of text or records. If `history` shows that the run uses their tokens under an earlier
/// reading, and the current reading gives other tokens, the earlier is kept, with a warning.
CorpusAsRead open_as_the_run_did(const std::string& path, const DocumentFormat& format,
                                 const std::shared_ptr<const Tokenizer>& tokenizer, const DataHistory& history,
                                 Log& log);

}  // namespace lockstep
