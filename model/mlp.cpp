#include "model/mlp.h"

namespace lockstep {
namespace {

std::vector<Projection> up_projections(const ModelSpec& spec, const std::string& name, const Extent& channels) {
  if (spec.gated()) return {{name + ".gate_proj", channels}, {name + ".up_proj", channels}};
  return {{name + ".up_proj", channels}};
}

}  // namespace

Mlp::Mlp(const ModelContext& context, int64_t layer, const std::string& name)
    : context_(context),
      channels_(Extent::split(context.spec.ffn, context.groups.grid.tensor())),
      up_(context, {layer, Linear::Task::mlp_up}, up_projections(context.spec, name, channels_), context.spec.mlp_bias),
      down_(context, {layer, Linear::Task::mlp_down}, name + ".down_proj", channels_.global, context.spec.mlp_bias) {}

Buffer Mlp::forward(const Tensor& x, const Microbatch& batch, Saved& saved) const {
  saved.expanded = up_.forward(x, batch, saved.up);
  activate(saved);
  Buffer y = down_.forward(saved.activated, batch, saved.down);
  if (!down_.needs_input()) saved.activated.reset();
  return y;
}

void Mlp::activate(Saved& saved) const {
  saved.activated = context_.activation("MLP activation", saved.expanded.rows(), channels_.held.size());
  context_.backend.run(ops::Activation{context_.spec.activation, saved.expanded, saved.activated});
}

Buffer Mlp::backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                           WeightGradients when) const {
  context_.backend.run(
      ops::ActivationBackward{.kind = context_.spec.activation,
                              .in = saved.expanded,
                              .d_out = down_.backward_input(saved.activated, d_y, batch, saved.down, when),
                              .d_in = saved.expanded});
  return up_.backward_input(x, saved.expanded, batch, saved.up, when);
}

void Mlp::backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, const Saved& saved) const {
  down_.backward_weight(saved.activated, d_y, batch, saved.down);
  up_.backward_weight(x, saved.expanded, batch, saved.up);
}

}  // namespace lockstep
