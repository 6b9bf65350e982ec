#pragma once

#include "data/sampler.h"
#include "lockstep/data.h"

namespace lockstep {

/// Refuses a sequence that a model of this vocabulary and length cannot take.
void check_sequence(const Sequence& sequence, int64_t vocab_size, int64_t seq_length);
/// Appends a checked sequence, or as much of it as the batch's length holds.
void append_sequence(Batch& batch, const Sequence& sequence, const MaskOptions& masks);

/// A checksum of the tokens and labels of the batch's last `count` sequences, without their padding. It is above 0.
double checksum_of_last(const Batch& batch, int64_t count);

/// The samples of the library's caller.
class CustomSamples : public SampleSource {
 public:
  CustomSamples(std::shared_ptr<const CustomData> data, int64_t seq_length, int64_t vocab_size, bool are_pairs)
      : data_(std::move(data)), seq_length_(seq_length), vocab_size_(vocab_size), are_pairs_(are_pairs) {}

  /// For data without epochs, more than any run draws.
  int64_t samples_per_epoch() const override { return data_->samples > 0 ? data_->samples : int64_t{1} << 60; }
  void append_to(Batch& batch, int64_t sample, const MaskOptions& masks) override;

 private:
  std::shared_ptr<const CustomData> data_;
  int64_t seq_length_;
  int64_t vocab_size_;
  bool are_pairs_;
};

}  // namespace lockstep
