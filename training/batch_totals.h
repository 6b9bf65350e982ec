#pragma once

#include <map>
#include <span>

#include "training/rank_context.h"

namespace lockstep {

/// Counts over a global batch, from which the loss is normalised and the FLOPs are computed.
struct BatchTotals {
  double sequences = 0;
  double tokens = 0;
  double targets = 0;  ///< the tokens that have a loss
  /// Σ length² over the attention spans (documents or samples), averaged over the layers' sliding windows. Attention's
  /// FLOPs grow with it.
  double squared_lengths = 0;
  double real_sequences = 0;  ///< without the dummies
  double real_tokens = 0;     ///< without padding
};

/// Counts the global batch by an all-reduce over all ranks. `batches` are the microbatches of this rank's data-parallel
/// replica.
BatchTotals count_global_batch(RankContext& rank, const Inventory& model, std::span<const Batch> batches);

/// The totals of a full-size global batch of this config, if each sample is one document.
BatchTotals full_batch_totals(const Config& config, const Inventory& model);

}  // namespace lockstep
