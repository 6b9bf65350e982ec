// Rotary position embeddings (RoPE) and attention.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <cmath>
#include <string_view>

#include "core/random.h"
#include "core/tensor.h"

namespace lockstep::ops {

/// Precomputes RoPE's table for r rotated channels. Row p holds the cosines, then the sines, of the angles p ×
/// frequencies[i], each times `amplitude`. They are computed in fp64.
struct RotaryTable {
  static constexpr std::string_view kName = "rotary_table";
  Tensor table;        ///< fp32 [positions, r], overwritten
  Tensor frequencies;  ///< fp64 [1, r / 2], in turns for each position
  double amplitude = 1;
  bool operator==(const RotaryTable&) const = default;
};

/// Applies RoPE in place to the first r channels of every head. Channel i pairs with channel i + r/2 ("rotate half"):
/// (x₁, x₂) becomes (x₁ cos − x₂ sin, x₂ cos + x₁ sin).
struct Rotary {
  static constexpr std::string_view kName = "rotary";
  Tensor x;          ///< [T, heads × head_size], updated in place
  Tensor positions;  ///< int32 [1, T]: each token's row of the table
  Tensor table;      ///< fp32 [positions, r], from RotaryTable
  int64_t head_size = 0;
  bool inverse = false;  ///< rotates by the opposite angle, which is the backward pass
  bool operator==(const Rotary&) const = default;
};

/// The softmax scale, which multiplies q · k: `multiplier`, or 1/√head_size if that is 0.
inline float score_scale(float multiplier, int64_t head_size) {
  return multiplier > 0 ? multiplier : 1.0F / std::sqrt(static_cast<float>(head_size));
}

/// Causal grouped-query attention: out = dropout(softmax(scale × q kᵀ)) v, for each head of each sequence. The T rows
/// are whole sequences of `seq_length` tokens. Query head h uses KV head h / (heads / kv_heads).
struct Attention {
  static constexpr std::string_view kName = "attention";
  Tensor q;  ///< [T, heads × head_size]
  Tensor k;  ///< [T, kv_heads × head_size]
  Tensor v;  ///< like k
  /// The attention mask, int32 [1, T]: position i of a sequence attends to positions first_visible[i] to i. The values
  /// must not decrease within a sequence.
  Tensor first_visible;
  Tensor out;  ///< like q, overwritten
  Tensor lse;  ///< fp32 [T, heads], overwritten: the log-sum-exp of each query's scaled scores
  int64_t seq_length = 0;
  int64_t head_size = 0;
  Dropout dropout;
  int64_t first_head = 0;  ///< the global number of q's first head, for dropout
  /// int32 [1, documents + 1]: the same mask as FlashAttention's cu_seqlens, which is the token at which each document
  /// starts, and then T. It may be absent only if every sequence is one document.
  Tensor document_starts;
  /// A sliding window: if not 0, a query sees only the last `window` tokens, its own included.
  int64_t window = 0;
  int64_t longest_document = 0;  ///< an upper bound on a document's tokens; 0 if none is known
  float multiplier = 0;          ///< see `score_scale`
  float soft_cap = 0;            ///< if not 0, a scaled score s becomes soft_cap × tanh(s / soft_cap)

  float scale() const { return score_scale(multiplier, head_size); }
  int64_t sequences() const { return q.rows() / seq_length; }
  int64_t heads() const { return q.cols() / head_size; }
  int64_t kv_heads() const { return k.cols() / head_size; }
  bool operator==(const Attention&) const = default;
};

/// Attention's backward pass: the gradients of q, k and v. It recomputes the softmax from q, k and the saved `lse`.
struct AttentionBackward {
  static constexpr std::string_view kName = "attention_backward";
  Attention forward;  ///< the forward op as it was run; all its tensors are inputs here
  Tensor d_out;       ///< like q
  Tensor d_q;         ///< like q, overwritten
  Tensor d_k;         ///< like k, overwritten: summed over the query heads that share a KV head
  Tensor d_v;         ///< like v, overwritten: summed as d_k is
  bool operator==(const AttentionBackward&) const = default;
};

/// Gives each head of a finished attention a sink: one more logit in its softmax, which has no value.
///   lse′ = log(exp(lse) + exp(sink)),  out′ = out × exp(lse − lse′)
/// AttentionBackward is right as it is for lse′ and out′. Given `d_out`, this op reads those two, changes neither, and
/// writes each token's term of the sinks' gradient: −exp(sink − lse′) × (d_out · out′).
struct AttentionSinks {
  static constexpr std::string_view kName = "attention_sinks";
  Tensor sinks;  ///< [1, heads]
  Tensor out;    ///< [T, heads × head_size], updated in place
  Tensor lse;    ///< fp32 [T, heads], updated in place
  Tensor d_out;  ///< like `out`, optional
  Tensor terms;  ///< like `lse`, with `d_out`: overwritten

  int64_t head_size() const { return out.cols() / sinks.cols(); }
  bool operator==(const AttentionSinks&) const = default;
};

/// One decoding step over a KV cache: out = softmax(scale × q kᵀ) v for each head of a single token. It has no mask, so
/// `k` and `v` must hold only the tokens that the query may attend to.
struct DecodeAttention {
  static constexpr std::string_view kName = "decode_attention";
  Tensor q;    ///< [1, heads × head_size]
  Tensor k;    ///< [keys, kv_heads × head_size]
  Tensor v;    ///< like k
  Tensor out;  ///< like q, overwritten
  int64_t head_size = 0;
  float multiplier = 0;  ///< see `score_scale`
  float soft_cap = 0;    ///< if not 0, a scaled score s becomes soft_cap × tanh(s / soft_cap)
  Tensor lse;            ///< fp32 [1, heads], optional, overwritten: as Attention's

  float scale() const { return score_scale(multiplier, head_size); }
  int64_t heads() const { return q.cols() / head_size; }
  int64_t kv_heads() const { return k.cols() / head_size; }
  bool operator==(const DecodeAttention&) const = default;
};

}  // namespace lockstep::ops
