#pragma once

#include "model/layers/split_depth.h"

namespace lockstep {

/// What the output head computes from the logits, where that goes, and how much each target counts in the gradients.
/// The gradients are those of
///
///   Σ scale × weights[token] × (cross entropy + z_weight × z-loss) + kl_scale × KL(teacher ‖ student)
///
/// Every tensor is optional. A sum is either an fp64 scalar, to which every tensor rank adds the same, or an
/// ops::LongSum, to which only the first adds.
struct HeadLoss {
  Tensor sum;  ///< gets −log p(label) of every target
  float scale = 1;
  Tensor z_sum;  ///< of the same kind as `sum`: gets logsumexp(logits)² of every target
  float z_weight = 0;
  Tensor losses;            ///< fp32 [1, tokens], overwritten with each token's −log p(label), or 0 if it is no target
  Tensor weights;           ///< fp32 [1, tokens]
  Tensor prediction_stats;  ///< fp32 [tokens, 6], overwritten with the ops::PredictionStats of this rank's softmax
  Tensor kl_sum;            ///< with a teacher, an ops::LongSum that gets the KL of every target
  float kl_scale = 0;
  float temperature = 1;  ///< of both distributions in the KL
};

/// The soft cap and the losses, on one chunk of tokens' vocabulary-parallel logits. Its methods are collective over the
/// tensor group, which all-gathers a few softmax statistics for each token. A bitwise run gathers the logits instead,
/// and every tensor rank takes the whole softmax.
class LogitLoss {
 public:
  struct Chunk {
    Range tokens;           ///< among those of the microbatch
    Tensor labels;          ///< int32 [1, tokens]
    Tensor logits;          ///< [tokens, padded vocabulary / tp], before the soft cap
    Tensor teacher_logits;  ///< optional, like `logits` but after the teacher's cap; they are destroyed
  };

  /// `ids` is this rank's shard of the vocabulary. `vocabulary` must outlive this object.
  LogitLoss(const ModelContext& context, const SplitDepth& vocabulary, Range ids)
      : context_(context), vocabulary_(vocabulary), ids_(ids) {}

  /// Adds the chunk's losses to `loss`. With `gradient` the logits become their gradient. Returns what the input
  /// gradient's GEMM then multiplies: the same shard, or the gathered rows.
  Gathered apply(const Chunk& chunk, const HeadLoss& loss, bool gradient) const;
  /// Returns a copy of `logits` under the soft cap, or nothing if the model has no cap. It is not collective.
  Buffer capped(const Tensor& logits) const;
  /// The ranks that share one softmax.
  Axis sharers() const { return context_.is_bitwise() ? Axis() : context_.groups.tensor->place(); }

 private:
  Buffer allocate_stats(int64_t tokens, int64_t fields) const;
  Buffer allocate_terms(int64_t tokens) const;
  void add_exactly(const Tensor& terms, const Tensor& sum) const;
  void run_cross_entropy(const ops::LogitShard& shard, Range tokens, const HeadLoss& loss, bool gradient) const;
  void run_kl(const ops::LogitPair& logits, const HeadLoss& loss, bool gradient) const;

  const ModelContext& context_;
  const SplitDepth& vocabulary_;
  Range ids_;
};

}  // namespace lockstep
