#include "model/experts/router.h"

#include "model/experts/replay.h"
#include "model/experts/tally.h"
#include "model/layers/weight_gradients.h"

namespace lockstep {
namespace {

constexpr MemoryLabel kRouting{"routing"};

}  // namespace

Router::Router(const ModelContext& context, const RouterSpec& spec, const std::string& name,
               std::optional<int64_t> layer)
    : context_(context), spec_(spec), name_(name), layer_(layer) {
  const Copies copies = layer ? context.summed_over_tensor_ranks() : context.on_the_residual();
  weight_ = context.table.declare({.name = name + ".weight",
                                   .role = ParameterRole::router,
                                   .rows = Extent::whole(spec.experts),
                                   .cols = Extent::whole(context.spec.hidden_size),
                                   .copies = copies,
                                   .initial_deviation = context.init_std(),
                                   .group = context.group_of(name)});
  if (spec.bias) {
    bias_ = context.table.declare({.name = name + ".bias",
                                   .role = ParameterRole::vector,
                                   .cols = Extent::whole(spec.experts),
                                   .copies = copies,
                                   .group = context.group_of(name)});
  }
  if (layer && spec.balancing_bias)
    balancing_bias_ = context.table.declare_buffer(balancing_bias_name(*layer), spec.experts);
}

Router::Saved Router::forward(const Tensor& x, const Microbatch& batch) const {
  Backend& backend = context_.backend;
  Saved saved{.logits = backend.allocate(kRouting, DType::fp32, x.rows(), spec_.experts),
              .scores = backend.allocate(kRouting, DType::fp32, x.rows(), spec_.experts),
              .experts = backend.allocate(kRouting, DType::int32, x.rows(), spec_.chosen),
              .weights = backend.allocate(kRouting, DType::fp32, x.rows(), spec_.chosen)};
  if (spec_.balancing_bias || spec_.rule.groups > 1) saved.favourites = backend.allocate_like(kRouting, saved.experts);
  Buffer bias;
  if (bias_) {
    bias = backend.allocate(kRouting, DType::fp32, 1, spec_.experts);
    backend.run(ops::Convert{context_.table.working(bias_), bias});
  }
  backend.run(ops::Matmul{
      .a = x, .b = context_.table.working(weight_), .bias = bias, .out = saved.logits, .transpose_b = true});
  show(ActivationObserver::End::input, x, batch);
  show(ActivationObserver::End::output, saved.logits, batch);
  backend.run(op_for(saved));
  if (layer_ && batch.replay() != nullptr) replay(*batch.replay(), *layer_, batch.routed(), saved);
  return saved;
}

void Router::backward(const Tensor& x, const Tensor& d_weights, const Tensor& d_x, const Microbatch& batch,
                      Saved saved) const {
  Backend& backend = context_.backend;
  const ops::RouteBackward op{.forward = op_for(saved), .d_weights = d_weights, .d_logits = saved.logits};
  layer_ ? run_with_losses(op, *layer_, batch) : backend.run(op);
  add_bias_gradient(context_, bias_, saved.logits);

  const Buffer d_logits = context_.activation("routing", x.rows(), spec_.experts);
  backend.run(ops::Convert{saved.logits, d_logits});
  backend.run(ops::Matmul{.a = d_logits, .b = context_.table.working(weight_), .out = d_x, .accumulate = true});
  if (weight_.group == ParameterGroup::trained) add_matrix_gradient(context_, weight_, d_logits, x, batch);
}

ops::Route Router::op_for(const Saved& saved) const {
  return {spec_.rule, saved.logits, balancing_bias_, saved.scores, saved.experts, saved.favourites, saved.weights};
}

void Router::show(ActivationObserver::End end, const Tensor& values, const Microbatch& batch) const {
  if (!layer_) return batch.show_residual(name_, end, values);
  if (const int64_t rows = batch.routed().own.size(); rows > 0) batch.show(name_, end, values.slice_rows(0, rows));
}

void Router::replay(RoutingReplay& recorded, int64_t layer, const RoutedTokens& tokens, const Saved& saved) const {
  int64_t list = 2 * layer;
  for (const Tensor& tensor : {Tensor(saved.experts), Tensor(saved.favourites)}) {
    if (!tensor) continue;
    std::vector<int32_t> choices(tensor.size());
    context_.backend.download(tensor, choices.data());
    recorded.exchange(list++, tokens.places, std::span(choices).first(tokens.places.size() * spec_.chosen));
    context_.backend.upload(choices.data(), tensor);
  }
  ops::Route op = op_for(saved);
  op.keeps_experts = true;
  context_.backend.run(op);
}

void Router::run_with_losses(ops::RouteBackward op, int64_t layer, const Microbatch& batch) const {
  Backend& backend = context_.backend;
  const RoutedTokens& tokens = batch.routed();
  const RoutingTally& tally = *batch.tally();
  backend.run(ops::CountChoices{op.forward.experts, tokens.samples, tally.loads(layer)});

  // A sample's tokens are spread over the tensor and context ranks.
  const Buffer counts =
      backend.zeros({"routing", MemoryCategory::communication}, DType::int64, tokens.sequences, spec_.experts);
  backend.run(
      ops::CountChoices{op.forward.favourites ? op.forward.favourites : op.forward.experts, tokens.samples, counts});
  for (Communicator* group : {context_.groups.tensor.get(), context_.groups.context.get()})
    group->wait(group->start_all_reduce(counts));

  const Buffer terms = backend.allocate(kRouting, DType::fp32, 2, tokens.rows);
  op.samples = tokens.samples;
  op.counts = counts;
  op.terms = terms;
  op.balance_weight = tally.balance_weight();
  op.z_weight = tally.z_weight();
  backend.run(op);
  for (int64_t row = 0; row < terms.rows(); ++row)
    backend.run(ops::AddExactly{terms.slice_rows(row, 1), tally.sum(row)});
}

}  // namespace lockstep
