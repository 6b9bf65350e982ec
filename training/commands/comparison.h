// Compares a training step on a parallel layout with the same step on a single rank, the reference, tensor by tensor.
#pragma once

#include "training/trainer.h"

namespace lockstep {

struct Difference {
  std::string name;  ///< such as "loss" or "gradient of model.norm.weight"
  /// The relative error of a against the reference b: ‖a − b‖₂ / max(‖b‖₂, 1% of the norm of all such tensors
  /// together). The floor is for gradients that are mathematically zero. For a replicated tensor it is the root mean
  /// square over the copies. NaN if either side is not finite.
  double error = 0;
  double if_missing = 1;  ///< the error that the tensor would have if it were all zeros
  int64_t unequal = 0;    ///< the number of values whose bits differ
};

/// A trainer and its share of a global batch.
struct Side {
  Trainer* trainer = nullptr;
  std::span<const Batch> batches;
};

struct StepComparison {
  std::vector<Difference> differences;
  int64_t flips = 0;  ///< how often the layout would have routed a token to other experts than the reference did
};

/// Compares the loss, the raw gradients in the order of the backward pass, the norms and the updated weights. Before
/// the update the layout is given the reference's gradients, because Adam would amplify their rounding noise. With
/// `replays_routing` it is also given the reference's choices of experts.
///
/// Collective over all ranks. Only rank 0 has a trainer in `reference`, which must start with the same state as
/// `layout`.
StepComparison compare_step(const Side& layout, const Side& reference, int64_t step, bool replays_routing,
                            World& world);

}  // namespace lockstep
