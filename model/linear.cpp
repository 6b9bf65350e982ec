#include "model/linear.h"

#include <cmath>

#include "model/tensor_parallel.h"

namespace lockstep {

using Role = Fp8Scaling::Role;
using End = ActivationObserver::End;

Linear::Linear(const ModelContext& context, Place place, std::vector<Projection> projections, const Extent& inputs,
               Copies adapter_copies)
    : context_(context),
      projections_(std::move(projections)),
      number_(place.layer * Fp8Scaling::kLinearsInALayer + static_cast<int64_t>(place.task)),
      adapter_(context, projections_, inputs, adapter_copies) {}

Buffer Linear::multiply(const Tensor& x, const Tensor& bias, const Microbatch& batch, Saved& saved) const {
  Buffer y = context_.activation("linear output", x.rows(), weight_.rows);
  run({.a = x, .b = context_.table.working(weight_), .bias = bias, .out = y, .transpose_b = true}, Role::input,
      Role::weight, batch);
  adapter_.forward(x, y, adapter_.dropout(batch, number_), saved);
  return y;
}

Buffer Linear::multiply_back(const Tensor& d_y, const Microbatch& batch, Saved& saved) const {
  Buffer d_x = context_.activation("linear input gradient", d_y.rows(), weight_.cols);
  run({.a = d_y, .b = context_.table.working(weight_), .out = d_x}, Role::gradient, Role::weight, batch);
  adapter_.backward_input(d_y, d_x, adapter_.dropout(batch, number_), saved);
  return d_x;
}

void Linear::add_weight_gradients(const Tensor& x, const Tensor& d_y, const Microbatch& batch,
                                  const Saved& saved) const {
  adapter_.backward_weight(x, d_y, adapter_.dropout(batch, number_), saved);
  if (weight_.is_frozen) return;
  const ParameterTable& table = context_.table;
  run({.a = d_y, .b = x, .out = table.gradient(weight_), .transpose_a = true, .accumulate = true}, Role::gradient,
      Role::input, batch);
  if (bias_) context_.backend.run(ops::SumRows{d_y, table.gradient(bias_)});
}

void Linear::run(const ops::Matmul& product, Role a, Role b, const Microbatch& batch) const {
  batch.fp8() != nullptr ? batch.fp8()->multiply(product, number_, a, b) : context_.backend.run(product);
}

ColumnParallelLinear::ColumnParallelLinear(const ModelContext& context, Place place,
                                           const std::vector<Projection>& projections, bool has_bias)
    : Linear(context, place, projections, Extent::whole(context.spec.hidden), context.summed_over_tensor_ranks()) {
  const bool is_frozen = context.is_frozen();
  std::vector<ParameterSpec> weights;
  std::vector<ParameterSpec> biases;
  for (const auto& [name, outputs, copies, padding] : projections) {
    weights.push_back({.name = name + ".weight",
                       .rows = outputs,
                       .cols = Extent::whole(context.spec.hidden),
                       .copies = copies,
                       .initial_deviation = context.spec.initial_deviation,
                       .is_frozen = is_frozen});
    biases.push_back(
        {.name = name + ".bias", .cols = outputs, .is_matrix = false, .copies = copies, .is_frozen = is_frozen});
  }
  weight_ = context.table.declare_fused(weights);
  if (has_bias) bias_ = context.table.declare_fused(biases);
}

Buffer ColumnParallelLinear::forward(const Tensor& x, const Microbatch& batch, Saved& saved) const {
  Buffer y = multiply(TokenGather(context_, batch, x).result(), context_.table.working(bias_), batch, saved);
  int64_t first = 0;
  for (const Projection& projection : projections_) {
    batch.show_stream(projection.name, End::input, x);
    if (projection.copies.counts()) batch.show(projection.name, End::output, y.slice_cols(first, projection.width()));
    first += projection.width();
  }
  return y;
}

Buffer ColumnParallelLinear::backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                                            WeightGradients when) const {
  if (when == WeightGradients::later || !needs_input())
    return StreamSum(context_, batch, multiply_back(d_y, batch, saved)).result();
  // Each product hides one collective. The gathered input was not saved, which is sequence parallelism's gain.
  Communicator& group = *context_.groups.tensor;
  TokenGather input(context_, batch, x);
  group.let_run();
  Buffer term = multiply_back(d_y, batch, saved);
  const Tensor whole = input.result();
  StreamSum d_x(context_, batch, std::move(term));
  group.let_run();
  add_weight_gradients(whole, d_y, batch, saved);
  return std::move(d_x).result();
}

void ColumnParallelLinear::backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch,
                                           const Saved& saved) const {
  if (needs_input()) add_weight_gradients(TokenGather(context_, batch, x).result(), d_y, batch, saved);
}

RowParallelLinear::RowParallelLinear(const ModelContext& context, Place place, const std::string& name, int64_t inputs,
                                     bool has_bias)
    : Linear(context, place, {{name, Extent::whole(context.spec.hidden), context.summed_over_tensor_ranks()}},
             Extent::split(inputs, context.groups.grid.tensor()), {}) {
  const ModelSpec& spec = context.spec;
  // 2L such outputs add up in the residual stream; this keeps its variance independent of the depth.
  const float deviation = spec.initial_deviation / std::sqrt(static_cast<float>(2 * spec.layers));
  weight_ = context.table.declare({.name = name + ".weight",
                                   .rows = Extent::whole(spec.hidden),
                                   .cols = Extent::split(inputs, context.groups.grid.tensor()),
                                   .initial_deviation = deviation,
                                   .is_frozen = context.is_frozen()});
  if (!has_bias) return;
  bias_ = context.table.declare({.name = name + ".bias",
                                 .cols = Extent::whole(spec.hidden),
                                 .is_matrix = false,
                                 .copies = context.on_every_tensor_rank(),
                                 .is_frozen = context.is_frozen()});
}

Buffer RowParallelLinear::forward(const Tensor& x, const Microbatch& batch, Saved& saved) const {
  Buffer y = StreamSum(context_, batch, multiply(x, {}, batch, saved)).result();
  if (const std::string& name = projections_.front().name; batch.is_observed(name)) {
    const Buffer whole = context_.backend.allocate_like({"observed output"}, y);
    context_.backend.run(ops::BiasDropoutAdd{.in = y, .bias = bias(), .out = whole});
    batch.show(name, End::input, x);
    batch.show_stream(name, End::output, whole);
  }
  return y;
}

Buffer RowParallelLinear::backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                                         WeightGradients when) const {
  TokenGather gathered(context_, batch, d_y);
  const Tensor whole = gathered.result();
  Buffer d_x = multiply_back(whole, batch, saved);
  if (when == WeightGradients::now) add_weight_gradients(x, whole, batch, saved);
  return d_x;
}

void RowParallelLinear::backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch,
                                        const Saved& saved) const {
  if (needs_input()) add_weight_gradients(x, TokenGather(context_, batch, d_y).result(), batch, saved);
}

}  // namespace lockstep
