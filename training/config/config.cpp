#include "training/config/config.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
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

ModelSpec model_spec(const Config& config) {
  const ModelConfig& model = config.model;
  // The nudge keeps 0.29 × 100 from becoming 28.
  const double rotating = std::floor(static_cast<double>(model.kv_channels) * model.rotary_percent + 1e-9);
  return {.layers = model.num_layers,
          .hidden = model.hidden_size,
          .heads = model.num_attention_heads,
          .kv_heads = model.num_key_value_heads,
          .head_size = model.kv_channels,
          .ffn = model.ffn_hidden_size,
          .vocabulary = model.vocab_size,
          .vocabulary_multiple = model.make_vocab_size_divisible_by,
          .norm = model.normalization,
          .norm_epsilon = static_cast<float>(model.norm_epsilon),
          .activation = model.swiglu ? ops::ActivationKind::swiglu : ops::ActivationKind::gelu,
          .positions = model.position_embedding_type,
          .max_positions = model.max_position_embeddings,
          .rotary_channels = static_cast<int64_t>(rotating),
          .rotary_base = model.rotary_base,
          .rotary_scaling = model.rotary_scaling,
          .sliding_window = model.sliding_window,
          .qk_norm = model.qk_layernorm,
          .qkv_bias = model.add_qkv_bias,
          .output_bias = model.add_bias_linear,
          .mlp_bias = model.add_mlp_bias,
          .padding_id = model.padding_idx,
          .tied_embeddings = !model.untie_embeddings_and_output_weights,
          .hidden_dropout = static_cast<float>(model.hidden_dropout),
          .attention_dropout = static_cast<float>(model.attention_dropout),
          .initial_deviation = static_cast<float>(model.init_method_std),
          .lora = config.lora};
}

ModelConfig model_config(const ModelSpec& spec) {
  const bool rotates = spec.positions == PositionKind::rope;
  return {
      .family = rotates ? Family::llama : Family::gpt2,
      .num_layers = spec.layers,
      .hidden_size = spec.hidden,
      .num_attention_heads = spec.heads,
      .num_key_value_heads = spec.kv_heads,
      .kv_channels = spec.head_size,
      .ffn_hidden_size = spec.ffn,
      .vocab_size = spec.vocabulary,
      .normalization = spec.norm,
      .norm_epsilon = spec.norm_epsilon,
      .swiglu = spec.gated(),
      .position_embedding_type = spec.positions,
      .max_position_embeddings = spec.max_positions,
      .rotary_percent = rotates ? static_cast<double>(spec.rotary_channels) / static_cast<double>(spec.head_size) : 1,
      .rotary_base = rotates ? spec.rotary_base : ModelConfig().rotary_base,
      .rotary_scaling = spec.rotary_scaling,
      .sliding_window = spec.sliding_window,
      .qk_layernorm = spec.qk_norm,
      .add_bias_linear = spec.output_bias,
      .add_qkv_bias = spec.qkv_bias,
      .add_mlp_bias = spec.mlp_bias,
      .padding_idx = spec.padding_id,
      .untie_embeddings_and_output_weights = !spec.tied_embeddings};
}

DType working_dtype(const Config& config) {
  require(config.run.precision != Precision::automatic, "run.precision is not resolved yet");
  const Precision precision = config.run.precision;
  return precision == Precision::fp32 ? DType::fp32 : precision == Precision::fp16 ? DType::fp16 : DType::bf16;
}

std::string_view precision_name(const Config& config) {
  return config.run.precision == Precision::fp8 ? "fp8" : name_of(working_dtype(config));
}

std::vector<int64_t> layers_by_stage(const Config& config) {
  const ParallelConfig& parallel = config.parallel;
  if (!parallel.stage_layers.empty() && parallel.pipeline > 1) return parallel.stage_layers;
  return balance_layers(model_spec(config), config.data.seq_length, static_cast<int>(parallel.pipeline),
                        static_cast<int>(parallel.chunks()));
}

int64_t recomputed_layers(const Config& config, int64_t layers) {
  const int64_t limit = config.training.recompute_num_layers;
  return config.training.recompute == Recompute::none ? 0 : limit > 0 ? std::min(limit, layers) : layers;
}

MaskOptions mask_options(const Config& config) {
  const DataConfig& data = config.data;
  return {static_cast<int32_t>(data.eod_token), data.reset_position_ids, data.reset_attention_mask, data.eod_mask_loss,
          config.model.sliding_window,          data.has_examples};
}

bool is_evaluation_due(const Config& config, int64_t step) {
  const TrainingConfig& training = config.training;
  return config.data.has_validation() && (step % training.eval_interval == 0 || step == training.train_iters);
}

RandomKey random_stream(const Config& config, std::string_view name) {
  return RandomKey{static_cast<uint64_t>(config.run.seed)}.fold(name);
}

RandomKey weights_stream(int64_t seed) { return RandomKey{static_cast<uint64_t>(seed)}.fold("weights"); }

}  // namespace lockstep
