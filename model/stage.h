#pragma once

#include <optional>
#include <vector>

#include "core/function_ref.h"
#include "model/layers/output_head.h"
#include "model/transformer_layer.h"
#include "parallel/sharding/gradient_reducer.h"

namespace lockstep {

struct StagePlan {
  Range layers;  ///< in the whole model's numbering; there may be none
  bool has_embedding = false;
  bool has_head = false;
  Recompute recompute = Recompute::none;  ///< the kind of activation checkpointing
  int64_t recomputed_layers = 0;          ///< how many of the stage's layers, from the first on, `recompute` applies to
};

/// One pipeline stage (or virtual stage): a range of layers, with the embedding on the first stage and the output head
/// on the last. Constructing it declares its parameters, in the order of the forward pass. It leases each module's
/// weights while that module runs and prefetches the next one's, so that no module knows about ZeRO.
class Stage {
 public:
  using Saved = std::vector<TransformerLayer::Saved>;
  /// The reducer of a backward pass's weight gradients, and whether this microbatch ends gradient accumulation.
  struct Sink {
    GradientReducer& reducer;
    bool is_last_microbatch;
  };

  Stage(const ModelContext& context, RotaryTables& rotary, const StagePlan& plan);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  /// Runs the stage's layers on `x`, the previous stage's output; the first stage embeds the tokens instead. `x` and
  /// the result are [tokens / sp, hidden]. With a null `saved`, each layer's activations are freed at once.
  Buffer forward(Buffer x, const Microbatch& batch, Saved* saved);

  /// Returns the gradient for the previous stage, which is absent on the first. It frees the activations in `saved`,
  /// except those that `backward_weight` needs after `WeightGradients::later`.
  Buffer backward_input(Buffer d_y, const Microbatch& batch, Saved& saved, WeightGradients when,
                        const Sink& sink) const;
  /// Computes the weight gradients that `backward_input` deferred, for the zero-bubble schedule.
  void backward_weight(const Microbatch& batch, Saved saved, const Sink& sink) const;

  bool has_head() const { return head_.has_value(); }
  /// On the last stage: returns what `work` does. The head's weights are gathered meanwhile, and with a `sink` its
  /// gradients are reduced afterwards.
  Buffer run_head(FunctionRef<Buffer(const OutputHead&)> work, const std::optional<Sink>& sink) const;

 private:
  Recompute recompute_of(size_t layer) const {
    return static_cast<int64_t>(layer) < plan_.recomputed_layers ? plan_.recompute : Recompute::none;
  }
  /// The parameter units of one of this stage's layers. After the last layer come the head's, and before the first,
  /// none.
  Units units_at(int64_t layer) const;

  const ModelContext& context_;
  RotaryTables& rotary_;
  StagePlan plan_;
  std::optional<Embedding> embedding_;
  std::vector<TransformerLayer> layers_;
  std::optional<OutputHead> head_;
};

}  // namespace lockstep
