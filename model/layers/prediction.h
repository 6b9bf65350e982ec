#pragma once

#include <span>
#include <vector>

#include "core/ops/loss.h"

namespace lockstep {

/// What a token's logits say beside the label's probability. All are 0 for a token without a label.
struct Prediction {
  double entropy = 0;
  double mean_logit = 0;
  bool is_right = false;  ///< the label has the largest logit, where the lowest id wins a tie
};

/// Joins the summaries of `shards` shards of a vocabulary, which come one shard after another in the order of their
/// ids.
std::vector<Prediction> join_predictions(std::span<const ops::PredictionSummary> stats, int64_t shards,
                                         int64_t vocab_size);

}  // namespace lockstep
