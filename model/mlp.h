#pragma once

#include "model/linear.h"

namespace lockstep {

/// The feed-forward block, GELU or SwiGLU, with its inner channels divided among the tensor ranks.
class Mlp {
 public:
  struct Saved {
    Buffer expanded;  ///< the activation's input; after `backward_input`, its gradient
    Buffer activated;
    Linear::Saved up;
    Linear::Saved down;
  };

  Mlp(const ModelContext& context, int64_t layer, const std::string& name);

  /// The result lacks `output_bias()`.
  Buffer forward(const Tensor& x, const Microbatch& batch, Saved& saved) const;
  /// Makes `activated`.
  void activate(Saved& saved) const;
  Tensor output_bias() const { return down_.bias(); }
  bool needs_input() const { return up_.needs_input(); }
  Buffer backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                        WeightGradients when) const;
  void backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, const Saved& saved) const;

 private:
  const ModelContext& context_;
  Extent channels_;
  ColumnParallelLinear up_;
  RowParallelLinear down_;
};

}  // namespace lockstep
