#include "monitoring/flops.h"

namespace lockstep {

double step_flops(const Inventory& model, const StepWork& work, FlopsConvention convention) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double tokens = real(work.sequences) * real(work.seq_length);
  const double hidden = real(model.head().inputs);

  double weights = 0;
  double xtuner_weights = 0;  // XTuner counts every layer as if it had no grouped KV heads, and a gated MLP
  double attention_channels = 0;
  for (const LayerInventory& layer : model.layers) {
    weights += real(layer.matmul_weights);
    xtuner_weights += hidden * real(4 * layer.attention_channels() + 3 * layer.spec.active_ffn_size());
    attention_channels += real(layer.attention_channels());
  }

  // The FLOPs of the forward pass, by part. The backward pass costs twice as much again.
  const double linears = 2 * tokens * weights;
  const double head = 2 * tokens * real(model.head().elements());
  const double adapters = 2 * tokens * real(model.adapter_matmul_weights);
  const double unmasked_attention = 4 * tokens * real(work.seq_length) * attention_channels;
  const double causal_attention = 2 * work.squared_lengths * attention_channels;

  const double passes = work.recompute == Recompute::full ? 3 + work.recomputed_share : 3;
  const double frozen_weight_gradients = 2 * tokens * real(model.frozen_matmul_weights);  // which LoRA never computes

  switch (convention) {
    case FlopsConvention::model:
      break;
    case FlopsConvention::hardware:
      // Flash attention computes the scores, one of its two matmuls, a second time in the backward pass.
      return passes * (linears + causal_attention + adapters) + causal_attention / 2 + 3 * head -
             frozen_weight_gradients;
    case FlopsConvention::megatron:
      return passes * (linears + unmasked_attention + 2 * tokens * hidden * real(work.padded_vocabulary)) +
             (work.recompute == Recompute::selective ? work.recomputed_share * unmasked_attention : 0);
    case FlopsConvention::xtuner:
      return passes * (2 * tokens * xtuner_weights + causal_attention) + 3 * head;
  }
  return 3 * (linears + causal_attention + adapters + head) - frozen_weight_gradients;
}

}  // namespace lockstep
