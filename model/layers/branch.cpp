#include "model/layers/branch.h"

#include "model/layers/weight_gradients.h"

namespace lockstep {

Branch::Branch(const ModelContext& context, const BranchSpec& spec, const Names& names, int64_t layer, DropoutSite site)
    : context_(context), spec_(spec), layer_(layer), site_(site) {
  if (spec.pre_norm) pre_norm_.emplace(context, *spec.pre_norm, names.pre_norm);
  if (spec.post_norm) post_norm_.emplace(context, *spec.post_norm, names.post_norm);
}

void Branch::enter(const Tensor& x, const ops::BiasDropoutAdd& add, const CastRequest& request, Saved& saved) const {
  if (pre_norm_) {
    saved.pre_norm = pre_norm_->forward(x, add, request);
  } else if (add.in) {
    context_.backend.run(add);
  }
}

ops::BiasDropoutAdd Branch::leave(Buffer& y, const Tensor& bias, const Tensor& residual, const Microbatch& batch,
                                  Saved& saved) const {
  if (!post_norm_) return with_dropout({.in = y, .bias = bias, .residual = residual, .out = y}, batch);
  saved.post_norm =
      post_norm_->forward(y, bias ? ops::BiasDropoutAdd{.in = y, .bias = bias, .out = y} : ops::BiasDropoutAdd());
  saved.block_output = std::exchange(y, std::move(saved.post_norm.output));
  return with_dropout({.in = y, .residual = residual, .out = y}, batch);
}

void Branch::leave_backward(const Tensor& d_y, const Microbatch& batch, Saved& saved) const {
  ops::BiasDropoutAdd op = with_dropout({.in = d_y}, batch);
  if (!op.dropout.active() && op.scale == 1 && !post_norm_ && d_y == saved.d_residual) return;
  op.out = saved.d_block = context_.backend.allocate_like({"branch gradient"}, d_y);
  context_.backend.run(op);
  if (!post_norm_) return;
  saved.d_block = post_norm_->backward(saved.block_output, saved.post_norm, std::move(saved.d_block), {});
  saved.block_output.reset();
}

Buffer Branch::enter_backward(const Tensor& x, Buffer d_input, const Slot& bias, const Saved& saved) const {
  if (pre_norm_)
    return pre_norm_->backward(x, saved.pre_norm, std::move(d_input), saved.d_residual, {bias, saved.block_gradient()});
  add_bias_gradient(context_, bias, saved.block_gradient());
  context_.backend.run(ops::BiasDropoutAdd{.in = d_input, .residual = saved.d_residual, .out = d_input});
  return d_input;
}

ops::BiasDropoutAdd Branch::with_dropout(ops::BiasDropoutAdd op, const Microbatch& batch) const {
  op.dropout = batch.dropout(spec_.dropout, layer_, site_);
  op.scale = spec_.multiplier;
  op.runs = batch.residual_runs();
  return op;
}

}  // namespace lockstep
