#include "model/experts/mixture.h"

namespace lockstep {
namespace {

/// sigmoid(v · x) is the weight of a router that has one expert.
constexpr RouterSpec kSharedGate{
    .experts = 1, .chosen = 1, .rule = {.scores = ops::ScoreFunction::sigmoid, .renormalizes = false}};

}  // namespace

Mixture::Mixture(const ModelContext& context, const MixtureSpec& spec, int64_t layer, const std::string& name)
    : context_(context),
      router_(context, spec.router, name + ".gate", layer),
      shared_(spec.shared_size > 0 ? std::make_unique<Mlp>(context, MlpSpec{spec.shared_size, spec.expert.activation},
                                                           name + ".shared_experts")
                                   : nullptr),
      gate_(spec.shared_gate
                ? std::make_unique<Router>(context, kSharedGate, name + ".shared_expert_gate", std::nullopt)
                : nullptr),
      dispatcher_(context, spec, name + ".experts") {}

Buffer Mixture::forward(const Tensor& x, const Microbatch& batch, Saved& saved) const {
  Backend& backend = context_.backend;
  const RoutedTokens& tokens = batch.routed();
  const Gathered own_x = routed_rows(x, tokens);
  saved.router = router_.forward(own_x, batch);
  dispatcher_.forward(own_x, saved.router.experts, tokens, saved.dispatcher);
  Buffer y = as_residual(x, tokens, [&](const Tensor& own) {
    backend.run(ops::Combine{saved.dispatcher.outputs, saved.dispatcher.rows, own, saved.router.weights});
  });
  if (!shared_) return y;

  Buffer shared = shared_->forward(x, batch, saved.shared);
  if (gate_) saved.gate = gate_->forward(x, batch);
  backend.run(ops::Combine{.in = shared, .out = y, .weights = saved.gate.weights, .accumulate = true});
  if (gate_) saved.shared_output = std::move(shared);
  return y;
}

Buffer Mixture::backward(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved saved) const {
  Backend& backend = context_.backend;
  const RoutedTokens& tokens = batch.routed();
  const Gathered own_x = routed_rows(x, tokens);
  Dispatcher::Saved& choices = saved.dispatcher;
  const Buffer d_weights = backend.allocate_like({"routing"}, saved.router.weights);
  backend.run(ops::Permute{routed_rows(d_y, tokens), choices.rows, choices.outputs, saved.router.weights, d_weights});
  dispatcher_.backward(own_x, tokens, choices);
  Buffer d_x = as_residual(x, tokens, [&](const Tensor& own) {
    backend.run(ops::Combine{choices.outputs, choices.rows, own});
    router_.backward(own_x, d_weights, own, batch, std::move(saved.router));
  });
  choices = {};
  if (shared_)
    backend.run(ops::BiasDropoutAdd{.in = shared_backward(x, d_y, batch, saved), .residual = d_x, .out = d_x});
  return d_x;
}

Buffer Mixture::shared_backward(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const {
  if (!gate_) return shared_->backward_input(x, d_y, batch, saved.shared, WeightGradients::now);
  const Buffer d_gate = context_.backend.allocate_like({"routing"}, saved.gate.weights);
  context_.backend.run(
      ops::Permute{.in = d_y, .out = saved.shared_output, .weights = saved.gate.weights, .d_weights = d_gate});
  Buffer d_x = shared_->backward_input(x, saved.shared_output, batch, saved.shared, WeightGradients::now);
  gate_->backward(x, d_gate, d_x, batch, std::move(saved.gate));
  return d_x;
}

Gathered Mixture::routed_rows(const Tensor& residual, const RoutedTokens& tokens) const {
  const Range own = tokens.own;
  if (own.size() == tokens.rows) return Gathered(residual.slice_rows(own.begin, own.size()));
  Buffer filled = context_.backend.zeros({"routed tokens"}, residual.dtype(), tokens.rows, residual.cols());
  const Tensor rows = filled;
  if (own.size() > 0)
    context_.backend.run(ops::Convert{residual.slice_rows(own.begin, own.size()), rows.slice_rows(0, own.size())});
  return {std::move(filled), rows};
}

Buffer Mixture::as_residual(const Tensor& like, const RoutedTokens& tokens,
                            FunctionRef<void(const Tensor& own)> fill) const {
  Communicator& tensor = *context_.groups.tensor;
  const Axis sharers = tokens.is_a_share ? tensor.place() : Axis();
  Buffer all = context_.activation("mixture's output", sharers.size * tokens.rows, like.cols());
  fill(all.slice_rows(sharers.rank * tokens.rows, tokens.rows));
  if (tokens.is_a_share) tensor.all_gather(all);
  if (all.rows() == like.rows()) return all;
  Buffer trimmed = context_.backend.allocate_like({"mixture's output"}, like);
  context_.backend.run(ops::Convert{all.slice_rows(0, like.rows()), trimmed});
  return trimmed;
}

}  // namespace lockstep
