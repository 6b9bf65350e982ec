// Divides a global batch among the data-parallel replicas, and each replica's share into microbatches.
#pragma once

#include "core/function_ref.h"
#include "data/masks.h"

namespace lockstep {

/// The shape of a global batch: [samples, seq_length].
struct BatchShape {
  int64_t samples = 0;
  int64_t seq_length = 0;

  bool operator==(const BatchShape&) const = default;
};

/// The part of a global batch that one data-parallel replica works on.
struct BatchShare {
  Range samples;  ///< sample indices in the global batch
  int64_t micro_batch_size = 1;
  int64_t seq_length = 0;
  int64_t sequences_per_sample = 1;

  int64_t microbatches() const { return samples.size() / micro_batch_size; }
};

/// Appends to `batch` the sample whose index in the global batch is `place`.
using SampleReader = FunctionRef<void(int64_t place, Batch& batch)>;

/// Builds a replica's microbatches, each of `micro_batch_size` samples. Indices from `real_samples` on are padded with
/// dummy samples, which have no loss. A microbatch that would hold only padding is left out.
std::vector<Batch> make_microbatches(const BatchShare& share, int64_t real_samples, const MaskOptions& masks,
                                     SampleReader read);

}  // namespace lockstep
