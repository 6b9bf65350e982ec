#include "training/plan/rough_model.h"

#include <algorithm>

#include "model/partition.h"
#include "training/plan/headroom.h"
#include "training/plan/simulated_step.h"

namespace lockstep {
namespace {

/// The communicators that every rank has: one for each axis of the grid, and one for the gradient norm, if they have
/// several ranks.
int64_t fewest_communicators(const Config& config, int ranks) {
  const ParallelConfig& parallel = config.parallel;
  const int64_t model_ranks = parallel.tensor * parallel.pipeline;
  const std::array<int64_t, 5> sizes = {parallel.tensor, parallel.context, parallel.pipeline, ranks / model_ranks,
                                        parallel.zero_stage > 0 ? ranks : model_ranks};
  return std::ranges::count_if(sizes, [](int64_t size) { return size > 1; });
}

/// The routed experts' share of a rank's parameters in a layer that has them.
double experts_share_of(Config config) {
  if (!config.model.moe) return 0;
  config.model.num_layers = 1;
  config.model.moe.layer_freq = {{1}};
  double experts = 0;
  double dense = 0;
  for (const ParameterSpec& spec : inventory_of(config.model).parameters) {
    if (spec.name.starts_with("model.layers."))
      (spec.experts > 0 ? experts : dense) += static_cast<double>(spec.elements());
  }
  experts /= static_cast<double>(config.parallel.expert);
  return experts / (experts + dense / static_cast<double>(config.parallel.tensor));
}

}  // namespace

RoughModel::Part RoughModel::Part::plus(double times, const Part& other) const {
  return {seconds + times * other.seconds, weights + times * other.weights, gradients + times * other.gradients,
          optimizer + times * other.optimizer, activations + times * other.activations};
}

/// One layout's figures, as real numbers.
struct RoughModel::Case {
  Case(RoughModel& model, const Config& config)
      : parts(model.parts_of(config)),
        layers(model.layers_of(config)),
        zero(config.parallel.zero_stage),
        stages(static_cast<double>(config.parallel.pipeline)),
        chunks(static_cast<double>(config.parallel.chunks())),
        tensor(static_cast<double>(config.parallel.tensor)),
        replicas(model.ranks_ / stages / tensor),
        shards(1 / ((1 - parts.experts_share) / replicas +
                    parts.experts_share * static_cast<double>(config.parallel.expert) / (replicas * tensor))),
        microbatches(static_cast<double>(microbatches_per_step(config, model.ranks_))),
        defers(config.parallel.schedule == ScheduleKind::zero_bubble) {}

  /// A stage at either end has the embedding or the head.
  Part with_an_end(double count) const {
    return Part().plus(count, parts.layer).plus(stages > 1 ? 0.5 : 1, parts.ends);
  }

