#pragma once

#include "data/example_source.h"

namespace lockstep {

/// Sequence packing for SFT: each sample holds whole instruction examples, and the loss covers only their responses.
/// Examples do not attend to each other, and each one's position ids start at 0. An example of n tokens takes n − 1
/// positions, since its last token is only a label.
///
/// Examples are packed once, by best-fit decreasing: the longest first, each into the sample where it leaves the least
/// room. An epoch visits every sample once, in shuffled order. Changing either rule changes users' runs.
class ExampleSampler : public ExampleSource {
 public:
  /// Packs the selected examples that start inside `part`.
  ExampleSampler(CorpusPart part, int64_t seq_length, int64_t vocab_size, RandomKey key, const Selection& selection);

  int64_t samples_per_epoch() const override { return std::ssize(sample_starts_) - 1; }
  /// `batch.seq_length` must be the `seq_length` that the examples were packed for.
  void append_to(Batch& batch, int64_t sample, const MaskOptions& masks) override;

  /// The packing efficiency: the fraction of the samples' positions that are not padding.
  double fill() const {
    return static_cast<double>(packed_tokens_) / static_cast<double>(samples_per_epoch() * seq_length_);
  }

 private:
  int64_t whole_length_of(int64_t document) const {
    return corpus_.start_of(document + 1) - corpus_.start_of(document) - 1;
  }
  int64_t length_of(int64_t document) const { return std::min(whole_length_of(document), seq_length_); }
  bool has_a_target_that_fits(int64_t document) const;
  /// Puts `documents_` in the order of their samples.
  void pack();

  std::vector<int64_t> sample_starts_;  ///< where each sample starts in `documents_`, and then the size of `documents_`
  int64_t packed_tokens_ = 0;
};

}  // namespace lockstep
