#include "training/dry_run.h"

#include <algorithm>

#include "core/error.h"
#include "core/host.h"
#include "core/shape_backend.h"
#include "parallel/shape_job.h"
#include "training/trainer.h"

namespace lockstep {
namespace {

std::string advice_for(const MemoryStats& stats) {
  const auto bytes_of = [&](MemoryCategory category) { return stats.max_by_category[static_cast<size_t>(category)]; };
  const int64_t lasting =
      bytes_of(MemoryCategory::weights) + bytes_of(MemoryCategory::gradients) + bytes_of(MemoryCategory::optimizer);
  const int64_t passing = stats.max_allocated - lasting;
  return fmt::format(
      "Each holds about {} of weights, gradients and optimizer state, and {} of activations and buffers. {}",
      format_bytes(lasting), format_bytes(passing),
      lasting > passing ? "Use a smaller model, or spread it over more devices with parallel.zero_stage, "
                          "parallel.tensor or parallel.pipeline"
                        : "Lower training.micro_batch_size or data.seq_length, or use training.recompute, "
                          "parallel.sequence_parallel or parallel.context");
}

}  // namespace

MemoryStats dry_run(const Config& config, const Job& job, Backend& backend) {
  ShapeBackend shapes(backend);
  const std::unique_ptr<Job> shape_job = make_shape_job(job);
  Trainer trainer(config, *shape_job, shapes);

  const BatchShare share = trainer.batch_share();
  int64_t microbatches = share.microbatches();
  // Once the pipeline is full, further rounds of microbatches only repeat what has gone before.
  const int64_t round = config.parallel.pipeline;
  if (config.parallel.schedule != ScheduleKind::gpipe)
    microbatches = std::min(microbatches, 6 * round + microbatches % round);
  Batch batch{.sequences = share.micro_batch_size, .seq_length = share.seq_length};
  if (mask_options(config).lists_documents()) batch.document_starts = {0, static_cast<int32_t>(batch.size())};
  trainer.step(std::vector(microbatches, batch), 1);
  return shapes.memory_stats();
}

void require_enough_memory(const Config& config, const Placement& placement) {
  Job& job = *placement.job;
  Backend& backend = *placement.backend;
  MemoryStats own;
  together(job, [&] { own = dry_run(config, job, backend); });
  const std::vector<int64_t> needs = all_gather_values(job, own.max_reserved);
  together(job, [&] {
    if (config.run.device == Device::cpu && own.max_reserved > address_space_left()) {
      refuse("{}: the model is too large for the memory that `ulimit -v` allows: a rank needs {}. {}", config.source,
             format_bytes(own.max_reserved), advice_for(own));
    }
    double needed = 0;
    for (const int rank : placement.memory_sharers) needed += static_cast<double>(needs[rank]);
    const int64_t available = backend.available_bytes();
    if (needed <= static_cast<double>(available)) return;
    const size_t sharers = placement.memory_sharers.size();
    refuse("{}: the model is too large for the memory of {}: {} {:.2f} GiB, and {} is available. {}", config.source,
           config.run.device == Device::cuda ? "a GPU" : "a host",
           sharers == 1 ? "a rank needs" : fmt::format("the {} ranks that share it need", sharers), needed / kGiB,
           format_bytes(available), advice_for(own));
  });
}

}  // namespace lockstep
