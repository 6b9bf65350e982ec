#include "model/layers/parallel_linear.h"

#include <algorithm>
#include <cmath>

#include "model/layers/tensor_parallel.h"

namespace lockstep {
namespace {

using End = ActivationObserver::End;

std::vector<SplitDepth::Part> outputs_as_depth(const std::vector<Projection>& projections) {
  std::vector<SplitDepth::Part> parts(projections.size());
  std::ranges::transform(projections, parts.begin(), &Projection::as_depth);
  return parts;
}

}  // namespace

ColumnParallelLinear::ColumnParallelLinear(const ModelContext& context, const std::vector<Projection>& projections,
                                           int64_t inputs, bool has_bias)
    : Linear(context, projections, Extent::whole(inputs), context.replicated_factor()),
      outputs_(context, *context.groups.tensor, outputs_as_depth(projections)) {
  std::vector<ParameterSpec> weights;
  std::vector<ParameterSpec> biases;
  for (const auto& [name, outputs, copies, padding] : projections) {
    weights.push_back({.name = name + ".weight",
                       .rows = outputs,
                       .cols = Extent::whole(inputs),
                       .copies = copies,
                       .initial_deviation = context.init_std(),
                       .group = context.group_of(name)});
    biases.push_back({.name = name + ".bias",
                      .role = ParameterRole::vector,
                      .cols = outputs,
                      .copies = copies,
                      .group = context.group_of(name)});
  }
  weight_ = context.table.declare_fused(weights);
  if (has_bias) bias_ = context.table.declare_fused(biases);
}

CastRequest ColumnParallelLinear::request_residual(const Microbatch& batch, Saved& saved, InputUse use) const {
  return batch.is_split_by_sequence() ? CastRequest() : request_input(batch, saved, use);
}

CastRequest ColumnParallelLinear::request_gradient(const Microbatch& batch, Saved& saved) const {
  return request(saved.gradient, Fp8Role::gradient, batch, {true, trains()});
}

Buffer ColumnParallelLinear::forward(const Tensor& x, const Microbatch& batch, Saved& saved, const Tensor& gelu) const {
  // With sequence parallelism, start the all-gather of x: [tokens / sp, hidden] -> [tokens, hidden].
  SequenceAllGather input(context_, batch, x);
  Buffer y = context_.activation("linear output", batch.size(), weight_.rows);  // [tokens, out / tp]
  ops::Matmul op{
      .a = input.destination(), .b = weight(), .bias = context_.table.working(bias_), .out = y, .transpose_b = true};
  if (gelu) {
    op.epilogue = ops::Epilogue::gelu;
    op.gelu_input = std::exchange(op.out, gelu);
  }
  // The gathered input is not saved, even in FP8: keeping only a shard is how sequence parallelism saves memory.
  if (!batch.is_split_by_sequence()) cast(saved.input, Fp8Role::input, x, batch, {true, trains()});
  const WeightGemm gemm(*this, batch, op, saved.input);
  input.for_each_chunk([&](Range rows) { gemm.run(rows); });  // each chunk's GEMM overlaps the next one's all-gather
  saved.input.plain.reset();
  adapter_.forward(input.result(), y, adapter_dropout(batch), saved.adapter);
  show(x, y, batch);
  return y;
}

Buffer ColumnParallelLinear::backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                                            WeightGradients when) const {
  // With no weight gradient to compute here, there is nothing for d_x's all-reduce (or reduce-scatter) to overlap.
  if (when == WeightGradients::later || !has_weight_gradients())
    return TensorParallelReduce(context_, batch, partial_input_gradient(d_y, batch, saved)).result();
  // With sequence parallelism, the all-gather of x overlaps the input gradient's GEMM.
  Communicator& group = *context_.groups.tensor;
  SequenceAllGather input(context_, batch, x);
  group.progress_in_background();
  Buffer partial = partial_input_gradient(d_y, batch, saved);  // [tokens, hidden]
  const Tensor whole = input.result();                         // [tokens, hidden]
  // The all-reduce (or reduce-scatter) of d_x overlaps the weight gradient's GEMM.
  TensorParallelReduce d_x(context_, batch, std::move(partial));
  group.progress_in_background();
  add_weight_gradients(whole, d_y, batch, saved);  // d_W [out / tp, hidden] += d_yᵀ x
  return std::move(d_x).result();                  // [tokens / sp, hidden]
}

void ColumnParallelLinear::backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch,
                                           Saved& saved) const {
  if (has_weight_gradients()) add_weight_gradients(SequenceAllGather(context_, batch, x).result(), d_y, batch, saved);
}

Buffer ColumnParallelLinear::partial_input_gradient(const Tensor& d_y, const Microbatch& batch, Saved& saved) const {
  Buffer d_x = outputs_.allocate_result("linear input gradient", batch.size(), weight_.cols);
  cast(saved.gradient, Fp8Role::gradient, d_y, batch, {true, trains()});
  {
    const Gathered a = outputs_.whole_rows(d_y);
    const Gathered b = outputs_.own_whole_columns(weight());
    const Range own = outputs_.own_columns(d_x.cols());
    WeightGemm(*this, batch, {.a = a, .b = b, .out = d_x.slice_cols(own.begin, own.size())}, saved.gradient)
        .run({0, batch.size()});
  }
  saved.gradient.plain.reset();
  adapter_.backward_input(d_y, d_x, adapter_dropout(batch), saved.adapter);
  return d_x;
}

