#include "training/plan/host_memory.h"

#include <algorithm>
#include <bit>
#include <map>

#include "core/batch.h"
#include "data/history.h"
#include "model/inventory.h"
#include "model/lora/targets.h"
#include "monitoring/monitors/catalogue.h"
#include "parallel/pipeline/schedule.h"

namespace lockstep {
namespace {

/// A Batch's vectors grow by doubling, so their capacity is rounded up to a power of two.
int64_t bytes_of_a_microbatch(const Config& config) {
  constexpr int64_t kAllocationOverhead = 32;
  const auto tokens = static_cast<uint64_t>(sequences_per_microbatch(config) * config.data.seq_length);
  const auto vector = static_cast<int64_t>(std::bit_ceil(tokens) * sizeof(int32_t)) + kAllocationOverhead;
  const int64_t vectors = mask_options(config).lists_documents() ? 5 : 4;
  return vectors * vector + 2 * int64_t{sizeof(Batch)};
}

/// Each rank makes the schedules of all stages, in three lists that grow by doubling.
int64_t schedule_bytes_of_a_microbatch(const ParallelConfig& parallel) {
  const int64_t stages = parallel.pipeline * parallel.chunks();
  const int64_t actions = stages == 1 ? 3 : 7;  // up to three computations, and four transfers
  return stages * actions * 3 * 2 * int64_t{sizeof(Action)};
}

double bytes_of_batches(const Config& config, int ranks) {
  const ParallelConfig& parallel = config.parallel;
  const int64_t replicas = ranks / (parallel.tensor * parallel.context * parallel.pipeline);
  const int64_t samples = config.training.global_batch_size;
  const int64_t microbatches = samples / replicas / config.training.micro_batch_size;
  // The next step's batches are prefetched during this step, which makes two. An evaluation's batches replace this
  // step's, and under ZeRO stage 3 or expert parallelism it makes a padded copy of them, which makes three.
  const int64_t steps = parallel.zero_stage == 3 || parallel.expert > 1 ? 3 : 2;
  const int64_t each = steps * bytes_of_a_microbatch(config) + schedule_bytes_of_a_microbatch(parallel);
  // Every rank lists the whole global batch, and for an alert does so again with the datasets' names.
  constexpr int64_t kBytesInTheOrder = sizeof(SampleId) + sizeof(std::pair<std::string, int64_t>);
  return static_cast<double>(microbatches) * static_cast<double>(each) +
         static_cast<double>(samples * kBytesInTheOrder);
}

/// The drift monitor's matrices are divided among the ranks, which hold their initial and present values in fp32.
double bytes_of_drift(const Config& config, int ranks) {
  if (config.monitoring.drift.empty()) return 0;
  const ModelSpec& spec = config.model;
  std::map<std::string, MatrixShape> shapes;
  for (const MatrixShape& matrix : inventory_of(spec).matrices) shapes[matrix.module] = matrix;
  double total = 0;
  double largest = 0;
  double gram = 0;  // one Gram matrix in fp64, for the singular values, and the solver's copy of it
  for (const std::string& module : modules_matching(spec, config.monitoring.drift)) {
    const auto& [name, rows, cols, stacked] = shapes.at(module);
    const auto elements = static_cast<double>(spec.lora ? spec.lora.rank * (rows + stacked * cols) : rows * cols);
    const auto side = static_cast<double>(spec.lora ? spec.lora.rank : std::min(rows / stacked, cols));
    total += elements;
    largest = std::max(largest, elements);
    gram = std::max(gram, 2 * side * side * sizeof(double));
  }
  return 2 * sizeof(float) * std::min(total, total / ranks + largest) + gram;
}

}  // namespace

HostMemoryNeed host_memory_of(const Config& config, int ranks) {
  const auto bounded = [](double bytes) { return static_cast<int64_t>(std::min(bytes, 0x1p59)); };
  return {.batches = bounded(bytes_of_batches(config, ranks)), .drift = bounded(bytes_of_drift(config, ranks))};
}

}  // namespace lockstep
