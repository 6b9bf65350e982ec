// Vocabulary-parallel cross entropy, in two halves with an all-gather of the softmax statistics between them.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/tensor.h"

namespace lockstep::ops {

/// The logits of T tokens for one shard of the vocabulary, and their labels.
struct LogitShard {
  Tensor logits;     ///< [T, n]; only the first `vocabulary.size()` columns are real, the rest padding
  Tensor labels;     ///< int32 [1, T]: ids in the whole vocabulary; negative where the loss is masked
  Range vocabulary;  ///< the ids that this shard's columns stand for
  bool operator==(const LogitShard&) const = default;
};

/// One token's softmax statistics over a shard: one row of LogitStats' output.
struct LogitSummary {
  static constexpr int64_t kFields = 3;
  float max;      ///< the largest logit; the lowest finite float if the shard is all padding
  float sum_exp;  ///< Σ exp(logit − max)
  float target;   ///< the label's logit, or 0 if another shard has it
};

/// The first half of cross entropy: computes each token's LogitSummary over this shard of the vocabulary.
struct LogitStats {
  static constexpr std::string_view kName = "logit_stats";
  LogitShard shard;
  Tensor stats;  ///< fp32 [T, 3], contiguous, overwritten
  bool operator==(const LogitStats&) const = default;
};

/// The second half of cross entropy: loss_sum += Σ (logsumexp(logits) − the label's logit), over the tokens that have a
/// label. With `gradient`, the logits are overwritten in place with scale × (softmax − one-hot label), and with 0 in
/// the padding and for masked tokens.
///
/// The z-loss of a token with a label is logsumexp(logits)². The gradient includes that of z_weight × the z-loss, which
/// multiplies the softmax by 1 + 2 × z_weight × logsumexp(logits).
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";
  LogitShard shard;
  Tensor stats;     ///< fp32 [shards × T, 3], contiguous: every shard's LogitStats, one after another
  Tensor loss_sum;  ///< fp64 [1, 1], +=; optional with `losses`
  bool gradient = false;
  float scale = 1;
  bool computes_stats = false;  ///< for a single shard: the op writes `stats` itself, so LogitStats is not run
  Tensor losses;                ///< fp32 [1, T], optional, overwritten: each token's loss, and 0 for a masked one
  float z_weight = 0;
  Tensor z_sum;     ///< optional: what `loss_sum` is for the z-loss, without `z_weight`
  Tensor z_losses;  ///< optional: what `losses` is for the z-loss
  bool operator==(const CrossEntropy&) const = default;
};

}  // namespace lockstep::ops
