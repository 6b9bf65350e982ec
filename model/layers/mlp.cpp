#include "model/layers/mlp.h"

#include "model/layers/weight_gradients.h"

namespace lockstep {
namespace {

std::vector<Projection> up_projections(const MlpSpec& spec, const std::string& name, const Extent& channels) {
  if (spec.is_gated()) return {{name + ".gate_proj", channels}, {name + ".up_proj", channels}};
  return {{name + ".up_proj", channels}};
}

}  // namespace

Mlp::Mlp(const ModelContext& context, const MlpSpec& spec, const std::string& name)
    : context_(context),
      spec_(spec),
      channels_(Extent::split(spec.ffn_size, context.groups.grid.tensor())),
      up_(context, up_projections(spec, name, channels_), context.spec.hidden_size, spec.bias),
      down_(context, name + ".down_proj", channels_.global, spec.bias) {}

Buffer Mlp::forward(const Tensor& x, const Microbatch& batch, Saved& saved) const {
  // x [tokens / sp, hidden] -> pre_activation -> activated, both [tokens, ffn / tp]. A gated pre_activation is twice
  // as wide.
  if (batch.has_gelu_epilogue()) {
    saved.activated = allocate_activation(batch);
    saved.pre_activation = up_.forward(x, batch, saved.up, saved.activated);
  } else {
    saved.pre_activation = up_.forward(x, batch, saved.up);
    activate(batch, saved, Linear::InputUse::forward);
  }
  Buffer y = down_.forward(saved.activated, batch, saved.down);  // [tokens / sp, hidden]
  if (!down_.needs_input(saved.down)) saved.activated.reset();
  return y;
}

void Mlp::activate(const Microbatch& batch, Saved& saved, Linear::InputUse use) const {
  const CastRequest request = down_.request_input(batch, saved.down, use);
  if (request.needs_values) saved.activated = allocate_activation(batch);
  context_.backend.run(ops::Activation{spec_.activation, saved.pre_activation, saved.activated, request.cast});
}

Buffer Mlp::backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                           WeightGradients when) const {
  // d_y [tokens / sp, hidden] -> d_activated [tokens, ffn / tp] -> the gradient of pre_activation, which replaces it.
  if (batch.has_gelu_epilogue()) {
    saved.pre_activation = down_.backward_input(saved.activated, d_y, batch, saved.down, when, saved.pre_activation);
    add_bias_gradient(context_, up_.bias_slot(), saved.pre_activation);
  } else {
    activation_backward(down_.backward_input(saved.activated, d_y, batch, saved.down, when), batch, saved);
  }
  Buffer d_x = up_.backward_input(x, saved.pre_activation, batch, saved.up, when);  // [tokens / sp, hidden]
  if (!up_.needs_gradient(saved.up)) saved.pre_activation.reset();
  return d_x;
}

void Mlp::activation_backward(const Tensor& d_activated, const Microbatch& batch, Saved& saved) const {
  // The op can cast gate and up to FP8 only if their width is a multiple of 16. At other widths, which only a
  // CPU takes in FP8, the linear layer casts the gradient itself.
  const bool can_cast = !spec_.is_gated() || d_activated.cols() % ops::kFp8Multiple == 0;
  const CastRequest request = can_cast ? up_.request_gradient(batch, saved.up) : CastRequest();
  context_.backend.run(ops::ActivationBackward{.kind = spec_.activation,
                                               .in = saved.pre_activation,
                                               .d_out = d_activated,
                                               .d_in = request.needs_values ? Tensor(saved.pre_activation) : Tensor(),
                                               .d_bias = fusable_gradient(context_, up_.bias_slot()),
                                               .cast = request.cast});
  if (context_.is_bitwise()) add_bias_gradient(context_, up_.bias_slot(), saved.pre_activation);
  if (!request.needs_values) saved.pre_activation.reset();
}

Buffer Mlp::allocate_activation(const Microbatch& batch) const {
  return context_.activation("MLP activation", batch.size(), channels_.held.size());
}

void Mlp::backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const {
  down_.backward_weight(saved.activated, d_y, batch, saved.down);
  up_.backward_weight(x, saved.pre_activation, batch, saved.up);
}

}  // namespace lockstep
