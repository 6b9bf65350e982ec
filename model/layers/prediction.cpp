#include "model/layers/prediction.h"

#include <algorithm>
#include <cfloat>

#include "core/portable_math.h"

namespace lockstep {

std::vector<Prediction> join_predictions(std::span<const ops::PredictionSummary> stats, int64_t shards,
                                         int64_t vocab_size) {
  const int64_t tokens = std::ssize(stats) / shards;
  std::vector<Prediction> predictions(tokens);
  for (int64_t token = 0; token < tokens; ++token) {
    float max = -FLT_MAX;
    float max_before = -FLT_MAX;
    float target = -FLT_MAX;
    for (int64_t shard = 0; shard < shards; ++shard) {
      const ops::PredictionSummary& part = stats[shard * tokens + token];
      max = std::max(max, part.max);
      max_before = std::max(max_before, part.max_before);
      target = std::max(target, part.target);
    }
    double sum = 0;
    double sum_exp = 0;
    double weighted_sum = 0;
    for (int64_t shard = 0; shard < shards; ++shard) {
      const ops::PredictionSummary& part = stats[shard * tokens + token];
      if (part.sum_exp == 0) continue;  // all padding, or no label
      const double shift = static_cast<double>(part.max) - max;
      const double factor = portable::exp(shift);
      sum += part.sum;
      sum_exp += part.sum_exp * factor;
      weighted_sum += (part.weighted_sum + part.sum_exp * shift) * factor;
    }
    if (sum_exp == 0) continue;
    predictions[token] = {.entropy = portable::log(sum_exp) - weighted_sum / sum_exp,
                          .mean_logit = sum / static_cast<double>(vocab_size),
                          .is_right = target == max && max_before < max};
  }
  return predictions;
}

}  // namespace lockstep
