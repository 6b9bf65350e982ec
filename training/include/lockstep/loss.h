// A loss of your own, as a function of the log-probabilities that the model gives the labels.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>

namespace lockstep {

/// One sequence, without its padding. Each span has an element for each token.
struct ScoredSequence {
  std::span<const int32_t> tokens;
  std::span<const int32_t> labels;   ///< negative where a token has none
  std::span<const float> log_probs;  ///< log p(label); 0 where there is no label
  /// For the loss to fill in: −∂value/∂log_prob. They start as 0, and count only where there is a label. Cross entropy
  /// has weights of 1, and a policy gradient has the advantage.
  std::span<double> weights;
  /// Under `training.objective: dpo`, the `log_prob()` under the run's first model; otherwise 0.
  double reference_log_prob = 0;

  double log_prob() const { return std::accumulate(log_probs.begin(), log_probs.end(), 0.0); }
};

struct ScoredSample {
  std::optional<int64_t> number;  ///< the number for which `CustomData` gave it; nothing for data from files
  bool is_validation = false;     ///< the sample is of the validation data, and the weights are not used
  std::span<const ScoredSequence> sequences;
};

/// The loss of a step is the sum of its samples' values, divided by the global batch's number of targets or of samples.
/// A value depends on one sample alone, so that no layout changes the training.
struct CustomLoss {
  enum class Mean : std::uint8_t { over_targets, over_samples };

  /// Returns the sample's value, and fills in its sequences' weights. It is called on the training thread, by every
  /// rank of the last pipeline stage that works on the sample, and perhaps more than once. It must give the same result
  /// each time, and must not communicate.
  std::function<double(const ScoredSample& sample)> value = {};
  Mean mean = Mean::over_targets;
};

}  // namespace lockstep
