#pragma once

#include "model/context.h"

namespace lockstep {

/// One linear layer of each of this rank's experts, as a grouped GEMM, with its LoRA adapters. The parameters are the
/// experts' matrices one below the other, [experts × outputs, inputs], of which an expert rank holds whole ones.
class GroupedLinear {
 public:
  /// Memory for the passes, with at least as many rows as they get.
  struct Scratch {
    Buffer low_rank;  ///< with adapters: [rows, 2 × r]
    Buffer ones;      ///< with biases: [rows, 1]
  };

  /// Each expert's `outputs` are those of `fused` equal projections: two for a gate and an up projection.
  GroupedLinear(const ModelContext& context, const std::string& name, int64_t experts, int64_t outputs, int64_t fused,
                int64_t inputs, bool has_bias, float deviation);

  bool has_adapters() const { return static_cast<bool>(a_); }
  bool has_weight_gradients() const { return weight_.group == ParameterGroup::trained || has_adapters(); }

  void forward(const ops::RowGroups& groups, const Tensor& x, const Tensor& y, const Scratch& scratch) const;
  /// Adds to the parameters' gradients, and then writes `d_x`, which may be x.
  void backward(const ops::RowGroups& groups, const Tensor& x, const Tensor& d_y, const Tensor& d_x,
                const Scratch& scratch) const;

 private:
  /// low_rank = scale × x × the factor.
  void project_to_rank(const ops::RowGroups& groups, const Tensor& x, const Slot& factor, bool is_forward,
                       const Tensor& low_rank) const;
  void add_gradient(const ops::RowGroups& groups, const Slot& slot, const Tensor& d_y, const Tensor& x) const;

  const ModelContext& context_;
  Slot a_;
  Slot b_;
  Slot weight_;
  Slot bias_;
};

/// This rank's experts: an MLP for each group of rows. They form a parameter unit of their own.
class Experts {
 public:
  struct Scratch {
    Buffer activated;
    GroupedLinear::Scratch linear;
  };

  Experts(const ModelContext& context, const MlpSpec& spec, int64_t experts, const std::string& name);

  Unit unit() const { return unit_; }
  /// Whether `backward` reads x.
  bool needs_input() const { return up_.has_weight_gradients(); }

  Buffer allocate_pre_activation(int64_t rows) const;
  Scratch allocate_scratch(int64_t rows) const;

  // In the passes, x has as many rows as the groups, and the other tensors at least as many.

  /// The first half of the forward pass, which is all that `backward` needs of it.
  void project(const ops::RowGroups& groups, const Tensor& x, const Tensor& pre_activation,
               const Scratch& scratch) const;
  /// `y` may be x.
  void forward(const ops::RowGroups& groups, const Tensor& x, const Tensor& pre_activation, const Tensor& y,
               const Scratch& scratch) const;
  /// Adds to the parameters' gradients, and replaces the gradient of y with that of x. It overwrites `pre_activation`.
  void backward(const ops::RowGroups& groups, const Tensor& x, const Tensor& pre_activation, const Tensor& gradient,
                const Scratch& scratch) const;

 private:
  const ModelContext& context_;
  MlpSpec spec_;
  Unit unit_;
  GroupedLinear up_;
  GroupedLinear down_;
};

}  // namespace lockstep
