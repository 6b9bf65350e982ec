#include "training/objectives/distillation.h"

namespace lockstep {

DistillationObjective::DistillationObjective(RankContext& rank)
    : rank_(rank),
      teacher_config_(config_of_teacher(rank.config)),
      teacher_(rank, teacher_config_, ParameterGroup::frozen),
      sums_(rank.backend, 2) {}

void DistillationObjective::begin(const BatchTotals& /*batch*/, std::optional<double> term_weight,
                                  const Tensor& /*accumulators*/) {
  const DistillConfig& distill = rank_.config.distill;
  sums_.clear();
  trains_ = term_weight.has_value();
  loss_ = {.sum = sums_[0],
           .scale = static_cast<float>(term_weight.value_or(1) * (1 - distill.ratio)),
           .kl_sum = sums_[1],
           .kl_scale = static_cast<float>(term_weight.value_or(1) * distill.ratio),
           .temperature = static_cast<float>(distill.temperature)};
}

Buffer DistillationObjective::at_head(HeadInput input) {
  if (trains_) return input.head.forward_backward(std::move(input.x), input.microbatch, loss_, input.teacher);
  input.head.forward(std::move(input.x), input.microbatch, loss_, input.teacher);
  return {};
}

LossSums DistillationObjective::sums(std::span<const double> /*accumulated*/) {
  const std::vector<double> totals = sums_.totals(rank_.world);
  const double ratio = rank_.config.distill.ratio;
  return {(1 - ratio) * totals[0] + ratio * totals[1], {{kLmLoss, totals[0]}, {"kl_loss", totals[1]}}};
}

}  // namespace lockstep
