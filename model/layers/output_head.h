#pragma once

#include "model/layers/embedding.h"
#include "model/layers/norm.h"
#include "model/lora/adapter.h"

namespace lockstep {

/// The final norm, the vocabulary-parallel output layer and the cross entropy. See model/context.h for the notation.
///
///   logits = soft_cap(norm(x) Wᵀ / logits_scaling),  loss = Σ −log softmax(logits)[label]
///
///   x       [tokens / sp, hidden]
///   W       [padded vocabulary / tp, hidden]  split by rows; the word embedding, if that is tied
///   logits  [tokens, padded vocabulary / tp]  never gathered
///
/// Forward: with sequence parallelism an all-gather of norm(x); then, for each chunk of tokens, one all-gather of three
/// softmax statistics per token.
/// Backward: an all-reduce of the gradient of norm(x), or with sequence parallelism a reduce-scatter.
///
/// A bitwise run gathers each chunk's logits instead, and every tensor rank takes the whole softmax.
///
/// The logits are the largest activation, so they exist for only one chunk of tokens at a time. The head's backward
/// pass, weight gradient included, therefore runs inside its forward pass, and is never deferred.
class OutputHead {
 public:
  /// Where the cross entropy goes, and how much each target counts in the gradients.
  struct Loss {
    /// −log p(label) of every target is added here: an fp64 scalar on every tensor rank, or in a bitwise run an
    /// ops::LongSum on the first.
    Tensor sum;
    float token_weight = 1;  ///< the gradients are those of token_weight × (sum + z_weight × z_sum)
    Tensor z_sum;            ///< optional, like `sum`: gets logsumexp(logits)² of every target
    float z_weight = 0;
  };

  /// `embedding` is this pipeline stage's input embedding, or null if the stage has none.
  OutputHead(const ModelContext& context, const Embedding* embedding);

  Units units() const { return {norm_unit_, weights_.slot.unit}; }

  /// Collective over the tensor group. Adds the tokens' losses to `loss_sum`, which is as in `Loss`.
  void cross_entropy(Buffer x, const Microbatch& batch, const Tensor& loss_sum) const;
  /// `cross_entropy` fused with the head's whole backward pass: adds to the weight gradients, and returns d_x.
  Buffer cross_entropy_and_backward(Buffer x, const Microbatch& batch, const Loss& loss) const;

  /// For generation: the logits of row `token` of x, for this rank's vocabulary shard `ids()`. Waits for the device.
  std::vector<float> logits_at(Buffer x, int64_t token) const;
  Range ids() const { return weights_.ids; }

 private:
  /// The final norm, and then `logits_scaling`: dividing the head's input is cheaper than dividing its logits.
  Norm::Saved normalize(const Tensor& x) const;
  void divide_by_logits_scaling(const Tensor& x) const;
  /// Passes the head's input or logits to the activation observer, as they would be without `logits_scaling`.
  void show(const Microbatch& batch, ActivationObserver::End end, const Tensor& values) const;
  /// Computes the logits and the loss chunk by chunk. Given `d_normed`, it also adds to the weight gradients and writes
  /// this rank's partial input gradient there. `normed` and `d_normed` are [tokens, hidden].
  void run_chunks(const Tensor& normed, const Microbatch& batch, const Loss& loss, const Tensor& d_normed) const;
  /// The number of tokens in the chunk that starts at `first`.
  int64_t chunk_size(const Microbatch& batch, int64_t first) const;
  /// Completes and runs `op`, which has a chunk of this rank's logits. With `op.gradient` those become their gradient.
  /// Both return what the input gradient's GEMM multiplies: the same shard, or the gathered rows.
  Gathered apply_loss(ops::CrossEntropy op, const Loss& loss) const;
  Gathered apply_loss_to_whole_rows(ops::CrossEntropy op, const Loss& loss) const;
  /// Returns a copy of `logits` under the soft cap, or nothing if the model has no cap.
  Buffer capped(const Tensor& logits) const;
  /// Replaces `logits` with their gradient, given that of their capped copy.
  void cap_backward(const Tensor& d_capped, const Tensor& logits) const;
  Buffer allocate_stats(int64_t rows) const;
  Buffer logits_of(const Tensor& normed, const Dropout& dropout, Adapter::Saved& saved) const;

  const ModelContext& context_;
  Unit norm_unit_;
  Norm norm_;
  Adapter adapter_;  ///< declared in the norm's unit
  VocabularyShard weights_;
  SplitDepth vocabulary_;
  int64_t linear_number_;
};

}  // namespace lockstep
