#include "model/spec.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

LayerMarks LayerMarks::every(int64_t period, bool last) {
  std::vector<int64_t> marks(period, last ? 0 : 1);
  marks.back() = last ? 1 : 0;
  return {marks};
}

LayerMarks LayerMarks::shortest(std::vector<int64_t> all) {
  int64_t period = 1;
  while (!std::equal(all.begin() + period, all.end(), all.begin())) ++period;
  all.resize(period);
  return {all};
}

int64_t LayerMarks::count(int64_t layers) const {
  int64_t marked = 0;
  for (int64_t layer = 0; layer < layers; ++layer) marked += at(layer) ? 1 : 0;
  return marked;
}

namespace {

MixtureSpec mixture_of(const ModelSpec& spec) {
  const MoeSpec& moe = spec.moe;
  return {.router = {.experts = moe.num_experts,
                     .chosen = moe.router_topk,
                     .rule = {.scores = moe.router_score_function,
                              .renormalizes = !moe.router_pre_softmax,
                              .scale = static_cast<float>(moe.router_topk_scaling_factor),
                              .groups = moe.router_num_groups,
                              .chosen_groups = moe.router_group_topk},
                     .bias = moe.router_logit_bias,
                     .balancing_bias = moe.router_enable_expert_bias},
          .expert = {moe.ffn_hidden_size, spec.activation(), spec.add_mlp_bias},
          .shared_size = moe.shared_expert_intermediate_size,
          .shared_gate = moe.shared_expert_gate};
}

}  // namespace

std::vector<LayerSpec> ModelSpec::layers() const {
  LayerSpec common{
      .attention = {.heads = num_attention_heads,
                    .kv_heads = num_key_value_heads,
                    .head_size = kv_channels,
                    .multiplier = static_cast<float>(attention_multiplier),
                    .soft_cap = static_cast<float>(attn_logit_softcapping),
                    .qk_norm_spans_heads = qk_layernorm && qk_layernorm_across_heads,
                    .qkv_bias = add_qkv_bias,
                    .output_bias = add_bias_linear,
                    .dropout = static_cast<float>(attention_dropout),
                    .has_sinks = softmax_type == SoftmaxType::learnable},
      .mlp = {ffn_hidden_size, activation(), add_mlp_bias},
      .branch = {.multiplier = static_cast<float>(residual_multiplier), .dropout = static_cast<float>(hidden_dropout)},
      .has_parallel_branches = parallel_residual};
  if (multi_latent_attention)
    common.attention.latent = {q_lora_rank,         kv_lora_rank, qk_head_dim,
                               qk_pos_emb_head_dim, v_head_dim,   rotary_interleaved};
  if (qk_layernorm) common.attention.qk_norm = norm();
  if (norm_placement != NormPlacement::post) common.branch.pre_norm = norm();
  if (norm_placement != NormPlacement::pre) common.branch.post_norm = norm();

  std::vector<LayerSpec> all(num_layers, common);
  for (int64_t layer = 0; layer < num_layers; ++layer) {
    if (has_experts(layer)) all[layer].mixture = mixture_of(*this);
    AttentionSpec& attention = all[layer].attention;
    if (has_window(layer)) attention.window = sliding_window;
    if (has_learned_positions() || no_rope_freq.at(layer)) continue;
    attention.rotary = has_window(layer) && rotary_base_local > 0
                           ? RotarySpec{rotary_channels(), rotary_base_local}
                           : RotarySpec{rotary_channels(), rotary_base, rotary_scaling};
  }
  return all;
}

ops::ActivationKind ModelSpec::activation() const {
  if (squared_relu) return ops::ActivationKind::squared_relu;
  if (clamped_swiglu) return ops::ActivationKind::clamped_swiglu;
  if (geglu) return ops::ActivationKind::geglu;
  if (exact_gelu) return ops::ActivationKind::exact_gelu;
  return swiglu ? ops::ActivationKind::swiglu : ops::ActivationKind::gelu;
}

int64_t ModelSpec::rotary_channels() const {
  if (multi_latent_attention) return qk_pos_emb_head_dim;
  constexpr double kNudge = 1e-9;  // keeps 0.29 × 100 from becoming 28
  return static_cast<int64_t>(std::floor(static_cast<double>(kv_channels) * rotary_percent + kNudge));
}

}  // namespace lockstep
