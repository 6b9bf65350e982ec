// The ops on the residual stream: bias, dropout, the residual add and the norms.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/ops/linear.h"
#include "core/ops/values.h"
#include "core/random.h"

namespace lockstep::ops {

/// Maps a tensor's rows to those of a longer tensor, in which they lie as runs of `length` rows with `gap` other rows
/// after each run.
struct RowRuns {
  int64_t length = 1;
  int64_t gap = 0;

  LOCKSTEP_PORTABLE int64_t place_of(int64_t row) const { return gap == 0 ? row : row + row / length * gap; }
  bool operator==(const RowRuns&) const = default;
};

/// out = residual + scale × dropout(in + bias). `out` may alias `in` or `residual`. Without bias and residual, the op
/// is its own backward pass.
struct BiasDropoutAdd {
  static constexpr std::string_view kName = "bias_dropout_add";
  Tensor in;        ///< [T, n]
  Tensor bias;      ///< [1, n], optional
  Tensor residual;  ///< [T, n], optional
  Tensor out;       ///< [T, n], overwritten
  Dropout dropout;
  float scale = 1;
  RowRuns runs;  ///< row r takes the dropout mask of row `runs.place_of(r)`
  bool operator==(const BiasDropoutAdd&) const = default;
};

enum class NormKind : std::uint8_t { layernorm, rmsnorm };

/// LayerNorm or RMSNorm, row by row. RMSNorm takes the mean as 0.
///   rstd = 1 / √(mean((x − mean)²) + epsilon)
///   out  = (x − mean) × rstd × (gain + gain_offset) + bias
///
/// If `add` is given, that residual add runs first, in the same kernel, and writes x. The norm reads x as rounded to
/// its type, so recomputing it without `add` gives the same bits.
struct Norm {
  static constexpr std::string_view kName = "norm";
  NormKind kind = NormKind::layernorm;
  BiasDropoutAdd add;  ///< optional; its `out` must be x
  Tensor x;            ///< [T, n]
  Tensor gain;         ///< [1, n]
  Tensor bias;         ///< [1, n], optional
  Tensor out;          ///< [T, n], overwritten; optional with `cast`
  Tensor stats;        ///< fp32 [T, 2], overwritten: each row's mean and rstd, for the backward pass
  float epsilon = 0;
  Fp8Cast cast;  ///< optional: FP8 copies of `out`
  float gain_offset = 0;
  bool operator==(const Norm&) const = default;
};

/// Norm's backward pass. With x̂ = (x − mean) × rstd and g = d_out × (gain + gain_offset), and row-wise means:
///   d_x = (g − mean(g) − x̂ × mean(g × x̂)) × rstd + d_residual
/// RMSNorm has no mean(g) term. `d_x` may alias `d_out`.
struct NormBackward {
  static constexpr std::string_view kName = "norm_backward";
  NormKind kind = NormKind::layernorm;
  Tensor x;           ///< [T, n]: the forward input
  Tensor stats;       ///< fp32 [T, 2], as Norm wrote it
  Tensor gain;        ///< [1, n]
  Tensor d_out;       ///< [T, n]
  Tensor d_residual;  ///< [T, n], optional: the gradient that bypasses the norm on the residual
  Tensor d_x;         ///< [T, n], overwritten
  Tensor d_gain;      ///< fp32 [1, n], optional: += the sum of the rows of d_out × x̂
  Tensor d_bias;      ///< fp32 [1, n], optional, not without `d_gain`: += the sum of d_out's rows
  /// An optional SumRows, fused into the same kernel. Its `in` has x's shape and must not be d_x. It serves the bias
  /// before a residual add, whose gradient is the sum of `d_residual`'s rows and so costs no read of its own.
  SumRows sum;
  float gain_offset = 0;
  bool operator==(const NormBackward&) const = default;
};

}  // namespace lockstep::ops
