// The three GEMMs of a linear layer, in the working dtype or in FP8, and its LoRA adapter. W is [out, in].
//
//   forward          y    = x Wᵀ
//   input gradient   d_x  = d_y W
//   weight gradient  d_W += d_yᵀ x
#pragma once

#include <string>
#include <vector>

#include "model/lora/adapter.h"

namespace lockstep {

/// The base of `ColumnParallelLinear` and `RowParallelLinear` (parallel_linear.h). It runs no collective.
class Linear {
 public:
  /// Why an input is being computed: for the forward pass, or under selective activation checkpointing only for the
  /// weight gradient.
  enum class InputUse : std::uint8_t { forward, weight_gradient };

  struct Saved {
    Adapter::Saved adapter;
    Fp8Operand input;     ///< x in FP8; between the passes, only the transposed copies are kept
    Fp8Operand gradient;  ///< d_y in FP8
  };

  /// The FP8 cast to fuse into the op that makes this layer's input, [tokens, in]. Without FP8 it asks for nothing.
  CastRequest request_input(const Microbatch& batch, Saved& saved, InputUse use) const;
  /// Whether the rest of the backward pass reads x (`needs_input`) or d_y (`needs_gradient`) in the working dtype. If
  /// not, the caller may free that tensor and pass an absent one.
  bool needs_input(const Saved& saved) const { return adapter_ || (trains() && !saved.input.transposed); }
  bool needs_gradient(const Saved& saved) const { return adapter_ || (trains() && !saved.gradient.transposed); }

  /// The bias, which may be empty. The caller adds the sum of d_y's rows to its gradient, if it can in a kernel that
  /// reads d_y anyway.
  const Slot& bias_slot() const { return bias_; }

 protected:
  /// The forward GEMM or the input gradient's GEMM, which can be run a chunk of tokens at a time.
  class WeightGemm {
   public:
    /// `whole` is the GEMM for all tokens, with the weight as `b`. In FP8 its `a` is taken from `cast`, or is cast
    /// chunk by chunk if `cast` has no plain copy.
    WeightGemm(const Linear& linear, const Microbatch& batch, const ops::Matmul& whole, const Fp8Operand& cast);
    WeightGemm(const WeightGemm&) = delete;
    WeightGemm& operator=(const WeightGemm&) = delete;

    void run(Range rows) const;

   private:
    Backend& backend_;
    const Fp8Caster* fp8_;
    Fp8Site site_;
    ops::Matmul whole_;
    Fp8Operand uncached_weight_;
    Buffer rounded_weight_;  ///< for FP8 in a bitwise run
  };

  Linear(const ModelContext& context, std::vector<Projection> projections, const Extent& inputs, Copies adapter_copies);

  bool trains() const { return weight_.group == ParameterGroup::trained; }
  bool has_weight_gradients() const { return trains() || adapter_; }
  /// Whether operands get FP8 copies. In a bitwise run they are instead rounded for each GEMM, and stay in bf16.
  bool casts(const Microbatch& batch) const { return batch.fp8() != nullptr && !context_.is_bitwise(); }
  Tensor weight() const { return context_.table.working(weight_); }
  Dropout adapter_dropout(const Microbatch& batch) const { return adapter_.dropout(batch, number_); }

  CastRequest request(Fp8Operand& operand, Fp8Role role, const Microbatch& batch, Fp8Copies copies) const;
  /// In FP8, casts `values` into whichever of `copies` the operand lacks. Otherwise it does nothing.
  void cast(Fp8Operand& operand, Fp8Role role, const Tensor& values, const Microbatch& batch, Fp8Copies copies) const;
  /// Adds to the gradients of the weight and of the LoRA factors. Call it after the input gradient, which leaves in
  /// `saved` what LoRA needs.
  void add_weight_gradients(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const;

  const ModelContext& context_;
  std::vector<Projection> projections_;
  Slot weight_;
  Slot bias_;
  Adapter adapter_;

 private:
  int64_t number_;  ///< in `LinearNumbers`
};

}  // namespace lockstep
