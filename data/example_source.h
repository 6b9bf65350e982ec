#pragma once

#include "data/sampler.h"

namespace lockstep {

/// A source whose samples hold whole documents, which are instruction examples or preference pairs. It chooses those
/// that a run trains or validates on, and keeps 8 bytes for each.
class ExampleSource : public SampleSource {
 public:
  struct Selection {
    /// So many of the corpus's examples are drawn for validation, the same ones in every run.
    int64_t held_out = 0;
    bool takes_held_out = false;  ///< false: the source takes all the others
    bool truncates = false;       ///< an example that is too long keeps its start, if something is left to learn
  };

  /// The examples that are longer than `seq_length`.
  struct TooLong {
    int64_t count = 0;
    int64_t truncated = 0;  ///< the others are left out
    int64_t first_document = 0;
    int64_t longest = 0;  ///< the `seq_length` that it needs
  };

  int64_t examples() const { return std::ssize(documents_); }
  const TooLong& too_long() const { return too_long_; }

 protected:
  ExampleSource(const Corpus& corpus, int64_t seq_length, int64_t vocab_size, RandomKey key)
      : corpus_(corpus), seq_length_(seq_length), vocab_size_(vocab_size), key_(key) {}

  /// Fills `documents_` with the selected examples that start inside `tokens`. `length_of` gives the `seq_length` that
  /// a document needs, and `survives_a_cut` whether a longer one is of any use when it is truncated.
  void select(Range tokens, const Selection& selection, FunctionRef<int64_t(int64_t document)> length_of,
              FunctionRef<bool(int64_t document)> survives_a_cut);
  /// Which of `samples_per_epoch()` a sample is. An epoch visits each once, in shuffled order.
  int64_t place_in_epoch(int64_t sample) const {
    const int64_t count = samples_per_epoch();
    return Permutation(count, key_.fold(sample / count).fold("samples"))[sample % count];
  }

  const Corpus& corpus_;
  int64_t seq_length_;
  int64_t vocab_size_;
  RandomKey key_;
  std::vector<int64_t> documents_;

 private:
  TooLong too_long_;
};

}  // namespace lockstep
