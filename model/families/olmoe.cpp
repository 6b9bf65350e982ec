// OLMoE: experts in every layer, and QK norms over all heads together. Unlike OLMo 2, its norms come before the blocks.
#include <nlohmann/json.hpp>

#include "model/families/expert_fields.h"
#include "model/families/llama_like.h"

namespace lockstep {
namespace {

constexpr ExpertFields kOlmoeExperts{.count_field = "num_experts", .count = 64, .chosen = 8, .loss_coefficient = 0.01};

void apply_olmoe_preset(ModelSpec& spec) {
  apply_expert_preset(kOlmoeExperts, spec);
  spec.qk_layernorm = spec.qk_layernorm_across_heads = spec.moe.router_pre_softmax = true;
}

ModelSpec read_olmoe(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {.num_hidden_layers = 16,
                                            .hidden_size = 2048,
                                            .num_attention_heads = 16,
                                            .intermediate_size = 2048,
                                            .vocab_size = 50304,
                                            .max_position_embeddings = 4096,
                                            .rms_norm_eps = 1e-5,
                                            .pad_token_id = 1});
  apply_olmoe_preset(spec);
  fields.require_empty("clip_qkv", "Lockstep does not clamp Q, K and V");
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", false);
  read_experts(fields, kOlmoeExperts, spec);
  read_renormalizing(fields, false, spec);
  return spec;
}

void write_olmoe(const ModelSpec& spec, nlohmann::json& config) {
  write_with_experts(spec, kOlmoeExperts, config);
  config["attention_bias"] = spec.add_bias_linear;
  config["norm_topk_prob"] = !spec.moe.router_pre_softmax;
}

KeyNames unsupported_by_olmoe(const ModelSpec& spec) {
  KeyNames keys =
      keys_beyond_llama(spec, {"model.add_qkv_bias", "model.add_bias_linear", "model.moe_router_pre_softmax"},
                        {"model.num_experts", "model.qk_layernorm", "model.qk_layernorm_across_heads"});
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  if (spec.kv_channels * spec.num_attention_heads != spec.hidden_size) keys.emplace_back("model.kv_channels");
  return keys;
}

}  // namespace

Family olmoe_family() {
  return {.model_type = "olmoe",
          .architecture = "OlmoeForCausalLM",
          .read_config = read_olmoe,
          .write_config = write_olmoe,
          .unsupported_keys = unsupported_by_olmoe,
          .apply_preset = apply_olmoe_preset,
          .expert_layouts = {{}, hugging_face::kFusedExperts}};
}

}  // namespace lockstep
