#pragma once

#include "data/sampler.h"

namespace lockstep {

/// Samples of whole examples of instructions, with targets in their responses alone. Examples do not see each other,
/// and each one's positions start at 0. One of n tokens takes n − 1 places, since its last is only a label.
///
/// They are packed once, the longest first, each into the sample that it leaves the least room in. An epoch visits
/// every sample once, in a drawn order. Users' runs depend on both rules.
class ExampleSampler : public SampleSource {
 public:
  /// It takes the examples that start in the part. It holds 8 bytes for each.
  ExampleSampler(CorpusPart part, int64_t seq_length, int64_t vocab_size, RandomKey key);

  int64_t samples_per_epoch() const override { return std::ssize(firsts_) - 1; }
  /// The batch must have the full length.
  void append_to(Batch& batch, int64_t sample, const MaskOptions& masks) override;

  int64_t examples() const { return std::ssize(documents_); }
  /// The share of the samples' places that examples fill.
  double fill() const { return static_cast<double>(places_) / static_cast<double>(samples_per_epoch() * seq_length_); }

  /// The examples that no sample could hold, and that are left out.
  struct TooLong {
    int64_t count = 0;
    int64_t first_document = 0;
    int64_t longest = 0;  ///< in places
  };
  const TooLong& too_long() const { return too_long_; }

 private:
  int64_t places_of(int64_t document) const { return corpus_.start_of(document + 1) - corpus_.start_of(document) - 1; }
  void pack(std::vector<int64_t> documents);

  const Corpus& corpus_;
  int64_t seq_length_;
  int64_t vocab_size_;
  RandomKey key_;
  std::vector<int64_t> documents_;  ///< sample by sample
  std::vector<int64_t> firsts_;     ///< each sample's first in `documents_`, and then their number
  int64_t places_ = 0;
  TooLong too_long_;
};

}  // namespace lockstep
