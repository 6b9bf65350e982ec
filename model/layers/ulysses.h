#pragma once

#include "model/microbatch.h"

namespace lockstep {

/// Context parallelism as in DeepSpeed-Ulysses. Outside attention a context rank has some of the tokens and all of its
/// tensor rank's heads. Attention needs whole sequences, so inside it the rank has all tokens and some of the heads.
///
///   by tokens  [tokens, heads × head_size]
///   by heads   [tokens × cp, heads / cp × head_size]
///
/// Each change of layout is one all-to-all over the context group, and its backward pass is the opposite all-to-all.
/// `QkNorm` makes the same change among the tensor ranks.
class UlyssesAllToAll {
 public:
  /// `heads` has this tensor rank's head count for each of the parts that lie side by side, such as Q, K and V. A part
  /// with fewer heads than there are context ranks replicates each head on several ranks.
  UlyssesAllToAll(const ModelContext& context, Communicator& group, const std::vector<int64_t>& heads,
                  int64_t head_size);

  /// The two all-to-alls, collective over the group. `to_tokens` sums the replicas of a head, as gradients
  /// need.
  Buffer to_heads(const Tensor& by_tokens) const;
  Buffer to_tokens(const Tensor& by_heads) const;

 private:
  struct Part {
    int64_t first;      ///< its first column in the layout by tokens
    int64_t own_first;  ///< its first column in the layout by heads
    int64_t width;      ///< its columns in the layout by heads
    int64_t sharers;    ///< how many ranks get the same heads

    Tensor of_rank(const Tensor& by_tokens, int rank) const {
      return by_tokens.slice_cols(first + rank / sharers * width, width);
    }
  };

  /// The all-to-all itself. Both tensors are cp equal ranges of rows: range r of `from` goes to rank r, and range r of
  /// `to` comes from rank r.
  void exchange(const Tensor& from, const Tensor& to) const;

  const ModelContext& context_;
  Communicator& group_;
  std::vector<Part> parts_;
  int64_t width_by_tokens_ = 0;
  int64_t width_by_heads_ = 0;
};

}  // namespace lockstep
