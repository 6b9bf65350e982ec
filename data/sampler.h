// Turns a corpus into an endless, shuffled sequence of fixed-length samples.
#pragma once

#include <optional>

#include "data/dataset/corpus.h"
#include "data/masks.h"
#include "data/permutation.h"

namespace lockstep {

/// A range of a corpus's tokens, such as its training split. A document that crosses the range's edge is cut there.
struct CorpusPart {
  const Corpus* corpus = nullptr;
  Range tokens;
};

/// The endless sequence of a corpus's samples. Sample n is a function of n and the key alone.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  virtual int64_t samples_per_epoch() const = 0;
  virtual void append_to(Batch& batch, int64_t sample, const MaskOptions& masks) = 0;
  /// A number that samples share only if they are the same in every epoch, so that what is computed from one can be
  /// kept.
  virtual int64_t identity_of(int64_t sample) const { return sample; }
};

/// Pretraining samples. Each epoch concatenates the documents in shuffled order, cuts the result into samples of
/// seq_length + 1 tokens that overlap by one, and visits each sample once, in another shuffled order.
class Sampler : public SampleSource {
 public:
  /// What becomes of an epoch's last tokens, if they do not fill a sample.
  enum class Tail : std::uint8_t { dropped, padded };

  /// The part must hold at least seq_length + 1 tokens, or two if the tail is padded.
  Sampler(CorpusPart part, int64_t seq_length, int64_t vocab_size, RandomKey key, Tail tail = Tail::dropped);

  int64_t seq_length() const { return seq_length_; }
  int64_t samples_per_epoch() const final { return samples_; }
  /// If `batch.seq_length` is shorter than the sampler's, the batch gets the sample's first tokens.
  void append_to(Batch& batch, int64_t sample, const MaskOptions& masks) override;

  /// Overwrites `tokens` with the sample's seq_length + 1 tokens, or with its first `tokens.size()`. Returns how
  /// many of them there are, which is fewer in a padded tail. Moving to another epoch costs one pass over the
  /// documents.
  int64_t read(int64_t sample, std::span<int32_t> tokens);

 private:
  /// An epoch stores the start of only every kStride-th document, to keep the index of a billion documents small.
  static constexpr int64_t kStride = 32;
  struct Epoch {
    int64_t number;
    Permutation documents;
    Permutation samples;
    std::vector<int64_t> starts;  ///< the token offset of every kStride-th document, in shuffled order
  };

  Epoch make_epoch(int64_t number) const;
  Range tokens_of(const Epoch& epoch, int64_t place) const;

  CorpusPart part_;
  int64_t seq_length_;
  int64_t vocab_size_;
  RandomKey key_;
  int64_t samples_;
  Range documents_;
  Epoch epoch_;
};

}  // namespace lockstep
