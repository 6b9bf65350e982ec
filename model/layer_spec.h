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
  float dropout = 0;  ///< on the attention weights
};

/// A dense feed-forward block.
struct MlpSpec {
  int64_t ffn_size = 0;
  ops::ActivationKind activation = ops::ActivationKind::swiglu;
  bool bias = false;

  bool is_gated() const { return ops::is_gated(activation); }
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
  BranchSpec branch;                   ///< of each of the two
  bool has_parallel_branches = false;  ///< the MLP reads the layer's input, as attention does
};

}  // namespace lockstep
