#pragma once

#include <string>
#include <vector>

#include "model/layer_spec.h"

namespace lockstep {

// The names of the two modules that have a row for each token.
inline constexpr const char* kWordEmbedding = "model.embed_tokens";
inline constexpr const char* kOutputHead = "lm_head";

/// Whether a module, or a tensor, is of the stacked experts of a layer.
inline bool is_of_routed_experts(const std::string& name) { return name.find(".mlp.experts.") != std::string::npos; }
inline bool is_a_router(const std::string& module) {
  return module.ends_with(".mlp.gate") || module.ends_with(".shared_expert_gate");
}

enum class PositionKind : std::uint8_t { learned_absolute, rope };

/// Where a layer has norms: before each of its two blocks, after each, or in both places.
enum class NormPlacement : std::uint8_t { pre, post, both };

/// A 0 or a 1 for each layer. A short list repeats.
struct LayerMarks {
  std::vector<int64_t> marks;

  /// `last` on every `period`th layer, and the opposite on the others.
  static LayerMarks every(int64_t period, bool last);
  /// The shortest list that repeats as `all`, so that equal marks are also written alike.
  static LayerMarks shortest(std::vector<int64_t> all);

  bool at(int64_t layer) const { return marks[layer % std::ssize(marks)] != 0; }
  /// How many of the first `layers` are marked.
  int64_t count(int64_t layers) const;
};

enum class SoftmaxType : std::uint8_t { vanilla, learnable };

/// Activation checkpointing: which activations a layer frees after its forward pass, and recomputes for its backward
/// pass.
enum class Recompute : std::uint8_t {
  none,
  selective,  ///< those that need no GEMM: the norms' outputs and the MLP's activation
  full        ///< all but the layer's input
};

/// LoRA: each target's weight W acts as W + scale × B A. Only A, B and the `modules_to_save` train.
struct LoraSpec {
  int64_t rank = 0;  ///< 0: no LoRA, and the whole model trains
  double alpha = 0;
  double dropout = 0;                                 ///< on A's input
  std::vector<std::string> targets = {"all-linear"};  ///< module names, as in peft's `target_modules`
  std::vector<std::string> modules_to_save;

  explicit operator bool() const { return rank > 0; }
  float scale() const { return static_cast<float>(alpha / static_cast<double>(rank)); }
};

/// The keys of a mixture of experts. But for `num_experts`, each is `model.moe_` and the member's name.
struct MoeSpec {
  int64_t num_experts = 0;  ///< 0: the model is dense
  int64_t router_topk = 2;
  int64_t ffn_hidden_size = 0;
  LayerMarks layer_freq{{1}};
  int64_t shared_expert_intermediate_size = 0;
  bool shared_expert_gate = false;
  ops::ScoreFunction router_score_function = ops::ScoreFunction::softmax;
  bool router_pre_softmax = false;
  double router_topk_scaling_factor = 1;
  int64_t router_num_groups = 1;
  int64_t router_group_topk = 1;
  bool router_logit_bias = false;
  bool router_enable_expert_bias = false;
  double aux_loss_coeff = 0.01;
  double z_loss_coeff = 0;
  double router_bias_update_rate = 0;

  explicit operator bool() const { return num_experts > 0; }
};

/// A decoder-only transformer, whole and independent of any layout: an embedding, a list of layers, a norm and an
/// output head.
///
/// The members are the config's `model.` keys themselves, with their defaults, which make a Llama.
/// training/config/schema.cpp binds them, and says what each means. A size of 0 has yet to be derived.
struct ModelSpec {
  std::string family = "llama";  ///< it gives the other keys' defaults, and may have tensor names of its own
  int64_t num_layers = 0;
  int64_t hidden_size = 0;
  int64_t num_attention_heads = 0;
  int64_t num_key_value_heads = 0;
  int64_t kv_channels = 0;  ///< the size of a head
  int64_t ffn_hidden_size = 0;
  int64_t vocab_size = 0;
  int64_t make_vocab_size_divisible_by = 128;
  ops::NormKind normalization = ops::NormKind::rmsnorm;
  double norm_epsilon = 1e-5;
  bool layernorm_zero_centered_gamma = false;
  NormPlacement norm_placement = NormPlacement::pre;
  bool parallel_residual = false;
  bool swiglu = true;
  bool geglu = false;
  bool exact_gelu = false;
  bool squared_relu = false;
  bool clamped_swiglu = false;
  PositionKind position_embedding_type = PositionKind::rope;
  int64_t max_position_embeddings = 0;
  double rotary_percent = 1.0;
  double rotary_base = 10000;
  double rotary_base_local = 0;  ///< 0: the layers with a window rotate as the others do
  RotaryScaling rotary_scaling;
  LayerMarks no_rope_freq{{0}};
  int64_t sliding_window = 0;
  LayerMarks window_attn_skip_freq{{1}};
  bool qk_layernorm = false;
  bool qk_layernorm_across_heads = false;
  SoftmaxType softmax_type = SoftmaxType::vanilla;
  bool multi_latent_attention = false;
  int64_t q_lora_rank = 0;
  int64_t kv_lora_rank = 512;
  int64_t qk_head_dim = 128;
  int64_t qk_pos_emb_head_dim = 64;
  int64_t v_head_dim = 128;
  bool rotary_interleaved = false;
  bool add_bias_linear = false;
  bool add_qkv_bias = false;
  bool add_mlp_bias = false;
  int64_t padding_idx = -1;
  bool untie_embeddings_and_output_weights = true;
  bool scale_embeddings = false;
  double embedding_multiplier = 1;
  double residual_multiplier = 1;
  double attention_multiplier = 0;  ///< 0: 1/√kv_channels
  double logits_scaling = 1;
  double attn_logit_softcapping = 0;
  double final_logit_softcapping = 0;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  double init_method_std = 0.02;
  // Deviations for particular matrices. Where they are negative, `init_method_std` decides.
  double embedding_init_method_std = -1;
  double residual_init_method_std = -1;
  double head_init_method_std = -1;
  MoeSpec moe;
  LoraSpec lora;

  /// What each layer computes, first to last. This is the only place where config keys become layer specs.
  std::vector<LayerSpec> layers() const;

  NormSpec norm() const { return {normalization, static_cast<float>(norm_epsilon), layernorm_zero_centered_gamma}; }
  ops::ActivationKind activation() const;
  /// How many of each head's channels RoPE rotates.
  int64_t rotary_channels() const;
  bool has_window(int64_t layer) const { return sliding_window > 0 && window_attn_skip_freq.at(layer); }
  int64_t windowed_layers() const { return sliding_window > 0 ? window_attn_skip_freq.count(num_layers) : 0; }
  bool has_experts(int64_t layer) const { return moe && moe.layer_freq.at(layer); }
  int64_t expert_layers() const { return moe ? moe.layer_freq.count(num_layers) : 0; }
  bool has_dense_layers() const { return expert_layers() < num_layers; }
  bool has_learned_positions() const { return position_embedding_type == PositionKind::learned_absolute; }
  bool ties_embeddings() const { return !untie_embeddings_and_output_weights; }
  int64_t padded_vocab_size(int64_t tensor_ranks) const {
    return round_up(vocab_size, make_vocab_size_divisible_by * tensor_ranks);
  }
};

}  // namespace lockstep
