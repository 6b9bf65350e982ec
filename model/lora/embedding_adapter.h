#pragma once

#include "model/context.h"
#include "model/microbatch.h"

namespace lockstep {

/// The LoRA adapter of the word embedding: E[token] + scale × A[token] Bᵀ. As in peft, it is A that starts at zero, and
/// there is no dropout.
///
///   A  [vocabulary / tp, r]  split by rows, as E is
///   B  [hidden, r]           replicated
///
/// The backward pass all-reduces the lookups A[token], which are small. Every tensor rank then has B's whole gradient.
class EmbeddingAdapter {
 public:
  /// `ids` are the rows that this rank holds, and `padding` more follow them. It begins a unit of its own.
  EmbeddingAdapter(const ModelContext& context, Range ids, int64_t padding);

  const Slot& a() const { return a_; }

  /// Adds the adapter's part to `lookups` [tokens, hidden], for the tokens whose rows this rank holds.
  void forward(const Tensor& lookups, const Microbatch& batch) const;
  /// Adds to the gradient of B, and returns that of A[token], [tokens, r]. Collective over the tensor group.
  Buffer backward(const Tensor& d_y, const Microbatch& batch) const;

 private:
  /// scale × A[token], with zeros for the tokens of other ranks.
  Buffer look_up(const Microbatch& batch) const;
  void scale(const Tensor& low_rank) const;

  const ModelContext& context_;
  Range ids_;
  Slot a_;
  Slot b_;
};

}  // namespace lockstep
