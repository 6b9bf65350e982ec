#pragma once

#include "model/layers/split_depth.h"

namespace lockstep {

/// Grouped-query attention's backward pass in a bitwise run.
///
/// A KV head's gradient is a sum over the query heads that share it, and those may be on several ranks. So the pass
/// runs as if each query head had a KV head of its own, and the sum is made afterwards, on one rank and in the heads'
/// order.
class GroupedHeads {
 public:
  GroupedHeads(const ModelContext& context, const AttentionSpec& spec);

  /// Repeats each KV head for the query heads that use it here: K | V [tokens, 2 × KV heads × head_size] ->
  /// [tokens, 2 × width].
  Buffer repeat(const Tensor& kv, int64_t width) const;
  /// Adds up the gradients of the repeats, [tokens, 2 × heads / tp × head_size], into `d_kv`. Where several tensor
  /// ranks hold one KV head, it is collective over them: the first gets the whole gradient, and the others get zeros.
  void sum(const Tensor& d_repeats, const Tensor& d_kv) const;

 private:
  /// A contiguous copy of [tokens, n], with `width` columns in a row.
  Buffer as_rows_of(int64_t width, const Tensor& x) const;

  const ModelContext& context_;
  int64_t head_size_;
  int64_t group_;  ///< the query heads for each KV head, in the whole model
  SplitDepth sharers_;
};

}  // namespace lockstep
