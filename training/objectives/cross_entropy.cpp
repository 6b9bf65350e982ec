#include "training/objectives/cross_entropy.h"

#include <algorithm>

namespace lockstep {

CrossEntropyObjective::CrossEntropyObjective(RankContext& rank) : rank_(rank) {
  if (rank.config.run.bitwise) exact_.emplace(rank.backend, kAccumulators);
}

void CrossEntropyObjective::begin(const BatchTotals& /*batch*/, std::optional<double> term_weight,
                                  const Tensor& accumulators) {
  const auto sum = [&](int64_t entry) { return exact_ ? (*exact_)[entry] : accumulators.slice_cols(entry, 1); };
  exact_ ? exact_->clear() : rank_.backend.run(ops::Zero{accumulators});
  trains_ = term_weight.has_value();
  const auto z_weight = static_cast<float>(trains_ ? rank_.config.training.logit_z_loss : 0);
  loss_ = {.sum = sum(0),
           .scale = static_cast<float>(term_weight.value_or(1)),
           .z_sum = z_weight > 0 ? sum(1) : Tensor(),
           .z_weight = z_weight};
}

Buffer CrossEntropyObjective::at_head(HeadInput input) {
  if (trains_) return input.head.forward_backward(std::move(input.x), input.microbatch, loss_);
  input.head.forward(std::move(input.x), input.microbatch, loss_);
  return {};
}

LossSums CrossEntropyObjective::sums(std::span<const double> accumulated) {
  std::vector<double> totals(kAccumulators);
  if (exact_) {
    totals = exact_->totals(rank_.world);
  } else {
    if (rank_.grid.tensor().is_first())
      std::ranges::copy(accumulated, totals.begin());  // every tensor rank has the same sums
    rank_.world.sum(totals);
  }
  if (!loss_.z_sum) return {totals[0]};
  return {totals[0], {{"logit_z_loss", totals[1]}}};
}

}  // namespace lockstep
