#pragma once

#include <optional>

#include "model/layers/linear.h"
#include "model/layers/norm.h"

namespace lockstep {

/// What joins a block, which is attention or the MLP, to the residual:
///
///   residual + multiplier × dropout(post_norm(block(pre_norm(x)) + bias))
///
/// Either norm may be absent. Every tensor here is [tokens / sp, hidden], and nothing is collective. The caller runs
/// the block between `enter` and `leave`, and keeps x for the backward pass.
class Branch {
 public:
  struct Saved {
    Norm::Saved pre_norm;
    Norm::Saved post_norm;
    Buffer block_output;  ///< the post-norm's input
    Buffer d_residual;    ///< the gradient that bypasses the branch
    Buffer d_block;       ///< the gradient of the block's output, unless that is `d_residual` itself

    Tensor block_gradient() const { return d_block ? d_block : d_residual; }
  };
  struct Names {
    std::string pre_norm;
    std::string post_norm;
  };

  Branch(const ModelContext& context, const BranchSpec& spec, const Names& names, int64_t layer, DropoutSite site);

  bool has_pre_norm() const { return pre_norm_.has_value(); }

  /// Makes the block's input from x. If `add` is given, that residual add writes x first, in the norm's kernel. In FP8
  /// the norm also casts its output as `request` asks, which must be empty without a pre-norm.
  void enter(const Tensor& x, const ops::BiasDropoutAdd& add, const CastRequest& request, Saved& saved) const;
  Tensor block_input(const Tensor& x, const Saved& saved) const { return pre_norm_ ? saved.pre_norm.output : x; }
  /// Takes the block's output in `y`, and returns the residual add that turns `y` into the branch's result. The caller
  /// runs it, or fuses it into the next norm.
  ops::BiasDropoutAdd leave(Buffer& y, const Tensor& bias, const Tensor& residual, const Microbatch& batch,
                            Saved& saved) const;

  /// `leave`'s backward pass: sets `saved.block_gradient()` from `d_y`. It copies `d_y` only if it has to change it, or
  /// if that is not `saved.d_residual`.
  void leave_backward(const Tensor& d_y, const Microbatch& batch, Saved& saved) const;
  /// `enter`'s backward pass: returns the gradient of x, with `saved.d_residual` added, in the memory of `d_input`. It
  /// also adds to the gradient of the block's `bias`.
  Buffer enter_backward(const Tensor& x, Buffer d_input, const Slot& bias, const Saved& saved) const;

 private:
  /// Returns `op` with this branch's dropout and multiplier.
  ops::BiasDropoutAdd with_dropout(ops::BiasDropoutAdd op, const Microbatch& batch) const;

  const ModelContext& context_;
  BranchSpec spec_;
  int64_t layer_;
  DropoutSite site_;
  std::optional<Norm> pre_norm_;
  std::optional<Norm> post_norm_;
};

}  // namespace lockstep
