// Ops that make, copy, cast and summarise values.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/random.h"
#include "core/tensor.h"

namespace lockstep::ops {

/// out = 0, for a contiguous tensor of any type.
struct Zero {
  static constexpr std::string_view kName = "zero";
  Tensor out;
  bool operator==(const Zero&) const = default;
};

/// Fills with normal random numbers: out[r, c] = mean + deviation × z[first_index + r × index_stride + c], where z is
/// the key's sequence of standard normal numbers. The indices let a shard draw its own part of a larger tensor.
struct FillNormal {
  static constexpr std::string_view kName = "fill_normal";
  Tensor out;  ///< fp32 [rows, cols], overwritten
  RandomKey key;
  float mean = 0;
  float deviation = 0;
  int64_t first_index = 0;
  int64_t index_stride = 0;
  bool operator==(const FillNormal&) const = default;
};

/// out = in, converting between the real types. Within one type it copies the bits.
struct Convert {
  static constexpr std::string_view kName = "convert";
  Tensor in;   ///< [rows, cols]
  Tensor out;  ///< [rows, cols], overwritten
  bool operator==(const Convert&) const = default;
};

/// Rearranges columns: out[t, c] = Σ in[t, columns[j, c]] in the order of j, where a negative column adds nothing.
struct SelectColumns {
  static constexpr std::string_view kName = "select_columns";
  Tensor in;       ///< [T, m]
  Tensor columns;  ///< int32 [terms, n]
  Tensor out;      ///< [T, n], overwritten
  bool operator==(const SelectColumns&) const = default;
};

/// The FP8 copies of a bf16 matrix [r, c], which several ops can write beside their result: value × scale, rounded to
/// fp32 and then to the nearest FP8 value, ties to even. Values that are too large saturate, infinity too, and NaN
/// becomes 0x7F. The padding is zeros. From the same values, every back end and every op gives the same bytes.
struct Fp8Cast {
  Tensor out;         ///< FP8 [r, round_up(c, 16)], optional, overwritten
  Tensor transposed;  ///< FP8 [c, round_up(r, 16)], optional, overwritten; in out's format
  Tensor scale;       ///< fp32 [1, 1]; needed only for `out` and `transposed`
  Tensor amax;        ///< fp32 [1, 1], optional, not negative: becomes max(amax, max |value|), or NaN if either is

  explicit operator bool() const { return has_copies() || amax; }
  bool has_copies() const { return out || transposed; }
  DType format() const { return out ? out.dtype() : transposed.dtype(); }
  bool operator==(const Fp8Cast&) const = default;
};

/// Casts a bf16 matrix to FP8, as an op of its own. With `unscale` it uses current scaling: there is no `cast.scale`,
/// `cast.amax` is only read, and the scale is the largest power of two, from 2⁻⁶⁰ to 2⁶⁰, that keeps that amax in
/// range. The scale is 1 if the amax is 0 or not finite.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  Tensor in;  ///< bf16 [r, c]
  Fp8Cast cast;
  Tensor unscale;  ///< fp32 [1, 1], optional: overwritten with 1 / scale
  bool operator==(const Quantize&) const = default;
};

/// out = Σ (2i + 1) × scramble(the bits of element i), modulo 2⁶⁴, on every back end. It changes if one element does,
/// or if two unequal ones, less than 2³² places apart, are swapped.
///
/// in[r, c] is element first_index + r × index_stride + c, so the checksums of a tensor's shards add up to its own.
struct Checksum {
  static constexpr std::string_view kName = "checksum";
  Tensor in;   ///< [rows, cols]
  Tensor out;  ///< int64 [1, 1], overwritten
  int64_t first_index = 0;
  int64_t index_stride = 0;
  bool operator==(const Checksum&) const = default;
};

/// Statistics of some values. If one of the values is NaN, so are the sums, and `min` and `max` mean nothing.
struct Summary {
  static constexpr int64_t kFields = 6;
  double count = 0;  ///< if 0, the other fields are 0 too
  double min = 0;
  double max = 0;
  double sum = 0;
  double sum_abs = 0;
  double sum_squares = 0;
};

/// Accumulates the statistics of in's values into a Summary. No finite value overflows it.
struct Summarize {
  static constexpr std::string_view kName = "summarize";
  Tensor in;       ///< [rows, cols]
  Tensor summary;  ///< fp64 [1, 6], updated in place: a Summary, which the caller zeroes first
  bool operator==(const Summarize&) const = default;
};

}  // namespace lockstep::ops
