#pragma once

#include "parallel/exact_sums.h"
#include "training/objectives/objective.h"

namespace lockstep {

/// The language-modelling loss: the mean of −log p(label) over the global batch's targets. The output head fuses it
/// with its own forward and backward passes, so that the logits exist only for a chunk of tokens at a time. With
/// `training.logit_z_loss` a training step also reports that, without its coefficient.
class CrossEntropyObjective : public Objective {
 public:
  explicit CrossEntropyObjective(RankContext& rank);

  void begin(const BatchTotals& batch, std::optional<double> term_weight, const Tensor& accumulators) override;
  Buffer at_head(HeadInput input) override;
  LossSums sums(std::span<const double> accumulated) override;

 private:
  RankContext& rank_;
  std::optional<ExactSums> exact_;  ///< the cross entropy and the z-loss in a bitwise run, in place of the accumulators
  HeadLoss loss_;
  bool trains_ = false;
};

}  // namespace lockstep
