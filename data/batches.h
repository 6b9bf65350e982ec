#pragma once

#include "core/function_ref.h"
#include "data/masks.h"

namespace lockstep {

/// Of a global batch.
struct BatchShape {
  int64_t samples = 0;
  int64_t seq_length = 0;

  bool operator==(const BatchShape&) const = default;
};

/// The part of a global batch that one data-parallel replica works on.
struct BatchShare {
  Range samples;  ///< places in the global batch
  int64_t micro_batch_size = 1;
  int64_t seq_length = 0;

  int64_t microbatches() const { return samples.size() / micro_batch_size; }
};

/// Adds the sample at a place in the global batch.
using SampleReader = FunctionRef<void(int64_t place, Batch& batch)>;

/// A replica's microbatches. Places from `real_samples` on get dummy samples, and microbatches of nothing but those
/// are left out.
std::vector<Batch> make_microbatches(const BatchShare& share, int64_t real_samples, const MaskOptions& masks,
                                     SampleReader read);

}  // namespace lockstep
