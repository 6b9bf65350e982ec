#pragma once

#include "model/layers/embedding.h"
#include "model/layers/logit_loss.h"
#include "model/layers/norm.h"
#include "model/layers/prediction.h"
#include "model/lora/adapter.h"

namespace lockstep {

/// The final norm, the vocabulary-parallel output layer and the loss. See model/context.h for the notation.
///
///   logits = soft_cap(norm(x) Wᵀ / logits_scaling),  loss = Σ −log softmax(logits)[label]
///
///   x       [tokens / sp, hidden]
///   W       [padded vocabulary / tp, hidden]  split by rows; the word embedding, if that is tied
///   logits  [tokens, padded vocabulary / tp]  never gathered
///
/// Forward: with sequence parallelism an all-gather of norm(x); then, for each chunk of tokens, the all-gathers of
/// `LogitLoss`.
/// Backward: an all-reduce of the gradient of norm(x), or with sequence parallelism a reduce-scatter.
///
/// The logits are the largest activation, so they exist for only one chunk of tokens at a time. The head's backward
/// pass, weight gradient included, therefore runs inside its forward pass, and is never deferred.
class OutputHead {
 public:
  /// A frozen model with the same vocabulary, on the same microbatch.
  struct Teacher {
    const OutputHead& head;
    Tensor x;  ///< its last layer's output
    const Microbatch& batch;
  };

  /// `embedding` is this pipeline stage's input embedding, or null if the stage has none.
  OutputHead(const ModelContext& context, const Embedding* embedding);

  Units units() const { return {norm_unit_, weights_.slot.unit}; }

  /// Computes what `loss` asks for, which with a `teacher` includes the KL. Collective over the tensor group.
  void forward(Buffer x, const Microbatch& batch, const HeadLoss& loss, const Teacher* teacher = nullptr) const;
  /// `forward` fused with the head's whole backward pass: adds to the weight gradients, and returns d_x.
  Buffer forward_backward(Buffer x, const Microbatch& batch, const HeadLoss& loss,
                          const Teacher* teacher = nullptr) const;

  /// log p(label) of every token of the whole microbatch, and 0 where there is no target. Collective over the tensor
  /// and the context group, and waits for the device. The same tokens' `predictions` are optional.
  std::vector<float> log_probs(const Tensor& x, const Microbatch& batch,
                               std::vector<Prediction>* predictions = nullptr) const;
  /// The backward pass of −Σ weights × `log_probs`, for which it computes the logits again. Returns d_x.
  Buffer weighted_backward(Buffer x, const Microbatch& batch, std::span<const float> weights) const;

  /// For generation: the logits of row `token` of x, for this rank's vocabulary shard `ids()`. Waits for the device.
  std::vector<float> logits_at(Buffer x, int64_t token) const;
  Range ids() const { return weights_.ids; }

 private:
  /// The final norm, and then `logits_scaling`: dividing the head's input is cheaper than dividing its logits.
  Norm::Saved normalize(const Tensor& x) const;
  void divide_by_logits_scaling(const Tensor& x) const;
  /// Passes the head's input or logits to the activation observer, as they would be without `logits_scaling`.
  void show(const Microbatch& batch, ActivationObserver::End end, const Tensor& values) const;
  /// What `run_chunks` works on. The tensors are [tokens, hidden].
  struct Work {
    Tensor normed;
    Tensor d_normed;  ///< optional: gets this rank's partial input gradient, and the weight gradients are added too
    const Teacher* teacher = nullptr;
    bool is_observed = true;
  };

  /// Computes the logits and the loss chunk by chunk.
  void run_chunks(const Work& work, const Microbatch& batch, const HeadLoss& loss) const;
  /// `stats` has room for the summaries of every context rank's and every sharer's tokens, and holds this rank's.
  std::vector<Prediction> gather_predictions(const Tensor& stats) const;
  /// The number of tokens in the chunk that starts at `first`.
  int64_t chunk_size(const Microbatch& batch, int64_t first) const;
  /// The logits under the soft cap, without any dropout.
  Buffer final_logits(const Tensor& normed) const;
  Buffer logits_of(const Tensor& normed, const Dropout& dropout, Adapter::Saved& saved) const;

  const ModelContext& context_;
  Unit norm_unit_;
  Norm norm_;
  Adapter adapter_;  ///< declared in the norm's unit
  VocabularyShard weights_;
  SplitDepth vocabulary_;
  LogitLoss loss_;
  int64_t linear_number_;
};

}  // namespace lockstep
