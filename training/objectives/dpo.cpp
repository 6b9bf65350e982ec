#include "training/objectives/dpo.h"

#include <algorithm>

#include "core/ops/scalar_math.h"

namespace lockstep {
namespace {

// These round alike on every processor, as a bitwise run needs.
double minus_log_sigmoid(double x) { return ops::log_add_exp(0, -x); }
double sigmoid(double x) { return portable::exp(-minus_log_sigmoid(x)); }

double log_ratio(const ScoredSequence& sequence) { return sequence.log_prob() - sequence.reference_log_prob; }

int64_t targets_of(const ScoredSequence& sequence) {
  return std::ranges::count_if(sequence.labels, [](int32_t label) { return label >= 0; });
}

/// What is added up for each side of the pairs.
enum SideTally : std::uint8_t {
  kCompletions,
  kWins,
  kRewards,
  kLogProbs,
  kTargets,
  kEntropies,
  kMeanLogits,
  kRightTokens
};
constexpr int64_t kSideTallies = kRightTokens + 1;

}  // namespace

PairLoss pair_loss(const DpoConfig& dpo, double gap) {
  const double beta = dpo.beta;
  const double margin = beta * gap;
  if (std::isnan(gap)) return {gap, gap};
  if (dpo.loss_type == DpoLoss::hinge) return margin < 1 ? PairLoss{1 - margin, beta} : PairLoss{0, 0};
  if (dpo.loss_type == DpoLoss::ipo) {
    const double miss = gap - 1 / (2 * beta);
    return {miss * miss, -2 * miss};
  }
  const double flipped = dpo.label_smoothing;  // 0 for `sigmoid`
  return {((1 - flipped) * minus_log_sigmoid(margin) - flipped * minus_log_sigmoid(-margin)) / (1 - 2 * flipped),
          beta * ((1 - flipped) * sigmoid(-margin) + flipped * sigmoid(margin)) / (1 - 2 * flipped)};
}

CustomLoss dpo_loss(const DpoConfig& dpo) {
  const auto value = [dpo](const ScoredSample& pair) {
    const auto divisor_of = [&](const ScoredSequence& side) {
      return static_cast<double>(dpo.loss_type == DpoLoss::ipo ? std::max<int64_t>(targets_of(side), 1) : 1);
    };
    const ScoredSequence& chosen = pair.sequences[0];
    const ScoredSequence& rejected = pair.sequences[1];
    const PairLoss loss =
        pair_loss(dpo, log_ratio(chosen) / divisor_of(chosen) - log_ratio(rejected) / divisor_of(rejected));
    std::ranges::fill(chosen.weights, loss.pull / divisor_of(chosen));
    std::ranges::fill(rejected.weights, -loss.pull / divisor_of(rejected));
    return loss.value;
  };
  return {value, CustomLoss::Mean::over_samples};
}

int64_t DpoObjective::tally_size() const { return 2 * kSideTallies; }

std::vector<double> DpoObjective::tally(const ScoredSample& sample,
                                        std::span<const std::span<const Prediction>> predictions) const {
  std::vector<double> tallies(tally_size());
  for (int64_t side = 0; side < 2; ++side) {
    const ScoredSequence& own = sample.sequences[side];
    const std::span<double> sums = std::span(tallies).subspan(side * kSideTallies);
    sums[kCompletions] = 1;
    sums[kWins] = log_ratio(own) > log_ratio(sample.sequences[1 - side]) ? 1 : 0;
    sums[kRewards] = beta_ * log_ratio(own);
    sums[kLogProbs] = own.log_prob();
    sums[kTargets] = static_cast<double>(targets_of(own));
    for (const Prediction& token : predictions[side]) {
      sums[kEntropies] += token.entropy;
      sums[kMeanLogits] += token.mean_logit;
      sums[kRightTokens] += token.is_right ? 1 : 0;
    }
  }
  return tallies;
}

NamedValues DpoObjective::metrics_from(std::span<const double> tallies) const {
  const std::span<const double> chosen = tallies.first(kSideTallies);
  const std::span<const double> rejected = tallies.last(kSideTallies);
  const auto mean = [](double sum, double count) { return sum / std::max(count, 1.0); };
  const double pairs = chosen[kCompletions];
  return {{"rewards/chosen", mean(chosen[kRewards], pairs)},
          {"rewards/rejected", mean(rejected[kRewards], pairs)},
          {"rewards/margins", mean(chosen[kRewards] - rejected[kRewards], pairs)},
          {"rewards/accuracies", mean(chosen[kWins], pairs)},
          {"logps/chosen", mean(chosen[kLogProbs], pairs)},
          {"logps/rejected", mean(rejected[kLogProbs], pairs)},
          {"logits/chosen", mean(chosen[kMeanLogits], chosen[kTargets])},
          {"logits/rejected", mean(rejected[kMeanLogits], rejected[kTargets])},
          {"entropy", mean(chosen[kEntropies] + rejected[kEntropies], chosen[kTargets] + rejected[kTargets])},
          {"mean_token_accuracy", mean(chosen[kRightTokens], chosen[kTargets])}};
}

}  // namespace lockstep
