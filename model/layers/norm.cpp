#include "model/layers/norm.h"

#include "model/layers/weight_gradients.h"

namespace lockstep {

Norm::Norm(const ModelContext& context, const NormSpec& spec, const std::string& name, int64_t width, Copies copies)
    : context_(context), spec_(spec) {
  const auto declare = [&](const char* suffix, float initial) {
    return context.table.declare({.name = name + suffix,
                                  .role = ParameterRole::vector,
                                  .cols = Extent::whole(width),
                                  .copies = copies,
                                  .initial_mean = initial,
                                  .group = context.group_of(name)});
  };
  gain_ = declare(".weight", 1 - gain_offset());
  if (spec.kind == ops::NormKind::layernorm) bias_ = declare(".bias", 0);
}

Norm::Saved Norm::forward(const Tensor& input, const ops::BiasDropoutAdd& add, const CastRequest& request) const {
  Saved saved{.stats = context_.backend.allocate({"norm statistics"}, DType::fp32, input.rows(), 2)};
  if (request.needs_values) saved.output = context_.backend.allocate_like({"norm output"}, input);
  context_.backend.run(ops::Norm{.kind = spec_.kind,
                                 .add = add,
                                 .x = input,
                                 .gain = context_.table.working(gain_),
                                 .bias = context_.table.working(bias_),
                                 .out = saved.output,
                                 .stats = saved.stats,
                                 .epsilon = spec_.epsilon,
                                 .cast = request.cast,
                                 .gain_offset = gain_offset()});
  return saved;
}

Buffer Norm::backward(const Tensor& input, const Saved& saved, Buffer d_output, const Tensor& d_residual,
                      const OtherBias& other) const {
  if (context_.is_bitwise()) add_in_fixed_point(input, saved, d_output, other);
  const Tensor d_other = fusable_gradient(context_, other.slot);
  context_.backend.run(ops::NormBackward{.kind = spec_.kind,
                                         .x = input,
                                         .stats = saved.stats,
                                         .gain = context_.table.working(gain_),
                                         .d_out = d_output,
                                         .d_residual = d_residual,
                                         .d_x = d_output,
                                         .d_gain = fusable_gradient(context_, gain_),
                                         .d_bias = fusable_gradient(context_, bias_),
                                         .sum = d_other ? ops::SumRows{other.d_y, d_other} : ops::SumRows(),
                                         .gain_offset = gain_offset()});
  return d_output;
}

void Norm::add_in_fixed_point(const Tensor& input, const Saved& saved, const Tensor& d_output,
                              const OtherBias& other) const {
  if (const Tensor d_gain = context_.table.gradient(gain_))
    context_.backend.run(ops::AddRows{d_output, d_gain, context_.table.fixed_point(gain_), input, saved.stats});
  add_bias_gradient(context_, bias_, d_output);
  add_bias_gradient(context_, other.slot, other.d_y);
}

}  // namespace lockstep
