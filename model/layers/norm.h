#pragma once

#include <string>

#include "model/microbatch.h"

namespace lockstep {

/// LayerNorm or RMSNorm over each row of [rows, width]. Its gain and bias are replicated on the tensor ranks.
///
/// It has no `backward_weight`: the gradients of gain and bias are free in the kernel that makes the input gradient,
/// and would otherwise cost a second pass over the activations.
class Norm {
 public:
  struct Saved {
    Buffer stats;   ///< fp32 [rows, 2]
    Buffer output;  ///< absent if only its FP8 cast was asked for
  };

  /// A linear layer's bias, and the gradient of that layer's output.
  struct OtherBias {
    Slot slot;
    Tensor d_y;
  };

  /// A norm of the residual, [tokens / sp, hidden].
  Norm(const ModelContext& context, const NormSpec& spec, const std::string& name)
      : Norm(context, spec, name, context.spec.hidden_size, context.on_the_residual()) {}
  Norm(const ModelContext& context, const NormSpec& spec, const std::string& name, int64_t width, Copies copies);

  /// Normalises `input`. If `add` is given, that residual add writes `input` first, fused into the same kernel.
  Saved forward(const Tensor& input, const ops::BiasDropoutAdd& add = {}, const CastRequest& request = {}) const;
  /// Returns the input gradient plus `d_residual`, if given, in the memory of `d_output`, and adds to the gradients of
  /// gain and bias. The gradient of `other`, if that has one, is fused into the same kernel.
  Buffer backward(const Tensor& input, const Saved& saved, Buffer d_output, const Tensor& d_residual,
                  const OtherBias& other = {}) const;

 private:
  /// For a bitwise run, in which the three sums over rows are ops of their own.
  void add_in_fixed_point(const Tensor& input, const Saved& saved, const Tensor& d_output,
                          const OtherBias& other) const;

  float gain_offset() const { return spec_.is_zero_centred ? 1 : 0; }

  const ModelContext& context_;
  NormSpec spec_;
  Slot gain_;
  Slot bias_;
};

}  // namespace lockstep
