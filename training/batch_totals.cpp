#include "training/batch_totals.h"

#include <array>

namespace lockstep {
namespace {

double squared_lengths_of(const Batch& batch, const std::map<int64_t, double>& window_shares) {
  double sum = 0;
  for (const auto& [window, share] : window_shares)
    sum += share * static_cast<double>(sum_of_squared_lengths(batch, window));
  return sum;
}

}  // namespace

BatchTotals count_global_batch(RankContext& rank, const Inventory& model, std::span<const Batch> batches) {
  std::array<double, 6> sums{};
  const Grid& grid = rank.grid;
  if (grid.tensor().is_first() && grid.context().is_first() && grid.pipeline().is_first()) {  // count each replica once
    const std::map<int64_t, double> windows = model.window_shares();
    for (const Batch& batch : batches) {
      sums[0] += static_cast<double>(batch.sequences);
      sums[1] += static_cast<double>(batch.size());
      sums[2] += static_cast<double>(count_targets(batch));
      sums[3] += squared_lengths_of(batch, windows);
      for (int64_t sample = 0; sample < batch.sequences; ++sample) {
        sums[4] += batch.length_of(sample) > 0 ? 1 : 0;
        sums[5] += static_cast<double>(batch.length_of(sample));
      }
    }
  }
  const Timeline::Scope scope(rank.timeline, Phase::agreement);
  rank.world.sum(sums);
  return {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]};
}

BatchTotals full_batch_totals(const Config& config, const Inventory& model) {
  Batch sample{.seq_length = config.data.seq_length};
  append_dummy(sample, {});
  const auto sequences = static_cast<double>(config.training.global_batch_size * sequences_per_sample(config));
  const double tokens = sequences * static_cast<double>(sample.size());
  return {sequences, tokens, tokens, sequences * squared_lengths_of(sample, model.window_shares()), sequences, tokens};
}

}  // namespace lockstep
