// What one transformer layer computes. The classes in model/layers/ are built from these, and know nothing of families.
#pragma once

#include <optional>

#include "core/ops/op.h"
#include "model/rotary_spec.h"

namespace lockstep {

struct NormSpec {
  ops::NormKind kind = ops::NormKind::rmsnorm;
  float epsilon = 0;
  bool is_zero_centred = false;  ///< the stored weight is the gain less 1
};

/// DeepSeek's latent attention, whose heads come from narrow, normalised projections of the input. A head's query and
/// key are `plain_channels` and `rotary_channels`, and all heads share the key's rotary part.
struct LatentSpec {
  int64_t q_rank = 0;  ///< 0: the queries are projected directly
  int64_t kv_rank = 0;
  int64_t plain_channels = 0;
  int64_t rotary_channels = 0;
  int64_t value_channels = 0;   ///< at most the other two together
  bool is_interleaved = false;  ///< rotary channel 2i pairs with 2i + 1
};

/// Causal grouped-query attention.
struct AttentionSpec {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;    ///< the most tokens that a query sees, itself included; 0: all
  float multiplier = 0;  ///< the factor on the scores; 0: 1/√head_size
  float soft_cap = 0;    ///< 0: none; else a scaled score s becomes soft_cap × tanh(s / soft_cap)
  std::optional<RotarySpec> rotary;
  std::optional<NormSpec> qk_norm;   ///< on each head's queries and keys, before RoPE
  bool qk_norm_spans_heads = false;  ///< it is one norm over all the queries, and one over all the keys
  bool qkv_bias = false;
  bool output_bias = false;
  float dropout = 0;       ///< on the attention weights
  bool has_sinks = false;  ///< each head's softmax has one more, learned logit
  std::optional<LatentSpec> latent;

  int64_t value_size() const { return latent ? latent->value_channels : head_size; }
};

/// A dense feed-forward block.
struct MlpSpec {
  int64_t ffn_size = 0;
  ops::ActivationKind activation = ops::ActivationKind::swiglu;
  bool bias = false;

  bool is_gated() const { return ops::is_gated(activation); }
  int64_t up_size() const { return is_gated() ? 2 * ffn_size : ffn_size; }
};

struct RouterSpec {
  int64_t experts = 0;
  int64_t chosen = 0;  ///< by each token
  ops::RoutingRule rule;
  bool bias = false;            ///< on the logits
  bool balancing_bias = false;  ///< a buffer that is added to the scores for the choice alone
};

/// A mixture of experts, each of which is an MLP.
struct MixtureSpec {
  RouterSpec router;
  MlpSpec expert;
  int64_t shared_size = 0;   ///< the inner width of an expert that every token takes; 0: there is none
  bool shared_gate = false;  ///< its output is multiplied by sigmoid(v · x)
};

/// What surrounds attention or the MLP: x + multiplier × dropout(post_norm(block(pre_norm(x)))).
struct BranchSpec {
  std::optional<NormSpec> pre_norm;
  std::optional<NormSpec> post_norm;
  float multiplier = 1;
  float dropout = 0;
};

struct LayerSpec {
  AttentionSpec attention;
  MlpSpec mlp;
  std::optional<MixtureSpec> mixture;  ///< in place of `mlp`
  BranchSpec branch;                   ///< of each of the two
  bool has_parallel_branches = false;  ///< the MLP reads the layer's input, as attention does

  /// The inner channels that a token goes through.
  int64_t active_ffn_size() const {
    return mixture ? mixture->router.chosen * mixture->expert.ffn_size + mixture->shared_size : mlp.ffn_size;
  }
};

}  // namespace lockstep
