#include "training/config/config.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "lockstep/data.h"
#include "model/partition.h"
#include "training/config/schema.h"

namespace lockstep {

bool Config::is_given(std::string_view key) const {
  require(is_key(key), "there is no key {}", key);
  return origins.contains(key);
}

void Config::reject(std::string_view key, const std::string& problem) const {
  refuse("{}: {} {}", is_given(key) ? origins.find(key)->second : source, key, problem);
}

Precision automatic_precision(const Config& config, bool has_bf16) {
  // A bitwise run must not train differently on a CPU that happens to have other instructions.
  return has_bf16 && (!config.run.bitwise || config.run.device != Device::cpu) ? Precision::bf16 : Precision::fp32;
}

DType working_dtype(const Config& config) {
  require(config.run.precision != Precision::automatic, "run.precision is not resolved yet");
  const Precision precision = config.run.precision;
  return precision == Precision::fp32 ? DType::fp32 : precision == Precision::fp16 ? DType::fp16 : DType::bf16;
}

std::string_view precision_name(const Config& config) {
  return config.run.precision == Precision::fp8 ? "fp8" : name_of(working_dtype(config));
}

Grid make_grid(const Config& config, Axis place) {
  const ParallelConfig& parallel = config.parallel;
  return {place, static_cast<int>(parallel.tensor), static_cast<int>(parallel.pipeline),
          static_cast<int>(parallel.context), static_cast<int>(parallel.expert)};
}

int64_t microbatches_per_step(const Config& config, int ranks) {
  return config.training.global_batch_size / make_grid(config, {0, ranks}).data().size /
         config.training.micro_batch_size;
}

std::vector<int64_t> layers_by_stage(const Config& config) {
  const ParallelConfig& parallel = config.parallel;
  if (!parallel.stage_layers.empty() && parallel.pipeline > 1) return parallel.stage_layers;
  return balance_layers(config.model, config.data.seq_length, static_cast<int>(parallel.pipeline),
                        static_cast<int>(parallel.chunks()));
}

int64_t recomputed_layers(const Config& config, int64_t layers) {
  const int64_t limit = config.training.recompute_num_layers;
  return config.training.recompute == Recompute::none ? 0 : limit > 0 ? std::min(limit, layers) : layers;
}

MaskOptions mask_options(const Config& config) {
  const DataConfig& data = config.data;
  return {static_cast<int32_t>(data.eod_token), data.reset_position_ids, data.reset_attention_mask, data.eod_mask_loss,
          data.has_examples};
}

int64_t sequences_per_sample(const Config& config) {
  if (config.is_dpo()) return 2;
  const std::vector<DatasetEntry>& train = config.data.train;
  return !train.empty() && train.front().custom ? train.front().custom->sequences_per_sample : 1;
}

Config config_of_teacher(const Config& config) {
  Config teacher = config;
  teacher.model = {config.distill.model, config.distill.teacher};
  // The two heads' shards of the vocabulary must be the same.
  teacher.model.make_vocab_size_divisible_by = config.model.make_vocab_size_divisible_by;
  teacher.training.objective = ObjectiveKind::cross_entropy;
  teacher.training.recompute = Recompute::none;
  teacher.run.gelu_epilogue = false;
  teacher.optimizer.type = OptimizerType::adamw;
  teacher.optimizer.groups.clear();
  teacher.parallel.stage_layers.clear();
  if (teacher.parallel.zero_stage < 3) teacher.parallel.zero_stage = 0;  // the lower stages shard only what trains
  if (!teacher.model.moe) teacher.parallel.expert = 1;
  return teacher;
}

bool is_skipped(const Config& config, int64_t step) {
  return std::ranges::any_of(config.training.skip_iters, [&](Range steps) { return steps.contains(step); });
}

bool is_evaluation_due(const Config& config, int64_t step) {
  const TrainingConfig& training = config.training;
  return config.data.has_validation() && (step % training.eval_interval == 0 || step == training.train_iters);
}

RandomKey random_key(const Config& config, std::string_view purpose) {
  return RandomKey{static_cast<uint64_t>(config.run.seed)}.fold(purpose);
}

RandomKey dropout_key(const Config& config, int64_t step) { return random_key(config, "dropout").fold(step); }

RandomKey init_key(int64_t seed) { return RandomKey{static_cast<uint64_t>(seed)}.fold("weights"); }

}  // namespace lockstep
