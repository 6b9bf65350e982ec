// gpt-oss: experts with a clamped SwiGLU, attention sinks, a window on every other layer, and biases throughout.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "model/families/expert_fields.h"
#include "model/families/llama_like.h"

namespace lockstep {
namespace {

constexpr ExpertFields kGptOssExperts{.count = 128, .chosen = 4};

void apply_gpt_oss_preset(ModelSpec& spec) {
  apply_expert_preset(kGptOssExperts, spec);
  spec.swiglu = false;
  spec.clamped_swiglu = spec.add_bias_linear = spec.add_mlp_bias = spec.moe.router_logit_bias = true;
  spec.softmax_type = SoftmaxType::learnable;
}

ModelSpec read_gpt_oss(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {.num_hidden_layers = 36,
                                            .hidden_size = 2880,
                                            .num_attention_heads = 64,
                                            .intermediate_size = 2880,
                                            .vocab_size = 201088,
                                            .max_position_embeddings = 131072,
                                            .num_key_value_heads = 8,
                                            .head_dim = 64,
                                            .rms_norm_eps = 1e-5,
                                            .rope = RopeDefaults{.base = 150000}});
  apply_gpt_oss_preset(spec);
  for (const auto& [key, value] : {std::pair("swiglu_limit", 7.0), {"swiglu_alpha", 1.702}}) {
    if (fields.number(key, value) != value) fields.reject(key, fmt::format("Lockstep supports only {}", value));
  }
  if (!fields.has("rope_scaling") && !fields.has("rope_parameters"))
    spec.rotary_scaling = {.type = RopeType::yarn, .factor = 32, .original_length = 4096, .truncates = false};
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", true);
  read_layer_types(fields, read_window_size(fields, 128), LayerMarks::every(2, false), spec);
  read_experts(fields, kGptOssExperts, spec);
  return spec;
}

void write_gpt_oss(const ModelSpec& spec, nlohmann::json& config) {
  write_with_experts(spec, kGptOssExperts, config);
  write_layer_types(spec, config);
  config["sliding_window"] = spec.sliding_window > 0 ? spec.sliding_window : spec.max_position_embeddings;
  config["attention_bias"] = spec.add_bias_linear;
  if (spec.rotary_scaling.is_none()) config["rope_scaling"] = {{"rope_type", "default"}};  // null would mean YaRN
}

KeyNames unsupported_by_gpt_oss(const ModelSpec& spec) {
  KeyNames keys = keys_beyond_llama(
      spec, {"model.sliding_window", "model.window_attn_skip_freq", "model.add_qkv_bias", "model.add_bias_linear"},
      {"model.num_experts", "model.clamped_swiglu", "model.swiglu", "model.softmax_type", "model.add_mlp_bias",
       "model.moe_router_logit_bias"});
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  return keys;
}

std::optional<hugging_face::Location> locate_in_gpt_oss(const ModelSpec& spec, const std::string& module) {
  if (spec.family != "gpt_oss") return std::nullopt;
  return hugging_face::locate_in_layer(module, "model.layers.", {{"mlp.gate", {"mlp.router"}}});
}

constexpr hugging_face::ExpertLayout kGptOssLayout{.form = hugging_face::ExpertLayout::Form::transposed,
                                                   .router = "mlp.router",
                                                   .gate = "mlp.experts.gate_up_proj",
                                                   .down = "mlp.experts.down_proj"};
constexpr hugging_face::ExpertLayout kMxfp4Layout{.form = hugging_face::ExpertLayout::Form::interleaved,
                                                  .router = "mlp.router",
                                                  .gate = "mlp.experts.gate_up_proj_blocks",
                                                  .down = "mlp.experts.down_proj_blocks"};

}  // namespace

Family gpt_oss_family() {
  return {.model_type = "gpt_oss",
          .architecture = "GptOssForCausalLM",
          .read_config = read_gpt_oss,
          .write_config = write_gpt_oss,
          .unsupported_keys = unsupported_by_gpt_oss,
          .locate = locate_in_gpt_oss,
          .apply_preset = apply_gpt_oss_preset,
          .expert_layouts = {kGptOssLayout, kMxfp4Layout}};
}

}  // namespace lockstep
