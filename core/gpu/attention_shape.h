#pragma once

#include "core/ops/op.h"

namespace lockstep {

/// An Attention or AttentionBackward op without its tensors: all that decides which kernels take it.
struct AttentionShape {
  bool backward = false;
  DType dtype = DType::bf16;
  int64_t sequences = 1;
  int64_t seq_length = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;            ///< 0: none
  int64_t longest_document = 0;  ///< 0: the sequences are not packed with documents
  bool has_dropout = false;
  float multiplier = 0;  ///< as in ops::Attention
  float soft_cap = 0;

  static AttentionShape of(const Op& op) {
    const ops::Attention& attention = *attention_of(op);
    const int64_t longest = attention.longest_document > 0 ? attention.longest_document : attention.seq_length;
    return {.backward = std::holds_alternative<ops::AttentionBackward>(op),
            .dtype = attention.q.dtype(),
            .sequences = attention.sequences(),
            .seq_length = attention.seq_length,
            .heads = attention.heads(),
            .kv_heads = attention.kv_heads(),
            .head_size = attention.head_size,
            .window = attention.window,
            .longest_document = attention.document_starts ? longest : 0,
            .has_dropout = attention.dropout.active(),
            .multiplier = attention.multiplier,
            .soft_cap = attention.soft_cap};
  }

  bool is_packed() const { return longest_document > 0; }
  int64_t tokens() const { return sequences * seq_length; }
  AttentionShape forward() const {
    AttentionShape shape = *this;
    shape.backward = false;
    return shape;
  }
  bool operator==(const AttentionShape&) const = default;
};

}  // namespace lockstep
