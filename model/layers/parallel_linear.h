// Megatron-LM's two tensor-parallel linear layers. See model/context.h for the notation.
//
// A column-parallel layer followed by a row-parallel one needs one all-reduce in the forward pass and one in the
// backward pass. Sequence parallelism splits each into a reduce-scatter and an all-gather. Every pass is collective
// over the tensor group, and a collective overlaps a GEMM where it can: that of the other gradient, or its own on
// another chunk of the tokens.
//
// In a bitwise run, the two GEMMs whose depth is split first gather it; see `SplitDepth`.
#pragma once

#include "model/layers/linear.h"

namespace lockstep {

/// y = x Wᵀ + b, with the outputs split: tensor rank r computes y_r = x W_rᵀ + b_r. It reads the normalised residual.
///
///   x    [tokens / sp, hidden]  replicated, or with sequence parallelism split by tokens
///   W_r  [out / tp, hidden]
///   y_r  [tokens, out / tp]
///
/// Forward: no collective, or with sequence parallelism an all-gather of x.
/// Backward: d_x = Σ_r d_y_r W_r is an all-reduce, or with sequence parallelism a reduce-scatter. The weight gradient
/// d_W_r += d_y_rᵀ x is local, but with sequence parallelism it needs a second all-gather of x.
class ColumnParallelLinear : public Linear {
 public:
  /// Several projections of one input, such as Q, K and V, are fused into one GEMM; their outputs lie side by side.
  ColumnParallelLinear(const ModelContext& context, const std::vector<Projection>& projections, int64_t inputs,
                       bool has_bias);

  /// The FP8 cast to fuse into the norm that makes x. With sequence parallelism there is none, because x is
  /// all-gathered before it is cast.
  CastRequest request_residual(const Microbatch& batch, Saved& saved, InputUse use) const;
  /// The FP8 cast to fuse into the op that makes d_y.
  CastRequest request_gradient(const Microbatch& batch, Saved& saved) const;

  /// Returns y_r. If `gelu` is given, the GEMM's epilogue also writes GELU(y_r) there.
  Buffer forward(const Tensor& x, const Microbatch& batch, Saved& saved, const Tensor& gelu = {}) const;
  /// Returns d_x, [tokens / sp, hidden]. With `WeightGradients::later`, `backward_weight` must follow.
  Buffer backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                        WeightGradients when) const;
  void backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const;

 private:
  /// This rank's d_y_r W_r, [tokens, hidden], before the all-reduce or reduce-scatter.
  Buffer partial_input_gradient(const Tensor& d_y, const Microbatch& batch, Saved& saved) const;
  /// Passes each projection's input and output to the activation observer.
  void show(const Tensor& x, const Tensor& y, const Microbatch& batch) const;

  SplitDepth outputs_;
};

/// y = x Wᵀ + b, with the inputs split: y = Σ_r x_r W_rᵀ + b over the tensor ranks r. The result is added to the
/// residual.
///
///   x_r  [tokens, in / tp]
///   W_r  [hidden, in / tp]
///   y    [tokens / sp, hidden]  replicated, or with sequence parallelism split by tokens
///
/// Forward: the sum is an all-reduce, or with sequence parallelism a reduce-scatter.
/// Backward: d_x_r = d_y W_r and d_W_r += d_yᵀ x_r need no collective, or with sequence parallelism an all-gather of
/// d_y.
class RowParallelLinear : public Linear {
 public:
  RowParallelLinear(const ModelContext& context, const std::string& name, int64_t inputs, bool has_bias);

  /// Returns y without `bias()`, which the caller fuses into its residual add.
  Buffer forward(const Tensor& x, const Microbatch& batch, Saved& saved) const;
  Tensor bias() const { return context_.table.working(bias_); }
  /// Returns d_x_r. If `gelu_input` is given, x is GELU(gelu_input), and the GEMM's epilogue returns the gradient of
  /// `gelu_input` instead. With `WeightGradients::later`, `backward_weight` must follow.
  Buffer backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved, WeightGradients when,
                        const Tensor& gelu_input = {}) const;
  void backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const;

 private:
  /// Passes the input, and the output with its bias added, to the activation observer.
  void show(const Tensor& x, const Tensor& y, const Microbatch& batch) const;

  SplitDepth inputs_;
};

}  // namespace lockstep