  const Parts& parts;
  const Layers& layers;
  int64_t zero;
  double stages;
  double chunks;
  double tensor;
  double replicas;
  double shards;  ///< what ZeRO divides by: the replicas, of which the experts have another number
  double microbatches;
  bool defers;
};

RoughModel::Guess RoughModel::guess(const Config& config) {
  const Case layout(*this, config);
  const double sharers = std::min(static_cast<double>(hardware_.memory_sharers()), layout.replicas * layout.tensor);
  const double room = std::min(static_cast<double>(hardware_.memory_bytes()) / sharers, hardware_.rank_limit_bytes);
  const int64_t headroom = hardware_.is_gpu() ? Headroom{fewest_communicators(config, ranks_)}.bytes() : 0;
  return {seconds_of(layout), bytes_of(layout) + static_cast<double>(headroom) <= room};
}

double RoughModel::bytes_of(const Case& layout) {
  const Part& layer = layout.parts.layer;
  const int64_t zero = layout.zero;
  const auto persistent = [&](double count) {
    const Part part = layout.with_an_end(count);
    const auto share = [&](int64_t from_stage) { return zero >= from_stage ? 1 / layout.shards : 1; };
    const double buffers = std::min(count, 2.0) * ((zero >= 2 ? layer.gradients : 0) + (zero == 3 ? layer.weights : 0));
    return part.optimizer * share(1) + part.gradients * share(2) + part.weights * share(3) + buffers;
  };
  const double lead = layout.stages + (layout.chunks > 1 ? (layout.stages - 1) / layout.chunks : 0);
  const auto [first, last, most] = layout.layers;
  return std::max(persistent(first) + std::min(layout.microbatches, lead) * first * layer.activations,
                  persistent(last) + last * layer.activations + (zero < 2 ? layout.parts.ends.activations : 0));
}

double RoughModel::seconds_of(const Case& layout) const {
  const Part& layer = layout.parts.layer;
  const Part& ends = layout.parts.ends;
  const int64_t zero = layout.zero;
  const double busiest =
      std::max(layout.layers.most * layer.seconds, layout.layers.last * layer.seconds + ends.seconds);
  const double idle = (layout.stages - 1) * layout.layers.last * layer.seconds / (layout.defers ? 3 : layout.chunks);
  const double passes = layout.microbatches * busiest + idle;

  const auto on_a_host = static_cast<double>(hardware_.ranks_per_host);
  const double network_adapters = std::max(on_a_host / layout.tensor, 1.0);
  const double gb_per_sec = layout.replicas * layout.tensor <= on_a_host
                                ? hardware_.host.gb_per_sec
                                : std::min(hardware_.host.gb_per_sec, network_adapters * hardware_.network.gb_per_sec);
  const double a_byte = (1 - 1 / layout.shards) / (1e9 * gb_per_sec);
  const Part part = layout.with_an_end(layout.layers.first);
  const double reductions = zero == 0 ? 2 : zero == 1 ? 1 : layout.microbatches * (layout.defers ? 2 : 1);
  const double gathers = zero == 0 ? 0 : zero < 3 ? 1 : 2 * layout.microbatches;
  const double traffic = a_byte * (reductions * part.gradients + gathers * part.weights);
  // A GPU overlaps this traffic with the forward and backward passes, except each pass's first all-gather.
  const double hidden = !hardware_.is_gpu() ? 0 : zero >= 2 ? passes : busiest;
  const double first_gathers = zero == 3 ? a_byte * gathers * layout.chunks * layer.weights : 0;
  const double update = 9 * part.gradients / (zero > 0 ? layout.shards : 1) / (1e9 * hardware_.optimizer_gb_per_sec);
  return passes + std::max(traffic - hidden, first_gathers) + update;
}

/// The difference between a model of two layers and a model of one is a layer.
const RoughModel::Parts& RoughModel::parts_of(const Config& config) {
  const ParallelConfig& parallel = config.parallel;
  const std::tuple key(parallel.tensor, parallel.context, parallel.expert, parallel.sequence_parallel,
                       config.training.micro_batch_size, config.training.recompute);
  if (const auto known = parts_.find(key); known != parts_.end()) return known->second;
  const Part one = simulate_whole_model(config, 1);
  const Part layer = simulate_whole_model(config, 2).plus(-1, one);
  return parts_[key] = {layer, one.plus(-1, layer), experts_share_of(config)};
}

const RoughModel::Layers& RoughModel::layers_of(const Config& config) {
  const auto [entry, is_new] = layers_.try_emplace(config.parallel.pipeline);
  if (!is_new) return entry->second;
  const std::vector<int64_t> counts =
      balance_layers(config.model, config.data.seq_length, static_cast<int>(config.parallel.pipeline), 1);
  return entry->second = {static_cast<double>(counts.front()), static_cast<double>(counts.back()),
                          static_cast<double>(std::ranges::max(counts))};
}

RoughModel::Part RoughModel::simulate_whole_model(Config config, int64_t layers) const {
  ParallelConfig& parallel = config.parallel;
  parallel = {.tensor = parallel.tensor,
              .context = parallel.context,
              .expert = parallel.expert,
              .sequence_parallel = parallel.sequence_parallel,
              .ddp_bucket_size = std::numeric_limits<int64_t>::max(),  // keeps the gradient reduction out of the passes
              .overlap_communication = parallel.overlap_communication};
  if (config.has_teacher()) {  // it keeps its share of the layers
    int64_t& depth = config.distill.model.num_layers;
    depth = std::max<int64_t>(layers * depth / config.model.num_layers, 1);
  }
  config.model.num_layers = layers;
  config.model.moe.layer_freq = {{1}};
  const int64_t ranks = parallel.fewest_ranks();
  config.training.global_batch_size = config.training.micro_batch_size * ranks / (parallel.tensor * parallel.context);
  const SimulatedStep whole(config, static_cast<int>(ranks), 0, hardware_);
  const auto held = [&](MemoryCategory category) { return static_cast<double>(whole.memory.max_of(category)); };
  return {whole.passes.seconds, held(MemoryCategory::weights), held(MemoryCategory::gradients),
          held(MemoryCategory::optimizer), held(MemoryCategory::activations)};
}

}  // namespace lockstep
