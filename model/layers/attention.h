#pragma once

#include "model/layers/grouped_heads.h"
#include "model/layers/latent_heads.h"
#include "model/layers/parallel_linear.h"
#include "model/layers/qk_norm.h"
#include "model/layers/rotary.h"
#include "model/layers/ulysses.h"

namespace lockstep {

/// Causal self-attention, multi-head or grouped-query, with the heads split among the tensor ranks and again among the
/// context ranks. See model/context.h for the notation.
///
///   Q, K, V = x W_qkvᵀ                      column-parallel: each tensor rank makes heads / tp whole heads
///   Q, K    = RoPE(norm(Q)), RoPE(norm(K))  if the spec has RoPE, and QK norm
///   O       = softmax(Q Kᵀ / √head_size + mask) V, head by head; the spec may change the scale, and cap the scores
///   y       = O W_oᵀ                        row-parallel
///
/// With latent attention, `LatentHeads` makes Q, K and V from narrower projections.
///
/// x and y are [tokens / sp, hidden]. The scores are never stored: as in FlashAttention, the backward pass recomputes
/// them from Q, K and each row's log-sum-exp.
///
/// Over the tensor group the only collectives are the two linear layers': one all-reduce in each direction, or with
/// sequence parallelism all-gathers and reduce-scatters. Over the context group (Ulysses) the forward pass has two
/// all-to-alls, of QKV and of O, and the backward pass three, of dO, O and dQKV.
///
/// Where the ranks outnumber the KV heads, each KV head is replicated on the ranks whose query heads use it. A
/// rank then has one KV head, where the shapes here say a fraction of one.
class Attention {
 public:
  struct Saved {
    /// [tokens × cp, this rank's Q | K | V], after RoPE; `backward_input` replaces it with the gradient of the QKV
    /// projection's output.
    Buffer qkv;
    Buffer attention_output;  ///< [tokens, heads / tp × head_size]: the output projection's input
    Buffer lse;               ///< fp32 [tokens × cp, heads / (tp × cp)]: the log-sum-exp of each row of scores
    LatentHeads::Saved latent;
    QkNorm::Saved q_norm;
    QkNorm::Saved k_norm;
    Linear::Saved qkv_projection;
    Linear::Saved output_projection;
  };

  Attention(const ModelContext& context, const AttentionSpec& spec, RotaryTables& rotary, int64_t layer,
            const std::string& name);

  /// The linear layer that reads the block's input, and the one that writes its output.
  const ColumnParallelLinear& qkv_projection() const { return qkv_; }
  const RowParallelLinear& output_projection() const { return output_; }

  /// Returns y without `output_projection().bias()`. The caller adds that bias, and computes its gradient.
  Buffer forward(const Tensor& x, const Microbatch& batch, Saved& saved) const;
  /// Returns d_x, [tokens / sp, hidden]. With `WeightGradients::later`, `backward_weight` must follow.
  Buffer backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                        WeightGradients when) const;
  void backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const;

 private:
  Tensor qk_of(const Tensor& qkv) const {
    return qkv.slice_cols(0, q_channels_.held.size() + kv_channels_.held.size());
  }
  /// The sinks of the heads that this rank attends with, `count` of them.
  Slot own_sinks(const Microbatch& batch, int64_t count) const;
  /// The attention op on `saved.qkv`. The backward op is built from the same description.
  ops::Attention op_for(const Microbatch& batch, const Saved& saved, const Tensor& out) const;
  /// The backward pass of that op, from its output and that output's gradient, both by heads. Returns the gradient of
  /// Q | K | V by heads, with `grouped_` for a KV head of each query head's own.
  Buffer attend_backward(const Microbatch& batch, const Saved& saved, const Tensor& out, const Tensor& d_out) const;
  /// Brings that gradient to the layout of the QKV projection's output, which sums the gradients of a repeated KV head.
  Buffer as_projected(Buffer d_qkv, const Microbatch& batch) const;

  const ModelContext& context_;
  AttentionSpec spec_;
  const Rotary* rotary_;  ///< null without rotary positions
  int64_t layer_;
  Extent q_channels_;
  Extent kv_channels_;
  ColumnParallelLinear qkv_;
  std::unique_ptr<LatentHeads> latent_;
  std::optional<QkNorm> q_norm_;
  std::optional<QkNorm> k_norm_;
  RowParallelLinear output_;
  Slot sinks_;
  std::optional<GroupedHeads> grouped_;  ///< only in a bitwise run, and if heads share a KV head
  UlyssesAllToAll qkv_exchange_;
  UlyssesAllToAll repeated_exchange_;  ///< for `grouped_`
  UlyssesAllToAll output_exchange_;
};

}  // namespace lockstep
