// Direct preference optimisation, as in TRL's DPOTrainer.
//
// A completion's log-ratio ρ is its log-probability less the reference's, and its reward is β ρ. A pair's loss is a
// function of the gap Δ = ρ_chosen − ρ_rejected, and a step's loss is the mean over the global batch's pairs.
#pragma once

#include "training/objectives/sample_objective.h"

namespace lockstep {

struct PairLoss {
  double value;
  double pull;  ///< −∂value/∂Δ
};

///   sigmoid  −log σ(βΔ)
///   hinge    max(0, 1 − βΔ)
///   ipo      (Δ − 1/(2β))², for which each ρ is divided by its completion's length
///   robust   (−(1 − ε) log σ(βΔ) + ε log σ(−βΔ)) / (1 − 2ε), with the label smoothing ε
PairLoss pair_loss(const DpoConfig& dpo, double gap);

/// `pair_loss` for a sample whose sequences are the chosen and the rejected.
CustomLoss dpo_loss(const DpoConfig& dpo);

/// Reports TRL's metrics beside a loss of pairs.
class DpoObjective : public SampleObjective {
 public:
  DpoObjective(RankContext& rank, CustomLoss loss)
      : SampleObjective(rank, std::move(loss)), beta_(rank.config.dpo.beta) {}

 protected:
  int64_t tally_size() const override;
  std::vector<double> tally(const ScoredSample& sample,
                            std::span<const std::span<const Prediction>> predictions) const override;
  NamedValues metrics_from(std::span<const double> tallies) const override;

 private:
  double beta_;
};

}  // namespace lockstep
