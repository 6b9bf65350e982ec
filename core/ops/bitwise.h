// The ops that only `run.bitwise` uses: sums that no order of their terms changes. docs/bitwise.md has the design.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/tensor.h"

namespace lockstep::ops {

/// The state of a matrix of fixed-point sums, which ops take as an fp32 [1, 2] tensor.
///
/// A fixed-point sum is an int64 that counts quanta. Each fp32 term is rounded to the nearest whole number of quanta,
/// ties to even, and added as an integer, so the order of the terms changes no bit. A term of 2⁵¹ quanta or more, or
/// one that is not finite, leaves the sum meaningless; `largest` tells the caller so.
struct FixedPoint {
  static constexpr int64_t kFields = 2;
  static constexpr int kTermBits = 51;
  float quantum = 1;  ///< a power of two, and not subnormal
  float largest = 0;  ///< ops raise it to the magnitude of each term that they add, or make it NaN
};

/// Cuts a range of tokens into *leaves*: runs of `run` tokens, and each run into leaves of `length`, of which the last
/// may be shorter. A sum over tokens is made in fp32 within a leaf, and in fixed point across the leaves.
struct Leaves {
  int64_t run = 1;
  int64_t length = 1;

  LOCKSTEP_PORTABLE int64_t in_a_run() const { return ceil_div(run, length); }
  LOCKSTEP_PORTABLE int64_t count(int64_t tokens) const {
    return tokens / run * in_a_run() + ceil_div(tokens % run, length);
  }
  /// The first token of a leaf.
  LOCKSTEP_PORTABLE int64_t start(int64_t leaf) const { return leaf / in_a_run() * run + leaf % in_a_run() * length; }
  LOCKSTEP_PORTABLE Range at(int64_t leaf, int64_t tokens) const {
    return {start(leaf), start(leaf + 1) < tokens ? start(leaf + 1) : tokens};
  }
  bool operator==(const Leaves&) const = default;
};

/// Adds each element of `in` to a fixed-point sum, as a term of its own. It makes the gradients of
///   a bias:        sums[0] += in[t]
///   a norm's gain: sums[0] += in[t] × x̂[t], with x̂ = (x − mean) × rstd
///   an embedding:  sums[ids[t] − first_id] += in[t], for the ids that `sums` has rows for
struct AddRows {
  static constexpr std::string_view kName = "add_rows";
  Tensor in;           ///< [T, n]
  Tensor sums;         ///< int64 [rows, n], +=
  Tensor fixed_point;  ///< updated in place: a FixedPoint
  Tensor x;            ///< [T, n], optional: a norm's input
  Tensor stats;        ///< fp32 [T, 2], with `x`: as Norm wrote it
  Tensor ids;          ///< int32 [1, T], optional
  int64_t first_id = 0;
  bool operator==(const AddRows&) const = default;
};

/// sums += in, for two sets of fixed-point sums with one quantum.
struct AddIntegers {
  static constexpr std::string_view kName = "add_integers";
  Tensor in;    ///< int64 [1, n]
  Tensor sums;  ///< like `in`, +=
  bool operator==(const AddIntegers&) const = default;
};

/// out = in × quantum, rounded once.
struct FromFixedPoint {
  static constexpr std::string_view kName = "from_fixed_point";
  Tensor in;   ///< int64 [1, n]
  Tensor out;  ///< fp32 [1, n], overwritten; it must not overlap `in`
  float quantum = 1;
  bool operator==(const FromFixedPoint&) const = default;
};

/// A sum without rounding, whatever the sizes of its terms: Σ limbs[i] × 2^(kLowestBit + i × kLimbBits). The limbs but
/// the last are from 0 to 2^kLimbBits − 1, so one value has one form.
struct LongSum {
  static constexpr int kLimbBits = 24;
  static constexpr int kLowestBit = -336;  ///< below the square of the least subnormal
  static constexpr int kLimbs = 27;        ///< enough for 2⁵⁰ squares of the largest float
  static constexpr int64_t kFields = kLimbs + 1;
  int64_t limbs[kLimbs] = {};
  int64_t not_finite = 0;  ///< the number of terms that were infinite or NaN, and are not in the limbs
};

enum class Term : std::uint8_t {
  value,      ///< x
  magnitude,  ///< |x|
  square,     ///< x²
  power       ///< (|x| / unit)^power, where `unit` is at least |x|
};

/// sum += Σ term(in). Each term is rounded to 24 significant bits, as in fp32 but with no limit on the exponent. The
/// sum itself is exact, so it does not depend on how the values are divided among ops, threads or ranks.
struct AddExactly {
  static constexpr std::string_view kName = "add_exactly";
  Tensor in;   ///< [rows, cols]
  Tensor sum;  ///< int64 [1, 28], updated in place: a LongSum
  Term term = Term::value;
  double power = 1;
  double unit = 1;
  bool operator==(const AddExactly&) const = default;
};

/// Rounds bf16 values to those that FP8 can hold under a scale that is a power of two, and leaves them in bf16, which
/// holds them exactly. Values that are too large saturate, and those that are not finite become NaN.
///
/// With `scale`, its exponent is the scale's, for delayed scaling. Without, each group of values has the scale of
/// Quantize's current scaling for its own amax. A group is a row, or `by_columns` one column of one leaf of the rows.
struct RoundToFp8 {
  static constexpr std::string_view kName = "round_to_fp8";
  Tensor in;   ///< bf16 [r, c]
  Tensor out;  ///< like `in`, overwritten
  DType format = DType::e4m3;
  Tensor scale;  ///< fp32 [1, 1], optional
  Tensor amax;   ///< fp32 [1, 1], with `scale`: raised as Fp8Cast's is
  bool by_columns = false;
  Leaves leaves;
  bool operator==(const RoundToFp8&) const = default;
};

}  // namespace lockstep::ops
