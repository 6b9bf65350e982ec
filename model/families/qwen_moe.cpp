// Qwen2-MoE and Qwen3-MoE: their dense namesakes, with experts in some or all layers. Qwen2's also has a gated shared
// expert.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "model/families/expert_fields.h"
#include "model/families/llama_like.h"

namespace lockstep {
namespace {

constexpr ExpertFields kQwen2Experts{"num_experts", 60, 4, "moe_intermediate_size", 1408};
constexpr ExpertFields kQwen3Experts{"num_experts", 128, 8, "moe_intermediate_size", 768};

void apply_qwen2_moe_preset(ModelSpec& spec) {
  apply_expert_preset(kQwen2Experts, spec);
  spec.add_qkv_bias = spec.moe.router_pre_softmax = spec.moe.shared_expert_gate = true;
}

void apply_qwen3_moe_preset(ModelSpec& spec) {
  apply_expert_preset(kQwen3Experts, spec);
  spec.qk_layernorm = true;
}

ModelSpec read_qwen_moe(const ConfigFields& fields, LlamaDefaults defaults, const ExpertFields& own) {
  defaults.num_hidden_layers = 24;
  defaults.hidden_size = 2048;
  defaults.vocab_size = 151936;
  defaults.max_position_embeddings = 32768;
  ModelSpec spec = read_llama_like(fields, defaults);
  const int64_t step = fields.count("decoder_sparse_step", 1, kMostLayers);
  const std::vector<int64_t> dense = fields.indices("mlp_only_layers", kMostLayers);
  std::vector<int64_t> marks(spec.num_layers);
  for (int64_t layer = 0; layer < spec.num_layers; ++layer)
    marks[layer] = (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0 ? 1 : 0;
  spec.moe.layer_freq = LayerMarks::shortest(marks);
  read_experts(fields, own, spec);
  read_renormalizing(fields, false, spec);
  return spec;
}

int64_t window_in_use(const ConfigFields& fields) {
  return fields.flag("use_sliding_window", false) ? read_window_size(fields, 4096) : 0;
}

ModelSpec read_qwen2_moe(const ConfigFields& fields) {
  ModelSpec spec = read_qwen_moe(
      fields, {.num_attention_heads = 16, .intermediate_size = 5632, .num_key_value_heads = 16}, kQwen2Experts);
  spec.add_qkv_bias = fields.flag("qkv_bias", true);
  spec.moe.shared_expert_intermediate_size = fields.count("shared_expert_intermediate_size", 5632, 4 * kWidest);
  spec.moe.shared_expert_gate = true;
  // Unlike in Qwen2, every other layer below this one has the window.
  const int64_t end = fields.count("max_window_layers", 28, kLargestTokenId, 0);
  LayerMarks usual{std::vector<int64_t>(spec.num_layers)};
  for (int64_t layer = 0; layer < std::min(end, spec.num_layers); layer += 2) usual.marks[layer] = 1;
  read_layer_types(fields, window_in_use(fields), usual, spec);
  return spec;
}

ModelSpec read_qwen3_moe(const ConfigFields& fields) {
  ModelSpec spec = read_qwen_moe(fields, {.intermediate_size = 6144, .num_key_value_heads = 4}, kQwen3Experts);
  spec.qk_layernorm = true;
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", false);
  spec.sliding_window = window_in_use(fields);
  return spec;
}

void write_qwen_moe(const ModelSpec& spec, const ExpertFields& own, nlohmann::json& config) {
  write_with_experts(spec, own, config);
  config["norm_topk_prob"] = !spec.moe.router_pre_softmax;
  config["decoder_sparse_step"] = 1;
  nlohmann::json& dense = config["mlp_only_layers"] = nlohmann::json::array();
  for (int64_t layer = 0; layer < spec.num_layers; ++layer) {
    if (!spec.has_experts(layer)) dense.push_back(layer);
  }
  config["use_sliding_window"] = spec.windowed_layers() > 0;
  config["sliding_window"] = window_size_of(spec);
}

void write_qwen2_moe(const ModelSpec& spec, nlohmann::json& config) {
  write_qwen_moe(spec, kQwen2Experts, config);
  write_layer_types(spec, config);
  config["qkv_bias"] = spec.add_qkv_bias;
  config["shared_expert_intermediate_size"] = spec.moe.shared_expert_intermediate_size;
}

void write_qwen3_moe(const ModelSpec& spec, nlohmann::json& config) {
  write_qwen_moe(spec, kQwen3Experts, config);
  config["attention_bias"] = spec.add_bias_linear;
}

KeyNames unsupported_by_qwen2_moe(const ModelSpec& spec) {
  return keys_beyond_llama(
      spec,
      {"model.sliding_window", "model.window_attn_skip_freq", "model.add_qkv_bias", "model.moe_layer_freq",
       "model.moe_router_pre_softmax"},
      {"model.num_experts", "model.moe_shared_expert_intermediate_size", "model.moe_shared_expert_gate"});
}

KeyNames unsupported_by_qwen3_moe(const ModelSpec& spec) {
  KeyNames keys = keys_beyond_llama(spec,
                                    {"model.sliding_window", "model.add_qkv_bias", "model.add_bias_linear",
                                     "model.moe_layer_freq", "model.moe_router_pre_softmax"},
                                    {"model.num_experts", "model.qk_layernorm"});
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  return keys;
}

std::optional<hugging_face::Location> locate_in_qwen2_moe(const ModelSpec& spec, const std::string& module) {
  const size_t at = module.find(".shared_experts.");
  if (spec.family != "qwen2_moe" || at == std::string::npos) return std::nullopt;
  return hugging_face::Location{module.substr(0, at) + ".shared_expert" + module.substr(module.rfind('.'))};
}

}  // namespace

Family qwen2_moe_family() {
  return {.model_type = "qwen2_moe",
          .architecture = "Qwen2MoeForCausalLM",
          .read_config = read_qwen2_moe,
          .write_config = write_qwen2_moe,
          .unsupported_keys = unsupported_by_qwen2_moe,
          .locate = locate_in_qwen2_moe,
          .apply_preset = apply_qwen2_moe_preset,
          .expert_layouts = {{}, hugging_face::kFusedExperts}};
}

Family qwen3_moe_family() {
  return {.model_type = "qwen3_moe",
          .architecture = "Qwen3MoeForCausalLM",
          .read_config = read_qwen3_moe,
          .write_config = write_qwen3_moe,
          .unsupported_keys = unsupported_by_qwen3_moe,
          .apply_preset = apply_qwen3_moe_preset,
          .expert_layouts = {{}, hugging_face::kFusedExperts}};
}

}  // namespace lockstep
