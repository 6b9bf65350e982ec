// Forward passes alone, over a data-parallel replica's microbatches. The replicas may pass different numbers of
// microbatches, or none, but all of one length. Both functions are collective over all ranks.
#pragma once

#include "training/model_shard.h"

namespace lockstep {

void run_forward_only(RankContext& rank, ModelShard& model, std::span<const Batch> batches,
                      const StageRunner::Settings& settings, ModelShard* teacher = nullptr);

/// Scores the labels of every sequence that is not a dummy. On one rank of its replica, `visit` gets the sequence's
/// index in the global batch, and log p(label) for each of its tokens, which is 0 where there is no target.
void score_sequences(RankContext& rank, ModelShard& model, std::span<const Batch> batches,
                     FunctionRef<void(int64_t sequence, std::span<const float> log_probs)> visit);

}  // namespace lockstep
