#include "model/families/family.h"

#include <algorithm>
#include <array>

namespace lockstep {

// Each of these is defined in the file named after its family, such as gpt2.cpp.
// NOLINTBEGIN(readability-redundant-declaration): the unity build may have met the definition already
Family gpt2_family();
Family llama_family();
Family mistral_family();
Family qwen2_family();
Family qwen3_family();
Family granite_family();
Family arcee_family();
Family gemma2_family();
Family gemma3_family();
Family phi3_family();
Family gpt_neox_family();
Family olmo2_family();
Family olmo3_family();
Family smollm3_family();
Family mixtral_family();
Family qwen2_moe_family();
Family qwen3_moe_family();
Family olmoe_family();
Family granitemoe_family();
Family gpt_oss_family();
Family deepseek_v3_family();
// NOLINTEND(readability-redundant-declaration)

std::span<const Family> families() {
  static const std::array all = {gpt2_family(),       llama_family(),   mistral_family(),    qwen2_family(),
                                 qwen3_family(),      granite_family(), arcee_family(),      gemma2_family(),
                                 gemma3_family(),     phi3_family(),    gpt_neox_family(),   olmo2_family(),
                                 olmo3_family(),      smollm3_family(), mixtral_family(),    qwen2_moe_family(),
                                 qwen3_moe_family(),  olmoe_family(),   granitemoe_family(), gpt_oss_family(),
                                 deepseek_v3_family()};
  return all;
}

const Family* find_family(std::string_view model_type) {
  const auto found = std::ranges::find(families(), model_type, &Family::model_type);
  return found == families().end() ? nullptr : &*found;
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const Family& family : families()) {
    if (family.apply_preset != nullptr) names.emplace_back(family.model_type);
  }
  return names;
}

KeyNames keys_beyond_llama(const ModelSpec& spec, const KeyNames& supported, const KeyNames& required) {
  KeyNames keys;
  const auto check = [&](std::string_view key, bool differs) {
    const bool is_required = std::ranges::count(required, key) > 0;
    if (differs != is_required && std::ranges::count(supported, key) == 0) keys.push_back(key);
  };
  check("model.num_experts", static_cast<bool>(spec.moe));
  check("model.position_embedding_type", spec.has_learned_positions());
  check("model.normalization", spec.normalization != ops::NormKind::rmsnorm);
  check("model.squared_relu", spec.squared_relu);
  check("model.geglu", spec.geglu);
  check("model.exact_gelu", spec.exact_gelu);
  check("model.clamped_swiglu", spec.clamped_swiglu);
  check("model.swiglu", !spec.swiglu);
  check("model.layernorm_zero_centered_gamma", spec.layernorm_zero_centered_gamma);
  check("model.norm_placement", spec.norm_placement != NormPlacement::pre);
  check("model.parallel_residual", spec.parallel_residual);
  check("model.multi_latent_attention", spec.multi_latent_attention);
  check("model.softmax_type", spec.softmax_type != SoftmaxType::vanilla);
  check("model.rotary_percent", !spec.multi_latent_attention && spec.rotary_channels() != spec.kv_channels);
  check("model.qk_layernorm", spec.qk_layernorm);
  check("model.qk_layernorm_across_heads", spec.qk_layernorm && spec.qk_layernorm_across_heads);
  const int64_t windowed = spec.windowed_layers();
  check("model.sliding_window", windowed > 0);
  check("model.window_attn_skip_freq", windowed > 0 && windowed < spec.num_layers);
  check("model.rotary_base_local", windowed > 0 && spec.rotary_base_local > 0 &&
                                       (spec.rotary_base_local != spec.rotary_base || !spec.rotary_scaling.is_none()));
  check("model.no_rope_freq", spec.no_rope_freq.count(spec.num_layers) > 0);
  check("model.attn_logit_softcapping", spec.attn_logit_softcapping > 0);
  check("model.final_logit_softcapping", spec.final_logit_softcapping > 0);
  check("model.scale_embeddings", spec.scale_embeddings);
  check("model.add_qkv_bias", spec.add_qkv_bias);
  check("model.add_bias_linear", spec.add_bias_linear);
  check("model.add_mlp_bias", spec.add_mlp_bias);
  check("model.embedding_multiplier", spec.embedding_multiplier != 1);
  check("model.residual_multiplier", spec.residual_multiplier != 1);
  check("model.attention_multiplier", spec.attention_multiplier != 0);
  check("model.logits_scaling", spec.logits_scaling != 1);
  const MoeSpec& moe = spec.moe;
  if (!moe) return keys;
  check("model.moe_layer_freq", spec.has_dense_layers());
  check("model.moe_shared_expert_intermediate_size", moe.shared_expert_intermediate_size > 0);
  check("model.moe_shared_expert_gate", moe.shared_expert_gate);
  check("model.moe_router_score_function", moe.router_score_function != ops::ScoreFunction::softmax);
  check("model.moe_router_pre_softmax", moe.router_pre_softmax);
  check("model.moe_router_topk_scaling_factor", moe.router_topk_scaling_factor != 1);
  check("model.moe_router_num_groups", moe.router_num_groups > 1);
  check("model.moe_router_logit_bias", moe.router_logit_bias);
  check("model.moe_router_enable_expert_bias", moe.router_enable_expert_bias);
  return keys;
}

}  // namespace lockstep
