// Vocabulary-parallel cross entropy and KL divergence, each in two halves with an all-gather of the softmax statistics
// between them; and the statistics behind the metrics of predictions.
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
  Tensor loss_sum;  ///< fp64 [1, 1], optional, +=
  bool gradient = false;
  float scale = 1;
  bool computes_stats = false;  ///< for a single shard: the op writes `stats` itself, so LogitStats is not run
  Tensor losses;                ///< fp32 [1, T], optional, overwritten: each token's loss, and 0 for a masked one
  float z_weight = 0;
  Tensor z_sum;     ///< optional: what `loss_sum` is for the z-loss, without `z_weight`
  Tensor z_losses;  ///< optional: what `losses` is for the z-loss
  Tensor weights;   ///< fp32 [1, T], optional: each token's own factor on `scale`
  bool operator==(const CrossEntropy&) const = default;
};

/// A student's and a teacher's logits for the same tokens and the same shard of the vocabulary. Below, s and t are
/// those logits divided by the temperature.
struct LogitPair {
  LogitShard student;
  Tensor teacher;  ///< like `student.logits`
  float temperature = 1;
  bool operator==(const LogitPair&) const = default;
};

/// One token's statistics of a LogitPair over a shard: one row of KlStats' output.
struct KlSummary {
  static constexpr int64_t kFields = 5;
  float student_max;  ///< the largest logit, not divided; the lowest finite float if the shard is all padding
  float teacher_max;
  float student_sum;  ///< Σ exp(s − max s)
  float teacher_sum;  ///< Σ exp(t − max t)
  float gap_sum;      ///< Σ exp(t − max t) × ((t − max t) − (s − max s))
};

/// The first half of the KL divergence: computes each token's KlSummary over this shard of the vocabulary.
struct KlStats {
  static constexpr std::string_view kName = "kl_stats";
  LogitPair logits;
  Tensor stats;  ///< fp32 [T, 5], contiguous, overwritten
  bool operator==(const KlStats&) const = default;
};

/// The second half: each token's KL(p ‖ q), where p = softmax(t) and q = softmax(s). With `gradient`, the *teacher's*
/// logits are overwritten with the gradient of the student's, scale × (q − p) / temperature, and with 0 in the padding
/// and for masked tokens. The student's stay, for a cross entropy.
struct KlDivergence {
  static constexpr std::string_view kName = "kl_divergence";
  LogitPair logits;
  Tensor stats;   ///< fp32 [shards × T, 5], contiguous: every shard's KlStats, one after another
  Tensor losses;  ///< fp32 [1, T], overwritten; 0 for a masked token
  bool gradient = false;
  float scale = 1;
  bool operator==(const KlDivergence&) const = default;
};

/// One row of PredictionStats' output. The three logits are the lowest finite float where the shard has no such id.
struct PredictionSummary {
  static constexpr int64_t kFields = 6;
  float max;
  float max_before;    ///< the largest logit of an id below the label
  float target;        ///< the label's logit
  float sum;           ///< Σ logit
  float sum_exp;       ///< Σ exp(logit − max)
  float weighted_sum;  ///< Σ exp(logit − max) × (logit − max)
};

/// Computes what a token's entropy, mean logit and accuracy need of this shard of the vocabulary. A masked token's
/// logits are not read, and it gets the summary of an empty shard.
struct PredictionStats {
  static constexpr std::string_view kName = "prediction_stats";
  LogitShard shard;
  Tensor stats;  ///< fp32 [T, 6], contiguous, overwritten
  bool operator==(const PredictionStats&) const = default;
};

}  // namespace lockstep::ops
