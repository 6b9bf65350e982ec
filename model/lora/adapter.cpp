#include "model/lora/adapter.h"

#include <cmath>

#include "model/layers/weight_gradients.h"
#include "model/lora/targets.h"

namespace lockstep {
namespace {

/// Whether the tensor ranks split a layer's inputs, as a row-parallel layer's are. Otherwise they split its outputs.
bool is_split(const Extent& inputs) { return inputs.held.size() < inputs.global; }

}  // namespace

Adapter::Adapter(const ModelContext& context, const std::vector<Projection>& projections, const Extent& inputs,
                 Copies copies)
    : context_(context),
      first_input_(inputs.held.begin),
      inputs_(is_split(inputs) ? SplitDepth(context, *context.groups.tensor, {{inputs.global, inputs.held.size()}})
                               : SplitDepth(context)) {
  const int64_t rank = context.spec.lora.rank;
  std::vector<ParameterSpec> factors;
  int64_t first_output = 0;
  for (const Projection& projection : projections) {
    const int64_t first = std::exchange(first_output, first_output + projection.width());
    if (!is_lora_target(context.spec, projection.name)) continue;
    const std::string a_name = lora_a_name(context.spec, projection.name);
    if (factors.empty() || factors.back().name != a_name) {
      factors.push_back({.name = a_name,
                         .rows = Extent::whole(rank),
                         .cols = inputs,
                         .copies = copies,
                         .initial_deviation = lora_a_deviation(inputs.global)});
    }
    const Slot b = context.table.declare({.name = lora_b_name(projection.name),
                                          .rows = projection.outputs,
                                          .cols = Extent::whole(rank),
                                          .padding_rows = projection.padding,
                                          .copies = projection.copies});
    parts_.push_back({b, first, (std::ssize(factors) - 1) * rank,
                      is_split(inputs) ? SplitDepth(context)
                                       : SplitDepth(context, *context.groups.tensor, {projection.as_depth()})});
  }
  if (!factors.empty()) a_ = context.table.declare_fused(factors);
}

Dropout Adapter::dropout(const Microbatch& batch, int64_t linear) const {
  Dropout dropout = batch.adapter_dropout(static_cast<float>(context_.spec.lora.dropout), linear);
  dropout.first_channel = first_input_;
  return dropout;
}

void Adapter::forward_rows(Range rows, const Tensor& x, const Tensor& y, Dropout dropout, Saved& saved) const {
  if (!a_) return;
  const ParameterTable& table = context_.table;
  const auto chunk_of = [&](const Tensor& tokens) { return tokens.slice_rows(rows.begin, rows.size()); };
  dropout.first_row += rows.begin;
  const Buffer kept = dropped(chunk_of(x), dropout);
  if (rows.begin == 0) saved.low_rank = context_.activation("adapter's low rank", x.rows(), a_.rows);
  const Tensor low_rank = chunk_of(saved.low_rank);
  // low_rank [tokens, r] = scale × dropout(x) Aᵀ, and then y [tokens, out] += low_rank Bᵀ for each projection.
  const Gathered whole_x = inputs_.whole_rows(kept ? Tensor(kept) : chunk_of(x));
  context_.backend.run(
      ops::Matmul{.a = whole_x, .b = inputs_.whole_rows(table.working(a_)), .out = low_rank, .transpose_b = true});
  scale(low_rank);
  for (const Part& part : parts_) {
    const Range own = inputs_.own_columns(part.b.rows);
    if (own.size() == 0) continue;
    context_.backend.run(ops::Matmul{.a = part.ranks_in(low_rank),
                                     .b = table.working(part.b).slice_rows(own.begin, own.size()),
                                     .out = part.outputs_in(chunk_of(y)).slice_cols(own.begin, own.size()),
                                     .transpose_b = true,
                                     .accumulate = true});
  }
}

void Adapter::backward_input(const Tensor& d_y, const Tensor& d_x, Dropout dropout, Saved& saved) const {
  if (!a_) return;
  Backend& backend = context_.backend;
  const ParameterTable& table = context_.table;
  // gradient [tokens, r] = scale × d_y B, summed over the projections that share an A.
  saved.gradient = backend.allocate_like({"adapter's low-rank gradient"}, saved.low_rank);
  int64_t filled = 0;
  for (const Part& part : parts_) {
    const Gathered whole_d_y = part.outputs.whole_rows(part.outputs_in(d_y));
    backend.run(ops::Matmul{.a = whole_d_y,
                            .b = part.outputs.whole_columns(table.working(part.b)),
                            .out = part.ranks_in(saved.gradient),
                            .accumulate = part.first_rank < filled});
    filled = part.first_rank + part.b.cols;
  }
  scale(saved.gradient);
  // d_x [tokens, in] += dropout(gradient A), with the forward pass's mask.
  const Range own = parts_.front().outputs.own_columns(d_x.cols());
  if (own.size() == 0) return;
  const Tensor a = table.working(a_).slice_cols(own.begin, own.size());
  const Tensor out = d_x.slice_cols(own.begin, own.size());
  if (!dropout.active()) return backend.run(ops::Matmul{.a = saved.gradient, .b = a, .out = out, .accumulate = true});
  const Buffer d_kept = backend.allocate_like({"adapter's input gradient"}, out);
  backend.run(ops::Matmul{.a = saved.gradient, .b = a, .out = d_kept});
  dropout.first_channel += own.begin;
  backend.run(ops::BiasDropoutAdd{.in = d_kept, .residual = out, .out = out, .dropout = dropout});
}

void Adapter::backward_weight(const Tensor& x, const Tensor& d_y, const Dropout& dropout, const Saved& saved,
                              const Microbatch& batch) const {
  if (!a_) return;
  // d_B [out, r] += d_yᵀ low_rank, and d_A [r, in] += gradientᵀ dropout(x).
  for (const Part& part : parts_)
    add_matrix_gradient(context_, part.b, part.outputs_in(d_y), part.ranks_in(saved.low_rank), batch);
  const Buffer kept = dropped(x, dropout);
  add_matrix_gradient(context_, a_, saved.gradient, kept ? kept : x, batch);
}

Buffer Adapter::dropped(const Tensor& x, const Dropout& dropout) const {
  if (!dropout.active()) return {};
  Buffer kept = context_.backend.allocate_like({"adapter's input"}, x);
  context_.backend.run(ops::BiasDropoutAdd{.in = x, .out = kept, .dropout = dropout});
  return kept;
}

void Adapter::scale(const Tensor& low_rank) const {
  const float factor = context_.spec.lora.scale();
  if (factor != 1) context_.backend.run(ops::BiasDropoutAdd{.in = low_rank, .out = low_rank, .scale = factor});
}

}  // namespace lockstep
