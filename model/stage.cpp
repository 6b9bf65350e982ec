#include "model/stage.h"

#include "core/error.h"

namespace lockstep {

Stage::Stage(const ModelContext& context, RotaryTables& rotary, const StagePlan& plan)
    : context_(context), rotary_(rotary), plan_(plan) {
  if (plan.has_embedding) embedding_.emplace(context);
  const std::vector<LayerSpec> specs = context.spec.layers();
  for (int64_t index = plan.layers.begin; index < plan.layers.end; ++index)
    layers_.emplace_back(context, specs[index], rotary, index);
  if (plan.has_head) head_.emplace(context, embedding_ ? &*embedding_ : nullptr);
}

Buffer Stage::forward(Buffer x, const Microbatch& batch, Saved* saved) {
  rotary_.cover(batch);
  if (embedding_) {
    const WeightGatherer::Lease lease(context_.weights, embedding_->units());
    context_.weights.prefetch(units_at(0));
    x = embedding_->forward(batch);
  }
  for (int64_t i = 0; i < std::ssize(layers_); ++i) {
    // ZeRO: wait for the all-gather of this layer's weights, and start the next layer's.
    const WeightGatherer::Lease lease(context_.weights, units_at(i));
    context_.weights.prefetch(units_at(i + 1));
    TransformerLayer::Saved activations;
    x = layers_[i].forward(std::move(x), batch, activations);  // [tokens / sp, hidden]
    if (saved == nullptr) continue;
    TransformerLayer::drop(activations, recompute_of(i));  // activation checkpointing
    saved->push_back(std::move(activations));
  }
  return x;
}

Buffer Stage::backward_input(Buffer d_y, const Microbatch& batch, Saved& saved, WeightGradients when,
                             const Sink& sink) const {
  for (int64_t i = std::ssize(layers_) - 1; i >= 0; --i) {
    const WeightGatherer::Lease lease(context_.weights, units_at(i));  // ZeRO-3 all-gathers the weights again
    context_.weights.prefetch(units_at(i - 1));
    layers_[i].restore(saved[i], batch, recompute_of(i));  // activation checkpointing: recompute what was freed
    sink.reducer.open(units_at(i));
    // Deferring a recomputed layer's weight gradients would keep the very activations that checkpointing frees.
    const bool ends_now = when == WeightGradients::now || recompute_of(i) != Recompute::none;
    d_y = layers_[i].backward_input(std::move(d_y), batch, saved[i], ends_now ? WeightGradients::now : when);
    if (ends_now) saved[i] = {};
    // The data-parallel all-reduce or reduce-scatter of these gradients can start here, and overlap the next layer.
    sink.reducer.close(units_at(i), sink.is_last_microbatch && ends_now);
  }
  if (!embedding_) return d_y;
  const WeightGatherer::Lease lease(context_.weights, embedding_->units_read_backward());
  sink.reducer.open(embedding_->units());
  embedding_->backward_weight(std::move(d_y), batch);
  sink.reducer.close(embedding_->units(), sink.is_last_microbatch);
  return {};
}

void Stage::backward_weight(const Microbatch& batch, Saved saved, const Sink& sink) const {
  // The recomputed layers, which are the stage's first, computed their weight gradients in `backward_input`.
  for (int64_t i = std::ssize(layers_) - 1; i >= 0 && recompute_of(i) == Recompute::none; --i) {
    sink.reducer.open(units_at(i));
    layers_[i].backward_weight(batch, saved[i]);
    saved.pop_back();
    sink.reducer.close(units_at(i), sink.is_last_microbatch);
  }
}

Buffer Stage::run_head(FunctionRef<Buffer(const OutputHead&)> work, const std::optional<Sink>& sink) const {
  if (!head_) throw std::logic_error("only the last stage has an output head");
  const Units units = head_->units();
  const WeightGatherer::Lease lease(context_.weights, units);
  if (!sink) return work(*head_);

  sink->reducer.open(units);
  Buffer d_x = work(*head_);
  // A tied embedding on this stage has yet to add to the same gradient, so its reduction must wait.
  const bool embedding_follows = embedding_ && context_.spec.ties_embeddings();
  sink->reducer.close(units, sink->is_last_microbatch && !embedding_follows);
  return d_x;
}

Units Stage::units_at(int64_t layer) const {
  if (layer >= std::ssize(layers_)) return head_ ? head_->units() : Units();
  return layer < 0 ? Units() : layers_[layer].units();
}

}  // namespace lockstep
