// Megatron-LM's two tensor-parallel linear layers. A column-parallel one followed by a row-parallel one needs a single
// all-reduce in each direction, or with sequence parallelism its two halves. Weights are [outputs, inputs].
// Every pass is collective over the tensor group.
#pragma once

#include <string>
#include <vector>

#include "model/adapter.h"

namespace lockstep {

/// The three products, which both kinds share.
class Linear {
 public:
  enum class Task : std::uint8_t { qkv, attention_output, mlp_up, mlp_down };
  /// Which of the whole model's this is.
  struct Place {
    int64_t layer;
    Task task;
  };

  using Saved = Adapter::Saved;

  /// Whether the backward pass reads the input. If not, the caller may free it and pass an absent tensor.
  bool needs_input() const { return !weight_.is_frozen || adapter_; }

 protected:
  Linear(const ModelContext& context, Place place, std::vector<Projection> projections, const Extent& inputs,
         Copies adapter_copies);

  Buffer multiply(const Tensor& x, const Tensor& bias, const Microbatch& batch, Saved& saved) const;
  /// It must come before the weights' gradients.
  Buffer multiply_back(const Tensor& d_y, const Microbatch& batch, Saved& saved) const;
  void add_weight_gradients(const Tensor& x, const Tensor& d_y, const Microbatch& batch, const Saved& saved) const;

  const ModelContext& context_;
  std::vector<Projection> projections_;
  Slot weight_;
  Slot bias_;

 private:
  void run(const ops::Matmul& product, Fp8Scaling::Role a, Fp8Scaling::Role b, const Microbatch& batch) const;

  int64_t number_;
  Adapter adapter_;
};

/// Each tensor rank makes some of the outputs, from the residual stream.
class ColumnParallelLinear : public Linear {
 public:
  /// Several projections of one input run as one product; their outputs lie side by side.
  ColumnParallelLinear(const ModelContext& context, Place place, const std::vector<Projection>& projections,
                       bool has_bias);

  Buffer forward(const Tensor& x, const Microbatch& batch, Saved& saved) const;
  Buffer backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                        WeightGradients when) const;
  void backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, const Saved& saved) const;
};

/// Each tensor rank has some of the inputs, and the ranks' products are summed into the residual stream.
class RowParallelLinear : public Linear {
 public:
  RowParallelLinear(const ModelContext& context, Place place, const std::string& name, int64_t inputs, bool has_bias);

  /// The result lacks `bias()`, which the caller fuses into its residual add.
  Buffer forward(const Tensor& x, const Microbatch& batch, Saved& saved) const;
  Tensor bias() const { return context_.table.working(bias_); }
  Buffer backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                        WeightGradients when) const;
  void backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, const Saved& saved) const;
};

}  // namespace lockstep
