#pragma once

#include <deque>
#include <functional>
#include <map>

#include "model/stage.h"
#include "parallel/pipeline/executor.h"

namespace lockstep {

/// One microbatch as it reaches the output head.
struct HeadInput {
  const OutputHead& head;
  Buffer x;  ///< the last layer's output, [tokens / sp, hidden]
  const Microbatch& microbatch;
  const Batch& batch;
  const OutputHead::Teacher* teacher;  ///< null if the pass has none
};

/// A model's stages on this rank.
struct ModelChunks {
  const ModelContext& context;
  std::deque<Stage>& stages;
};

/// Runs the forward and backward passes that the pipeline schedule asks of this rank, and keeps each microbatch's
/// activations from the one to the other. It does the work of Megatron-LM's `forward_step` and `backward_step`.
///
/// With a teacher, each forward action also runs the teacher's stage of the same number, and the two activations travel
/// side by side in one message. The teacher then needs no schedule of its own, and nothing of it is kept for later.
class StageRunner : public StageWork {
 public:
  struct Settings {
    Microbatch::Use use;  ///< dropout, FP8, the KV cache and other options of this pass
    /// What the last stage computes with the output head: the loss, or logits. In training it returns the gradient of
    /// `x`.
    std::function<Buffer(HeadInput)> at_head;
    GradientReducer* reducer = nullptr;  ///< reduces gradients over the data-parallel replicas; null: forward only
  };

  StageRunner(const ModelChunks& model, const std::optional<ModelChunks>& teacher, std::span<const Batch> batches,
              Settings settings)
      : context_(model.context),
        chunks_(model.stages),
        teacher_(teacher),
        batches_(batches),
        settings_(std::move(settings)) {}

  /// A forward action turns the previous stage's activations into this stage's, and a backward action turns the next
  /// stage's gradient into that of this stage's input. All are [tokens on this rank, hidden]. The buffer is empty where
  /// there is no neighbouring stage, and for `backward_weight`.
  Buffer compute(const Action& action, Buffer message) override;
  Buffer allocate_message(const Action& receive) override;

 private:
  /// A microbatch between its forward and backward passes.
  struct InFlight {
    Microbatch batch;
    Stage::Saved saved;  ///< the activations that the backward pass needs
    Buffer d_output;     ///< on the last stage: the gradient of the last layer's output, from the output head
  };

  Buffer forward(const Action& action, Buffer input, const OutputHead::Teacher* teacher = nullptr);
  Buffer forward_with_teacher(const ModelChunks& teacher, const Action& action, Buffer message);
  Buffer allocate(int64_t rows, int64_t cols) const;
  Buffer backward(const Action& action, Buffer d_output);
  /// Tells the reducer when gradient accumulation ends. Every schedule runs a model chunk's microbatches in order, so
  /// the last to run is the one with the highest number.
  Stage::Sink sink_for(const Action& action) const {
    return {*settings_.reducer, action.microbatch == std::ssize(batches_) - 1};
  }

  const ModelContext& context_;
  std::deque<Stage>& chunks_;
  std::optional<ModelChunks> teacher_;
  std::span<const Batch> batches_;
  Settings settings_;
  std::map<std::pair<int, int64_t>, InFlight> in_flight_;  ///< by model chunk and microbatch
};

}  // namespace lockstep
