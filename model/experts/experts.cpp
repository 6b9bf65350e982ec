#include "model/experts/experts.h"

namespace lockstep {

GroupedLinear::GroupedLinear(const ModelContext& context, const std::string& name, int64_t experts, int64_t outputs,
                             int64_t fused, int64_t inputs, bool has_bias, float deviation)
    : context_(context) {
  const auto stacked = [&](int64_t each) { return Extent::split(experts * each, context.groups.grid.expert()); };
  if (is_lora_target(context.spec, name)) {
    const int64_t rank = context.spec.lora.rank;
    a_ = context.table.declare({.name = lora_a_name(context.spec, name),
                                .rows = stacked(rank),
                                .cols = Extent::whole(inputs),
                                .initial_deviation = lora_a_deviation(inputs),
                                .experts = experts,
                                .matrices = experts});
    b_ = context.table.declare({.name = lora_b_name(name),
                                .rows = stacked(outputs),
                                .cols = Extent::whole(rank),
                                .experts = experts,
                                .matrices = experts * fused});
  }
  weight_ = context.table.declare({.name = name + ".weight",
                                   .rows = stacked(outputs),
                                   .cols = Extent::whole(inputs),
                                   .initial_deviation = deviation,
                                   .group = context.group_of(name),
                                   .experts = experts,
                                   .matrices = experts * fused});
  if (!has_bias) return;
  bias_ = context.table.declare({.name = name + ".bias",
                                 .role = ParameterRole::vector,
                                 .cols = stacked(outputs),
                                 .group = context.group_of(name),
                                 .experts = experts});
}

void GroupedLinear::forward(const ops::RowGroups& groups, const Tensor& x, const Tensor& y,
                            const Scratch& scratch) const {
  const ParameterTable& table = context_.table;
  const Tensor bias = bias_ ? table.working(bias_).view(0, groups.count(), y.cols()) : Tensor();
  context_.backend.run(ops::GroupedMatmul{groups, x, table.working(weight_), bias, y, true});
  if (!a_) return;
  const Tensor low_rank = scratch.low_rank.view(0, x.rows(), b_.cols);
  project_to_rank(groups, x, a_, true, low_rank);
  context_.backend.run(ops::GroupedMatmul{
      .groups = groups, .a = low_rank, .b = table.working(b_), .out = y, .transpose_b = true, .accumulate = true});
}

void GroupedLinear::backward(const ops::RowGroups& groups, const Tensor& x, const Tensor& d_y, const Tensor& d_x,
                             const Scratch& scratch) const {
  const ParameterTable& table = context_.table;
  add_gradient(groups, weight_, d_y, x);
  if (bias_) add_gradient(groups, bias_, d_y, scratch.ones.slice_rows(0, d_y.rows()));
  Tensor d_low_rank;
  if (a_) {
    const Tensor low_rank = scratch.low_rank.view(0, x.rows(), b_.cols);
    d_low_rank = scratch.low_rank.view(scratch.low_rank.size() / 2, x.rows(), b_.cols);
    project_to_rank(groups, x, a_, true, low_rank);
    project_to_rank(groups, d_y, b_, false, d_low_rank);
    add_gradient(groups, b_, d_y, low_rank);
    add_gradient(groups, a_, d_low_rank, x);
  }
  context_.backend.run(ops::GroupedMatmul{.groups = groups, .a = d_y, .b = table.working(weight_), .out = d_x});
  if (a_)
    context_.backend.run(
        ops::GroupedMatmul{.groups = groups, .a = d_low_rank, .b = table.working(a_), .out = d_x, .accumulate = true});
}

void GroupedLinear::project_to_rank(const ops::RowGroups& groups, const Tensor& x, const Slot& factor, bool is_forward,
                                    const Tensor& low_rank) const {
  context_.backend.run(ops::GroupedMatmul{
      .groups = groups, .a = x, .b = context_.table.working(factor), .out = low_rank, .transpose_b = is_forward});
  const float scale = context_.spec.lora.scale();
  if (scale != 1) context_.backend.run(ops::BiasDropoutAdd{.in = low_rank, .out = low_rank, .scale = scale});
}

void GroupedLinear::add_gradient(const ops::RowGroups& groups, const Slot& slot, const Tensor& d_y,
                                 const Tensor& x) const {
  const Tensor sums = context_.table.gradient(slot);
  if (!sums) return;
  context_.backend.run(ops::GroupedGradient{groups, d_y, x, sums.view(0, sums.size() / x.cols(), x.cols()),
                                            context_.is_bitwise() ? context_.table.fixed_point(slot) : Tensor()});
}

Experts::Experts(const ModelContext& context, const MlpSpec& spec, int64_t experts, const std::string& name)
    : context_(context),
      spec_(spec),
      unit_(context.table.begin_unit(UnitKind::experts)),
      up_(context, name + (spec.is_gated() ? ".gate_up_proj" : ".up_proj"), experts, spec.up_size(),
          spec.is_gated() ? 2 : 1, context.spec.hidden_size, spec.bias, context.init_std()),
      down_(context, name + ".down_proj", experts, context.spec.hidden_size, 1, spec.ffn_size, spec.bias,
            context.residual_init_std()) {}

Buffer Experts::allocate_pre_activation(int64_t rows) const {
  return context_.activation("experts' pre-activation", rows, spec_.up_size());
}

Experts::Scratch Experts::allocate_scratch(int64_t rows) const {
  Scratch scratch{context_.activation("experts' activation", rows, spec_.ffn_size)};
  if (up_.has_adapters() || down_.has_adapters())
    scratch.linear.low_rank = context_.activation("adapter's low rank", rows, 2 * context_.spec.lora.rank);
  if (!spec_.bias) return scratch;
  const Buffer ones = context_.backend.allocate({"ones"}, DType::fp32, 1, rows);
  scratch.linear.ones = context_.activation("ones", rows, 1);
  context_.backend.run(ops::FillNormal{.out = ones, .mean = 1});
  context_.backend.run(ops::Convert{ones, scratch.linear.ones.flat()});
  return scratch;
}

void Experts::project(const ops::RowGroups& groups, const Tensor& x, const Tensor& pre_activation,
                      const Scratch& scratch) const {
  up_.forward(groups, x, pre_activation.slice_rows(0, x.rows()), scratch.linear);
}

void Experts::forward(const ops::RowGroups& groups, const Tensor& x, const Tensor& pre_activation, const Tensor& y,
                      const Scratch& scratch) const {
  const Tensor activated = scratch.activated.slice_rows(0, x.rows());
  project(groups, x, pre_activation, scratch);
  context_.backend.run(ops::Activation{spec_.activation, pre_activation.slice_rows(0, x.rows()), activated});
  down_.forward(groups, activated, y.slice_rows(0, x.rows()), scratch.linear);
}

void Experts::backward(const ops::RowGroups& groups, const Tensor& x, const Tensor& pre_activation,
                       const Tensor& gradient, const Scratch& scratch) const {
  const Tensor before = pre_activation.slice_rows(0, x.rows());
  const Tensor after = scratch.activated.slice_rows(0, x.rows());
  const Tensor d_rows = gradient.slice_rows(0, x.rows());
  // The activation is computed again, which costs far less than its memory is worth. Each gradient then replaces the
  // tensor that it belongs to.
  if (down_.has_weight_gradients()) context_.backend.run(ops::Activation{spec_.activation, before, after});
  down_.backward(groups, after, d_rows, after, scratch.linear);
  context_.backend.run(ops::ActivationBackward{.kind = spec_.activation, .in = before, .d_out = after, .d_in = before});
  up_.backward(groups, x, before, d_rows, scratch.linear);
}

}  // namespace lockstep
