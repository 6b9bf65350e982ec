#pragma once

#include <algorithm>

#include "core/error.h"
#include "data/pair_sampler.h"

namespace lockstep::test {

/// Whatever opens must be readable to its end.
inline void read_all(const Corpus& corpus) {
  for (int64_t document = 0; document < corpus.documents(); ++document) {
    const Range tokens{corpus.start_of(document), corpus.start_of(document + 1)};
    require(tokens.size() == 0 || corpus.document_at(tokens.begin) == document, "the documents are out of order");
    std::vector<int64_t> ids(tokens.size());
    corpus.read(tokens.begin, ids);
    if (!corpus.has_responses()) continue;
    std::vector<std::uint8_t> flags(tokens.size(), 2);
    corpus.read_response_flags(tokens.begin, flags);
    require(std::ranges::count(flags, 2) == 0, "a token has no flag");
  }
  fingerprint(corpus);
  if (corpus.kind() != DocumentKind::pair) return;
  PairSampler pairs({&corpus, {0, corpus.tokens()}}, 24, int64_t{1} << 20, {}, {.truncates = true});
  Batch batch{.seq_length = 24};
  for (int64_t sample = 0; sample < pairs.samples_per_epoch(); ++sample) pairs.append_to(batch, sample, {});
}

}  // namespace lockstep::test
