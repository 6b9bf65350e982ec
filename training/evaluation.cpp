#include "training/evaluation.h"

#include <array>
#include <numbers>

#include "training/forward_pass.h"
#include "training/objectives/distillation.h"

namespace lockstep {
namespace {

double bytes_of_targets(std::span<const Batch> batches, std::span<const int32_t> token_bytes) {
  double bytes = 0;
  for (const Batch& batch : batches) {
    for (const int32_t label : batch.labels)
      bytes += label >= 0 && label < std::ssize(token_bytes) ? token_bytes[label] : 0;
  }
  return bytes;
}

/// Adds `factor` × `more` to `sums`, which are empty or have the same names.
void add_others(NamedValues& sums, const LossSums& more, double factor) {
  sums.resize(more.others.size());
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = {more.others[i].first, sums[i].second + factor * more.others[i].second};
}

/// The sum of the targets' cross entropies; NaN if the objective does not measure it.
double cross_entropy_in(const LossSums& sums, const Config& config) {
  if (config.training.objective == ObjectiveKind::cross_entropy) return sums.loss;
  return find_number(sums.means_over(1), kLmLoss).value_or(NAN);
}

}  // namespace

LossTotal evaluate_batch(RankContext& rank, ModelShard& model, Objective& objective, std::span<const Batch> batches,
                         const Microbatch::Use& use) {
  const BatchTotals totals = count_global_batch(rank, model.inventory(), batches);
  const Buffer accumulators = rank.backend.zeros({"loss"}, DType::fp64, 1, Objective::kAccumulators);
  objective.begin(totals, std::nullopt, accumulators);
  const auto at_head = [&](HeadInput input) { return objective.at_head(std::move(input)); };
  run_forward_only(rank, model, batches, {use, at_head}, objective.teacher());
  objective.require_success();
  std::array<double, Objective::kAccumulators> accumulated{};
  rank.backend.download(accumulators, accumulated.data());
  return {objective.sums(accumulated), objective.count_terms(totals), totals.targets};
}

std::vector<Metric> Validation::metrics() const {
  std::vector<Metric> all = {{"valid_loss", loss}};
  for (const auto& [set, own] : by_set) all.push_back({"valid_loss/" + set, own});
  for (const auto& [name, mean] : others) all.push_back({"valid_" + name, mean});
  return all;
}

std::optional<Validation> evaluate_all(RankContext& rank, ModelShard& model, Objective& objective, RunData& data,
                                       FunctionRef<bool()> should_stop, std::span<const int32_t> token_bytes) {
  const std::vector<Dataset>& sets = data.validation_sets();
  double weights = 0;
  for (const Dataset& set : sets) weights += set.weight;
  Validation result{.cross_entropy = 0};
  double nats = 0;
  std::array<double, 1> bytes{};
  for (const Dataset& set : sets) {
    LossTotal total;
    for (int64_t round = 0; round < data.validation_rounds(set); ++round) {
      if (should_stop()) return std::nullopt;
      const std::vector<Batch> batches = data.batches_of(rank.batch_share(), data.draws_of(set, round));
      const LossTotal part = evaluate_batch(rank, model, objective, batches);
      bytes[0] += bytes_of_targets(batches, token_bytes);
      total.sums.loss += part.sums.loss;
      add_others(total.sums.others, part.sums, 1);
      total.terms += part.terms;
      total.targets += part.targets;
    }
    const double own_nats = cross_entropy_in(total.sums, rank.config);
    if (const double share = set.weight / weights; share > 0) {
      result.loss += share * total.mean();
      result.cross_entropy += share * (own_nats / total.targets);
      add_others(result.others, total.sums, share / total.terms);
    }
    nats += own_nats;
    result.targets += static_cast<int64_t>(total.targets);
    if (sets.size() > 1) result.by_set.emplace_back(set.label, total.mean());
  }
  if (token_bytes.empty()) return result;
  rank.world.sum(bytes);  // every rank of a replica has counted its batches
  result.bits_per_byte = nats / std::numbers::ln2 / (bytes[0] * rank.grid.data().size / rank.world.size());
  return result;
}

}  // namespace lockstep