void ColumnParallelLinear::show(const Tensor& x, const Tensor& y, const Microbatch& batch) const {
  int64_t first = 0;
  for (const Projection& projection : projections_) {
    batch.show_residual(projection.name, End::input, x);
    if (projection.copies.counts()) batch.show(projection.name, End::output, y.slice_cols(first, projection.width()));
    first += projection.width();
  }
}

RowParallelLinear::RowParallelLinear(const ModelContext& context, const std::string& name, int64_t inputs,
                                     bool has_bias)
    : Linear(context, {{name, Extent::whole(context.spec.hidden_size), context.replicated_factor()}},
             Extent::split(inputs, context.groups.grid.tensor()), {}),
      inputs_(context, *context.groups.tensor, {{inputs, inputs / context.groups.tensor->size()}}) {
  const ModelSpec& spec = context.spec;
  weight_ = context.table.declare({.name = name + ".weight",
                                   .rows = Extent::whole(spec.hidden_size),
                                   .cols = Extent::split(inputs, context.groups.grid.tensor()),
                                   .initial_deviation = context.residual_init_std(),
                                   .group = context.group_of(name)});
  if (!has_bias) return;
  bias_ = context.table.declare({.name = name + ".bias",
                                 .role = ParameterRole::vector,
                                 .cols = Extent::whole(spec.hidden_size),
                                 .copies = context.on_the_residual(),
                                 .group = context.group_of(name)});
}

Buffer RowParallelLinear::forward(const Tensor& x, const Microbatch& batch, Saved& saved) const {
  Buffer partial = inputs_.allocate_result("linear output", batch.size(), weight_.rows);  // [tokens, hidden]
  const Tensor out = partial;
  cast(saved.input, Fp8Role::input, x, batch, {true, trains()});
  const Gathered a = inputs_.whole_rows(x);
  const Gathered b = inputs_.own_whole_rows(weight());
  const Range own = inputs_.own_columns(out.cols());
  const WeightGemm gemm(
      *this, batch, {.a = a, .b = b, .out = out.slice_cols(own.begin, own.size()), .transpose_b = true}, saved.input);
  // x [tokens, in / tp] × Wᵀ, chunk by chunk. Each chunk's all-reduce (or reduce-scatter) overlaps the next one's GEMM.
  TensorParallelReduce sum(context_, batch, std::move(partial), [&](Range rows) {
    gemm.run(rows);
    adapter_.forward_rows(rows, x, out, adapter_dropout(batch), saved.adapter);
  });
  saved.input.plain.reset();
  Buffer y = std::move(sum).result();  // [tokens / sp, hidden]
  show(x, y, batch);
  return y;
}

Buffer RowParallelLinear::backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                                         WeightGradients when, const Tensor& gelu_input) const {
  // With sequence parallelism, start the all-gather of d_y: [tokens / sp, hidden] -> [tokens, hidden].
  SequenceAllGather gradient(context_, batch, d_y);
  Buffer d_x = context_.activation("linear input gradient", batch.size(), weight_.cols);  // [tokens, in / tp]
  // One FP8 cast of d_y serves both GEMMs, unless d_y arrives in chunks or is all-gathered again by `backward_weight`.
  if (!batch.is_split_by_sequence() || (batch.chunks() == 1 && when == WeightGradients::now))
    cast(saved.gradient, Fp8Role::gradient, gradient.result(), batch, {true, trains()});
  const WeightGemm gemm(*this, batch,
                        {.a = gradient.destination(),
                         .b = weight(),
                         .out = d_x,
                         .epilogue = gelu_input ? ops::Epilogue::gelu_backward : ops::Epilogue::none,
                         .gelu_input = gelu_input},
                        saved.gradient);
  gradient.for_each_chunk([&](Range rows) { gemm.run(rows); });
  saved.gradient.plain.reset();
  adapter_.backward_input(gradient.result(), d_x, adapter_dropout(batch), saved.adapter);
  // d_W [hidden, in / tp] += d_yᵀ x
  if (when == WeightGradients::now) add_weight_gradients(x, gradient.result(), batch, saved);
  return d_x;
}

void RowParallelLinear::backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch,
                                        Saved& saved) const {
  if (has_weight_gradients()) add_weight_gradients(x, SequenceAllGather(context_, batch, d_y).result(), batch, saved);
}

void RowParallelLinear::show(const Tensor& x, const Tensor& y, const Microbatch& batch) const {
  const std::string& name = projections_.front().name;
  if (!batch.is_observed(name)) return;
  const Buffer whole = context_.backend.allocate_like({"observed output"}, y);
  context_.backend.run(ops::BiasDropoutAdd{.in = y, .bias = bias(), .out = whole});
  batch.show(name, End::input, x);
  batch.show_residual(name, End::output, whole);
}

}  // namespace lockstep
