#pragma once

#include "model/layers/parallel_linear.h"

namespace lockstep {

/// The feed-forward block, with its inner channels split among the tensor ranks. See model/context.h for the notation.
///
///   GELU, squared ReLU  y = act(x W_upᵀ) W_downᵀ
///   SwiGLU, GeGLU       y = (act(x W_gateᵀ) ⊙ x W_upᵀ) W_downᵀ, with gate and up fused into one GEMM
///
/// W_gate and W_up are column-parallel, [ffn / tp, hidden], and W_down is row-parallel, [hidden, ffn / tp]. The
/// activation is element-wise, so the only collectives are those layers': one all-reduce in each direction, or with
/// sequence parallelism all-gathers and reduce-scatters. x and y are [tokens / sp, hidden].
class Mlp {
 public:
  struct Saved {
    Buffer pre_activation;  ///< [tokens, ffn / tp], or gate | up if gated; after `backward_input`, its gradient
    Buffer activated;       ///< [tokens, ffn / tp]: the down projection's input
    Linear::Saved up;
    Linear::Saved down;
  };

  Mlp(const ModelContext& context, const MlpSpec& spec, const std::string& name);

  /// The linear layer that reads the block's input, and the one that writes its output.
  const ColumnParallelLinear& up() const { return up_; }
  const RowParallelLinear& down() const { return down_; }

  /// Returns y without `down().bias()`. The caller adds that bias, and computes its gradient.
  Buffer forward(const Tensor& x, const Microbatch& batch, Saved& saved) const;
  /// Applies the activation function to `saved.pre_activation`, making `saved.activated`, its FP8 cast, or both.
  void activate(const Microbatch& batch, Saved& saved, Linear::InputUse use) const;
  /// Returns d_x, [tokens / sp, hidden]. With `WeightGradients::later`, `backward_weight` must follow.
  Buffer backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                        WeightGradients when) const;
  void backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const;

 private:
  /// Replaces `saved.pre_activation` with its gradient, or with the FP8 cast of that, and adds to the gradient of the
  /// up projection's bias.
  void activation_backward(const Tensor& d_activated, const Microbatch& batch, Saved& saved) const;
  Buffer allocate_activation(const Microbatch& batch) const;

  const ModelContext& context_;
  MlpSpec spec_;
  Extent channels_;
  ColumnParallelLinear up_;
  RowParallelLinear down_;
};

}  // namespace lockstep
