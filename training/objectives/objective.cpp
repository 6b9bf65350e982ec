#include "training/objectives/objective.h"

#include <cmath>

#include "training/objectives/cross_entropy.h"
#include "training/objectives/distillation.h"
#include "training/objectives/dpo.h"

namespace lockstep {

std::vector<Metric> LossSums::means_over(double terms) const {
  std::vector<Metric> metrics;
  metrics.reserve(others.size());
  for (const auto& [name, sum] : others) metrics.push_back({name, sum / terms});
  return metrics;
}

std::unique_ptr<Objective> make_objective(RankContext& rank) {
  const Config& config = rank.config;
  // A plan has no custom loss, and its dry run has no samples to call one for.
  const CustomLoss custom = config.training.custom_loss ? *config.training.custom_loss : CustomLoss();
  switch (config.training.objective) {
    case ObjectiveKind::dpo:
      return std::make_unique<DpoObjective>(rank, config.has_a_custom_loss() ? custom : dpo_loss(config.dpo));
    case ObjectiveKind::distill:
      return std::make_unique<DistillationObjective>(rank);
    case ObjectiveKind::custom:
      return std::make_unique<SampleObjective>(rank, custom);
    case ObjectiveKind::cross_entropy:
      break;
  }
  return std::make_unique<CrossEntropyObjective>(rank);
}

double loss_of_a_guess(const Config& config) {
  return config.is_dpo() ? pair_loss(config.dpo, 0).value : std::log(static_cast<double>(config.model.vocab_size));
}

}  // namespace lockstep
