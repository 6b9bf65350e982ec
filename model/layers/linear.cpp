#include "model/layers/linear.h"

#include <algorithm>

#include "model/layers/weight_gradients.h"

namespace lockstep {

Linear::Linear(const ModelContext& context, std::vector<Projection> projections, const Extent& inputs,
               Copies adapter_copies)
    : context_(context),
      projections_(std::move(projections)),
      adapter_(context, projections_, inputs, adapter_copies),
      number_(context.linear_numbers.of(projections_.front().name)) {}

CastRequest Linear::request_input(const Microbatch& batch, Saved& saved, InputUse use) const {
  CastRequest asked = request(saved.input, Fp8Role::input, batch, {use == InputUse::forward, trains()});
  asked.needs_values |=
      std::ranges::any_of(projections_, [&](const Projection& own) { return batch.is_observed(own.name); });
  return asked;
}

CastRequest Linear::request(Fp8Operand& operand, Fp8Role role, const Microbatch& batch, Fp8Copies copies) const {
  if (!casts(batch)) return {};
  const int64_t channels = role == Fp8Role::input ? weight_.cols : weight_.rows;
  const ops::Fp8Cast cast = batch.fp8()->prepare(operand, {number_, role}, batch.size(), channels, copies);
  return {cast, adapter_ || !cast.has_copies()};
}

void Linear::cast(Fp8Operand& operand, Fp8Role role, const Tensor& values, const Microbatch& batch,
                  Fp8Copies copies) const {
  if (casts(batch)) batch.fp8()->complete(operand, {number_, role}, values, copies);
}

void Linear::add_weight_gradients(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const {
  adapter_.backward_weight(x, d_y, adapter_dropout(batch), saved.adapter, batch);
  if (!trains()) return;
  // d_W [out, in] += d_yᵀ [out, tokens] × x [tokens, in], where out and in are this rank's.
  if (batch.fp8() == nullptr) return add_matrix_gradient(context_, weight_, d_y, x, batch);
  if (!casts(batch)) {
    const Buffer rounded_d_y = batch.fp8()->rounded({number_, Fp8Role::gradient}, d_y, batch.leaves());
    const Buffer rounded_x = batch.fp8()->rounded({number_, Fp8Role::input}, x, batch.leaves());
    return add_matrix_gradient(context_, weight_, rounded_d_y, rounded_x, batch);
  }
  cast(saved.gradient, Fp8Role::gradient, d_y, batch, {.transposed = true});
  cast(saved.input, Fp8Role::input, x, batch, {.transposed = true});
  context_.backend.run(ops::Matmul{.a = saved.gradient.transposed,
                                   .b = saved.input.transposed,
                                   .out = context_.table.gradient(weight_),
                                   .transpose_b = true,
                                   .accumulate = true,
                                   .a_unscale = saved.gradient.unscale,
                                   .b_unscale = saved.input.unscale});
  saved.gradient = {};
  saved.input = {};
}

Linear::WeightGemm::WeightGemm(const Linear& linear, const Microbatch& batch, const ops::Matmul& whole,
                               const Fp8Operand& cast)
    : backend_(linear.context_.backend),
      fp8_(batch.fp8()),
      site_{linear.number_, whole.transpose_b ? Fp8Role::input : Fp8Role::gradient},
      whole_(whole) {
  if (fp8_ == nullptr || whole.out.cols() == 0) return;
  const bool is_forward = whole.transpose_b;
  if (!linear.casts(batch)) {
    const ops::Leaves whole_columns{whole.depth(), whole.depth()};
    whole_.b = rounded_weight_ = fp8_->rounded({site_.linear, Fp8Role::weight}, whole.b,
                                               is_forward ? std::nullopt : std::optional(whole_columns));
    return;
  }
  const Fp8Operand& weight = batch.fp8()->weight(site_.linear, whole_.b, {is_forward, !is_forward}, uncached_weight_);
  // An FP8 GEMM is always a × bᵀ, so the input gradient takes the weight's transposed copy.
  whole_.b = is_forward ? weight.plain : weight.transposed;
  whole_.b_unscale = weight.unscale;
  whole_.transpose_b = true;
  whole_.fast_accumulation = is_forward && fp8_->recipe().fast_accumulation;
  if (!cast.plain) return;
  whole_.a = cast.plain;
  whole_.a_unscale = cast.unscale;
}

void Linear::WeightGemm::run(Range rows) const {
  ops::Matmul op = whole_;
  if (op.out.cols() == 0) return;  // in a bitwise run, with more tensor ranks than columns
  for (Tensor* tokens : {&op.a, &op.out, &op.gelu_input}) {
    if (*tokens) *tokens = tokens->slice_rows(rows.begin, rows.size());
  }
  Fp8Operand chunk;
  if (rounded_weight_) {
    op.a = chunk.plain = fp8_->rounded(site_, op.a);
  } else if (fp8_ != nullptr && !op.a_unscale) {
    fp8_->complete(chunk, site_, op.a, {.plain = true});
    op.a = chunk.plain;
    op.a_unscale = chunk.unscale;
  }
  backend_.run(op);
}

}  // namespace lockstep
