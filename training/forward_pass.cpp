#include "training/forward_pass.h"

#include <array>

namespace lockstep {
namespace {

/// Under ZeRO 3 the data-parallel replicas all-gather their weights together, and with expert parallelism they exchange
/// tokens, so each must run the same number of microbatches. This adds dummy microbatches up to the largest count of
/// any rank.
std::vector<Batch> padded_with_dummies(RankContext& rank, std::span<const Batch> batches) {
  std::array most = {static_cast<double>(batches.size()),
                     batches.empty() ? 0 : static_cast<double>(batches.front().seq_length)};
  rank.world.max(most);
  Batch dummy{.seq_length = static_cast<int64_t>(most[1])};
  while (dummy.sequences < sequences_per_microbatch(rank.config)) append_dummy(dummy, mask_options(rank.config));
  std::vector<Batch> padded(batches.begin(), batches.end());
  padded.resize(static_cast<size_t>(most[0]), dummy);
  return padded;
}

}  // namespace

void run_forward_only(RankContext& rank, ModelShard& model, std::span<const Batch> batches,
                      const StageRunner::Settings& settings, ModelShard* teacher) {
  std::vector<Batch> padded;
  if (rank.config.parallel.zero_stage == 3 || rank.grid.expert().size > 1)
    batches = padded = padded_with_dummies(rank, batches);
  model.run(ScheduleKind::forward_only, batches, settings, teacher);
}

void score_sequences(RankContext& rank, ModelShard& model, std::span<const Batch> batches,
                     FunctionRef<void(int64_t sequence, std::span<const float> log_probs)> visit) {
  const bool visits = rank.grid.tensor().is_first() && rank.grid.context().is_first();
  const auto at_head = [&](HeadInput input) {
    const Batch& batch = input.batch;
    const std::vector<float> log_probs = input.head.log_probs(input.x, input.microbatch);
    for (int64_t i = 0; i < batch.sequences && visits; ++i) {
      if (batch.length_of(i) > 0)
        visit(batch.first_sequence + i, std::span(log_probs).subspan(i * batch.seq_length, batch.length_of(i)));
    }
    return Buffer();
  };
  run_forward_only(rank, model, batches, {{}, at_head});
  rank.backend.wait();  // no pipeline stage may go on while the next one still waits for its activations
}

}  // namespace lockstep
