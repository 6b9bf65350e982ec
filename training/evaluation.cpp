#include "training/evaluation.h"

#include <array>
#include <numbers>

#include "parallel/exact_sums.h"

namespace lockstep {
namespace {

/// Under ZeRO 3 the data-parallel replicas all-gather their weights together, and with expert parallelism they exchange
/// tokens, so each must run the same number of microbatches. This adds dummy microbatches up to the largest count of
/// any rank.
std::vector<Batch> padded_with_dummies(RankContext& rank, std::span<const Batch> batches) {
  std::array most = {static_cast<double>(batches.size())};
  rank.world.max(most);
  Batch dummy{.seq_length = rank.config.data.seq_length};
  while (dummy.sequences < rank.config.training.micro_batch_size) append_dummy(dummy, mask_options(rank.config));
  std::vector<Batch> padded(batches.begin(), batches.end());
  padded.resize(static_cast<size_t>(most[0]), dummy);
  return padded;
}

double bytes_of_targets(std::span<const Batch> batches, std::span<const int32_t> token_bytes) {
  double bytes = 0;
  for (const Batch& batch : batches) {
    for (const int32_t label : batch.labels)
      bytes += label >= 0 && label < std::ssize(token_bytes) ? token_bytes[label] : 0;
  }
  return bytes;
}

}  // namespace

LossTotal evaluate_batch(RankContext& rank, ModelShard& model, std::span<const Batch> batches,
                         const Microbatch::Use& use) {
  const BatchTotals totals = count_global_batch(rank, model.inventory(), batches);
  std::vector<Batch> padded;
  if (model.parameters().zero_stage() == 3 || rank.grid.expert().size > 1)
    batches = padded = padded_with_dummies(rank, batches);

  const auto add_losses_to = [&](const Tensor& loss_sum) {
    const auto at_head = [&](const OutputHead& head, Buffer x, const Microbatch& batch) {
      head.cross_entropy(std::move(x), batch, loss_sum);
      return Buffer();
    };
    model.run(ScheduleKind::forward_only, batches, {use, at_head});
  };
  if (rank.config.run.bitwise) {
    const ExactSums exact(rank.backend, 1);
    add_losses_to(exact[0]);
    return {exact.totals(rank.world).front(), totals.targets};
  }

  const Buffer loss_sum = rank.backend.zeros({"loss"}, DType::fp64, 1, 1);
  add_losses_to(loss_sum);
  std::array<double, 1> sum{};
  rank.backend.download(loss_sum, sum.data());
  if (!rank.grid.tensor().is_first()) sum[0] = 0;  // every tensor-parallel rank has the same loss
  rank.world.sum(sum);
  return {sum[0], totals.targets};
}

std::vector<Metric> Validation::metrics() const {
  std::vector<Metric> all = {{"valid_loss", loss}};
  for (const auto& [set, own] : by_set) all.push_back({"valid_loss/" + set, own});
  return all;
}

std::optional<Validation> evaluate_all(RankContext& rank, ModelShard& model, RunData& data,
                                       FunctionRef<bool()> should_stop, std::span<const int32_t> token_bytes) {
  const std::vector<Dataset>& sets = data.validation_sets();
  double weights = 0;
  for (const Dataset& set : sets) weights += set.weight;
  Validation result;
  double nats = 0;
  std::array<double, 1> bytes{};
  for (const Dataset& set : sets) {
    LossTotal total;
    for (int64_t round = 0; round < data.validation_rounds(set); ++round) {
      if (should_stop()) return std::nullopt;
      const std::vector<Batch> batches = data.validation_batches(set, rank.batch_share(), round);
      const LossTotal part = evaluate_batch(rank, model, batches);
      bytes[0] += bytes_of_targets(batches, token_bytes);
      total.sum += part.sum;
      total.targets += part.targets;
    }
    if (set.weight > 0) result.loss += set.weight / weights * (total.sum / total.targets);
    nats += total.sum;
    result.targets += static_cast<int64_t>(total.targets);
    if (sets.size() > 1) result.by_set.emplace_back(set.label, total.sum / total.targets);
  }
  if (token_bytes.empty()) return result;
  rank.world.sum(bytes);  // every rank of a replica has counted its batches
  result.bits_per_byte = nats / std::numbers::ln2 / (bytes[0] * rank.grid.data().size / rank.world.size());
  return result;
}

}  // namespace lockstep
