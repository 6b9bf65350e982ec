#include "training/model_shard.h"

#include <algorithm>
#include <array>

namespace lockstep {
namespace {

Groups connect_groups(RankContext& rank, const Config& config, ParameterGroup group) {
  const ParallelConfig& parallel = config.parallel;
  const ModelConfig& model = config.model;
  const int64_t tokens = std::min(sequences_per_microbatch(config) * config.data.seq_length, kMiB);  // avoids overflow
  const Groups::Options options{
      .kv_heads = model.num_key_value_heads,
      .shards_optimizer = parallel.zero_stage > 0,
      .overlaps = parallel.overlap_communication,
      .ties_embeddings = model.ties_embeddings(),
      .has_virtual_stages = parallel.chunks() > 1,
      .activation_bytes = tokens * model.hidden_size * size_of(working_dtype(config)),
      .weight_gradient_bytes = model.hidden_size * model.ffn_hidden_size * size_of(DType::fp32),
      .is_bitwise = config.run.bitwise,
      .exchanges_heads = model.qk_layernorm && model.qk_layernorm_across_heads,
      .has_experts = static_cast<bool>(model.moe),
      .gathers_matrices = config.optimizer.type == OptimizerType::muon,
      .gathers_scores = config.is_dpo() || config.has_a_custom_loss(),
      .is_frozen = group == ParameterGroup::frozen};
  return {rank.world, rank.backend, rank.timeline, make_grid(config, rank.world.place()), options};
}

/// How a microbatch's tokens are cut into chunks, so that one chunk's GEMM overlaps another's tensor-parallel
/// collective. A GPU has SMs to spare for a collective, and its GEMMs keep their speed down to a few thousand tokens. A
/// CPU's cores would do the copying themselves, and pack the weights again for each chunk.
TokenChunking chunking_for(const Config& config) {
  if (config.parallel.tensor_chunks > 0) return {.most_chunks = config.parallel.tensor_chunks};
  return config.run.device == Device::cuda ? TokenChunking{.most_chunks = 4, .fewest_tokens = 4096} : TokenChunking();
}

}  // namespace

ModelShard::ModelShard(RankContext& rank, const Config& config, ParameterGroup group)
    : rank_(rank),
      inventory_(inventory_of(config.model)),
      groups_(connect_groups(rank, config, group)),
      table_(rank.backend, working_dtype(config), static_cast<int>(config.parallel.zero_stage), rank.grid.replicas(),
             config.model.moe ? std::optional(groups_.grid.expert_replicas()) : std::nullopt),
      gatherer_(
          table_, replicas(),
          rank.grid.pipeline().is_first() ? WeightGatherer::Pace::one_unit_ahead : WeightGatherer::Pace::all_at_once),
      context_{.spec = config.model,
               .backend = rank.backend,
               .groups = groups_,
               .table = table_,
               .weights = gatherer_,
               .linear_numbers = inventory_.linear_numbers,
               .dtype = working_dtype(config),
               .sequence_parallel = config.parallel.sequence_parallel,
               .chunking = chunking_for(config),
               .is_frozen = group == ParameterGroup::frozen},
      rotary_(rank.backend) {
  const Axis pipeline = rank.grid.pipeline();
  const std::vector<int64_t> counts = layers_by_stage(config);
  for (const auto& [name, length] : inventory_.buffers) table_.declare_buffer(name, length);
  Range layers;
  for (int64_t stage = 0; stage < std::ssize(counts); ++stage) {
    layers = {layers.end, layers.end + counts[stage]};
    if (stage % pipeline.size != pipeline.rank) continue;
    chunks_.emplace_back(context_, rotary_,
                         StagePlan{.layers = layers,
                                   .has_embedding = stage == 0,
                                   .has_head = stage == std::ssize(counts) - 1,
                                   .recompute = config.training.recompute,
                                   .recomputed_layers = recomputed_layers(config, layers.size())});
  }
  table_.allocate_weights();
}

void ModelShard::run(ScheduleKind schedule, std::span<const Batch> batches, const StageRunner::Settings& settings,
                     ModelShard* teacher) {
  const Axis pipeline = rank_.grid.pipeline();
  const PipelineShape shape{pipeline.size, static_cast<int>(chunks_.size()), std::ssize(batches)};
  Schedule& actions = schedules_[{schedule, shape.microbatches}];
  if (actions.empty()) actions = make_schedules(schedule, shape)[pipeline.rank];

  StageRunner runner(
      {context_, chunks_},
      teacher != nullptr ? std::optional(ModelChunks{teacher->context_, teacher->chunks_}) : std::nullopt, batches,
      settings);
  gatherer_.begin_pass();
  if (teacher != nullptr) teacher->gatherer_.begin_pass();
  run_schedule(actions, runner, *groups_.pipeline, rank_.timeline);
  if (teacher != nullptr) teacher->gatherer_.end_pass();
  gatherer_.end_pass();
}

}  // namespace lockstep
