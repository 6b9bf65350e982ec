#pragma once

#include "parallel/exact_sums.h"
#include "training/objectives/objective.h"

namespace lockstep {

/// The name under which distillation reports the cross entropy alone.
inline constexpr const char* kLmLoss = "lm_loss";

/// Logit distillation: (1 − ratio) × cross entropy + ratio × KL(teacher ‖ student), both means over the global batch's
/// targets. The output head computes both models' logits for one chunk of tokens at a time. It reports the two parts as
/// `lm_loss` and `kl_loss`.
class DistillationObjective : public Objective {
 public:
  /// The config must have its teacher's model. Collective over all ranks.
  explicit DistillationObjective(RankContext& rank);

  ModelShard* teacher() override { return &teacher_; }
  void begin(const BatchTotals& batch, std::optional<double> term_weight, const Tensor& accumulators) override;
  Buffer at_head(HeadInput input) override;
  LossSums sums(std::span<const double> accumulated) override;

 private:
  RankContext& rank_;
  Config teacher_config_;
  ModelShard teacher_;
  ExactSums sums_;  ///< the cross entropy, and the KL
  HeadLoss loss_;
  bool trains_ = false;
};

}  // namespace lockstep
