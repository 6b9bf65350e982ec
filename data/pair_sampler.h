#pragma once

#include <array>

#include "data/example_source.h"

namespace lockstep {

/// Preference pairs for DPO. A sample is one pair, as two padded sequences: the prompt with the chosen completion, and
/// then the prompt with the rejected one. Only the completions have labels. As under TRL's `max_length`, either may
/// have `seq_length` tokens, the last of which is only a label.
class PairSampler : public ExampleSource {
 public:
  PairSampler(CorpusPart part, int64_t seq_length, int64_t vocab_size, RandomKey key, const Selection& selection);

  int64_t samples_per_epoch() const override { return examples(); }
  void append_to(Batch& batch, int64_t sample, const MaskOptions& masks) override;
  /// The pair's document in the corpus.
  int64_t identity_of(int64_t sample) const override { return documents_[place_in_epoch(sample)]; }

 private:
  struct Side {
    Range tokens;    ///< in the corpus: the prompt and the completion
    int64_t prompt;  ///< how many of them are the prompt
  };

  std::array<Side, 2> sides_of(int64_t document) const;
  /// The side's tokens, truncated to `seq_length`.
  std::vector<int32_t> read(const Side& side) const;
};

}  // namespace lockstep
