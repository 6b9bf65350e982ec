// The ops of linear layers and embeddings.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/ops/bitwise.h"

namespace lockstep::ops {

/// The inner dimension k of an FP8 GEMM must be a multiple of this.
inline constexpr int64_t kFp8Multiple = 16;

inline constexpr int64_t kLongestLeaf = 512;

/// An activation fused into a GEMM of real operands. A back end may or may not round the GEMM's result before it.
enum class Epilogue : std::uint8_t {
  none,
  gelu,          ///< writes gelu_input = a × b + bias, and out = gelu(gelu_input)
  gelu_backward  ///< out = (a × b) ⊙ gelu′(gelu_input)
};

/// A GEMM: out = a × b + bias, or with `accumulate` out += a × b. `out` may be fp32 where a and b have 16 bits.
///
/// a and b may also both be FP8, in any formats: contiguous, with b alone transposed. The result is then multiplied by
/// `a_unscale` and `b_unscale`, and `out` is bf16, or fp32 to accumulate. A GPU cannot multiply two E5M2 operands, and
/// needs the rows of a, b and out, and the bias, to start and end on multiples of 16 bytes.
///
/// With `fixed_point`, `out` is int64 sums, and the product over each leaf of the inner dimension is one fp32 term of
/// them. That is a weight's gradient, so a alone is transposed, and the op accumulates.
struct Matmul {
  static constexpr std::string_view kName = "matmul";
  Tensor a;     ///< [m, k], or [k, m] if transposed
  Tensor b;     ///< [k, n], or [n, k] if transposed
  Tensor bias;  ///< [1, n], optional; not with `accumulate`
  Tensor out;   ///< [m, n]: overwritten, or += with `accumulate`
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;
  Tensor a_unscale;                    ///< for FP8 only: 1 / a's scale, fp32 [1, 1], aligned to 16 bytes
  Tensor b_unscale;                    ///< the same for b
  bool fast_accumulation = false;      ///< for FP8 only: a GPU may accumulate in less than fp32
  Epilogue epilogue = Epilogue::none;  ///< not with `accumulate`
  Tensor gelu_input;   ///< like `out`, for an epilogue; on a GPU its rows start a multiple of 8 elements apart
  Tensor fixed_point;  ///< optional, updated in place: a FixedPoint
  Leaves leaves;       ///< for `fixed_point`; none may be longer than kLongestLeaf

  /// The inner dimension, k.
  int64_t depth() const { return transpose_a ? a.rows() : a.cols(); }
  bool operator==(const Matmul&) const = default;
};

/// `count` GEMMs of one shape: out[i] = a[i] × b[i]. Each operand has its matrices one below the other. Only the given
/// rectangle of each result is computed and written, such as a strip of a symmetric one.
struct BatchedMatmul {
  static constexpr std::string_view kName = "batched_matmul";
  int64_t count = 1;
  Tensor a;    ///< [count × m, k], or [count × k, m] if transposed
  Tensor b;    ///< [count × k, n], or [count × n, k] if transposed
  Tensor out;  ///< [count × m, n], overwritten; it may be fp32 where a and b have 16 bits
  bool transpose_a = false;
  bool transpose_b = false;
  Range rows;
  Range cols;

  /// GEMM number `index`, narrowed to the rectangle.
  Matmul item(int64_t index) const {
    const auto own = [&](const Tensor& all) {
      return all.slice_rows(index * (all.rows() / count), all.rows() / count);
    };
    const auto cut = [](const Tensor& matrix, Range part, bool is_of_rows) {
      return is_of_rows ? matrix.slice_rows(part.begin, part.size()) : matrix.slice_cols(part.begin, part.size());
    };
    return {.a = cut(own(a), rows, !transpose_a),
            .b = cut(own(b), cols, transpose_b),
            .out = cut(cut(own(out), rows, true), cols, false),
            .transpose_a = transpose_a,
            .transpose_b = transpose_b};
  }
  bool operator==(const BatchedMatmul&) const = default;
};

/// out += the sum of in's rows: the gradient of a bias.
struct SumRows {
  static constexpr std::string_view kName = "sum_rows";
  Tensor in;   ///< [T, n]
  Tensor out;  ///< fp32 [1, n], +=
  bool operator==(const SumRows&) const = default;
};

/// Embedding lookup in one shard of the vocabulary: out[t] = table[ids[t] − first_id], or zeros for an id outside the
/// shard.
struct Embed {
  static constexpr std::string_view kName = "embed";
  Tensor ids;            ///< int32 [1, T]
  Tensor table;          ///< [rows, n]
  Tensor out;            ///< [T, n]: overwritten, or += with `accumulate`
  int64_t first_id = 0;  ///< the id of the table's first row
  bool accumulate = false;
  bool operator==(const Embed&) const = default;
};

/// Embed's backward pass: d_table[ids[t] − first_id] += d_out[t], for the ids inside the shard.
struct EmbedBackward {
  static constexpr std::string_view kName = "embed_backward";
  Tensor ids;      ///< int32 [1, T]
  Tensor d_out;    ///< [T, n]
  Tensor d_table;  ///< fp32 [rows, n], +=
  int64_t first_id = 0;
  bool operator==(const EmbedBackward&) const = default;
};

}  // namespace lockstep::ops
