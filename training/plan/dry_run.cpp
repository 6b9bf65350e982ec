#include "training/plan/dry_run.h"

#include <algorithm>

#include "core/shape_backend.h"
#include "parallel/shape_world.h"

namespace lockstep {

DryRun::DryRun(const Config& config, World& world, Backend& backend)
    : rank_(config, world, backend),
      trainer_(rank_, config.model.init_from.empty() ? Trainer::Weights::random : Trainer::Weights::to_be_loaded) {
  trainer_.parameters().note_change();
  if (config.parallel.schedule != ScheduleKind::gpipe || simulated_microbatches() == microbatches()) return;
  step_of(simulated_microbatches() - config.parallel.pipeline);
  a_round_fewer_ = backend.memory_stats();
}

MemoryStats DryRun::memory() const {
  MemoryStats stats = rank_.backend.memory_stats();
  if (!a_round_fewer_) return stats;
  const int64_t rounds = (microbatches() - simulated_microbatches()) / rank_.config.parallel.pipeline;
  const auto growth = [&](int64_t now, int64_t before) {
    return static_cast<int64_t>(std::min(static_cast<double>(now - before) * static_cast<double>(rounds), 0x1p60));
  };
  for (size_t i = 0; i < stats.max_by_category.size(); ++i)
    stats.max_by_category[i] += growth(stats.max_by_category[i], a_round_fewer_->max_by_category[i]);
  const int64_t more = growth(stats.max_allocated, a_round_fewer_->max_allocated);
  stats.max_allocated += more;
  stats.reserved = stats.max_reserved += more;
  return stats;
}

int64_t DryRun::simulated_microbatches() const {
  constexpr int64_t kFewestUnderGpipe = 64;  // enough for the activations to decide where the peak lies
  const int64_t round = rank_.config.parallel.pipeline;
  const int64_t fewest = rank_.config.parallel.schedule == ScheduleKind::gpipe ? kFewestUnderGpipe : 0;
  return std::min(microbatches(), std::max(kDryRunRounds * round, round_up(fewest, round)) + microbatches() % round);
}

void DryRun::step_of(int64_t microbatches) {
  Batch batch{.sequences = sequences_per_microbatch(rank_.config), .seq_length = rank_.config.data.seq_length};
  if (mask_options(rank_.config).lists_documents()) batch.document_starts = {0, static_cast<int32_t>(batch.size())};
  trainer_.step(std::vector(microbatches, batch), 1);
}

MemoryStats dry_run(const Config& config, const World& world, Backend& backend) {
  ShapeBackend shapes(backend);
  ShapeWorld shape_world(world);
  DryRun run(config, shape_world, shapes);
  run.step();
  return run.memory();
}

}  // namespace lockstep
