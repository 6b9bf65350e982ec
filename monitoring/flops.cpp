#include "monitoring/flops.h"

namespace lockstep {

double step_flops(const ModelSpec& model, const StepWork& work, FlopsConvention convention) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double tokens = real(work.sequences) * real(work.seq_length);
  const double per_weight = 2 * tokens * real(model.hidden);
  const double layers = real(model.layers);

  // The forward pass's parts. The backward pass is two more of each.
  const auto projections = [&](int64_t kv_heads) {
    return per_weight * layers * real(model.head_size * (2 * model.heads + 2 * kv_heads));
  };
  const auto mlp = [&](bool gated) { return per_weight * layers * real((gated ? 3 : 2) * model.ffn); };
  const auto head = [&](int64_t vocabulary) { return per_weight * real(vocabulary); };
  const auto attention = [&](double squares) { return 4 * squares * layers * real(model.heads * model.head_size); };
  const double unmasked = attention(tokens * real(work.seq_length));
  const double causal = attention(work.squared_lengths) / 2;
  const double body = projections(model.kv_heads) + causal + mlp(model.gated());
  const double passes = work.recompute == Recompute::full ? 3 + work.recomputed_share : 3;

  // A frozen weight's gradient is one of its three products.
  const double adapters = 2 * tokens * real(work.adapter_parameters);
  const double skipped = adapters > 0 ? body - causal + head(model.vocabulary) : 0;

  switch (convention) {
    case FlopsConvention::model:
      break;
    case FlopsConvention::hardware:
      // Tiled attention makes its scores, one of its two products, a second time in the backward pass.
      return passes * (body + adapters) + causal / 2 + 3 * head(model.vocabulary) - skipped;
    case FlopsConvention::megatron:
      return passes * (projections(model.kv_heads) + unmasked + mlp(model.gated()) + head(work.padded_vocabulary)) +
             (work.recompute == Recompute::selective ? work.recomputed_share * unmasked : 0);
    case FlopsConvention::xtuner:
      return passes * (projections(model.heads) + causal + mlp(true)) + 3 * head(model.vocabulary);
  }
  return 3 * (body + adapters + head(model.vocabulary)) - skipped;
}

}  // namespace lockstep
