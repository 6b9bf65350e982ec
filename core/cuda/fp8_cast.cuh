// The cast to FP8, for every kernel that makes one. A thread takes a square of 8 × 8 elements and transposes it in
// registers. A warp's squares form a tile, 8 across and 4 down, so that it reads and writes whole sectors of 32 bytes
// in both directions.
#pragma once

#include "core/cuda/bf16_rows.cuh"

namespace lockstep::cuda {

constexpr int kSquaresAcross = 8;
constexpr int kTileCols = kSquaresAcross * kPack;
constexpr int kTileRows = kWarp / kSquaresAcross * kPack;

/// A thread's square of a matrix. It may lie partly or wholly outside.
struct Square {
  int64_t row;
  int64_t col;
  int height;  ///< the number of its rows that are inside the matrix
  int width;   ///< the number of its columns that are inside

  /// This thread's square, in the tile at row `down` and column `across` of the grid of tiles.
  __device__ static Square in_tile(int64_t down, int64_t across, int64_t rows, int64_t cols) {
    const int64_t row = down * kTileRows + lane() / kSquaresAcross * kPack;
    const int64_t col = across * kTileCols + lane() % kSquaresAcross * kPack;
    return {row, col, row < rows ? Lanes::at(row, rows).count : 0, col < cols ? Lanes::at(col, cols).count : 0};
  }
  /// This thread's square, in a kernel that is launched with `warp_for_each_tile`.
  __device__ static Square own(int64_t rows, int64_t cols) {
    const Division place = divide(global_warp(), ceil_div(cols, kTileCols));
    return in_tile(place.quotient, place.remainder, rows, cols);
  }

  /// The columns of the square's row `r` that are inside the matrix.
  __device__ Lanes lanes(int r) const { return {col, r < height ? width : 0}; }
  __device__ Square operator+(int64_t cols) const { return {row, col + cols, height, width}; }
};

inline LaunchShape warp_for_each_tile(int64_t rows, int64_t cols) {
  return reducing_blocks(LaunchShape::of_warps(ceil_div(rows, kTileRows) * ceil_div(cols, kTileCols)).blocks);
}

/// One of a cast's two FP8 copies, plain or transposed. An absent one has no elements.
class Fp8Rows {
 public:
  explicit Fp8Rows(const Tensor& tensor)
      : data_(tensor.data<uint8_t>()), rows_(tensor.rows()), cols_(tensor.cols()), stride_(tensor.stride()) {}

  /// Stores eight codes, the first in the lowest byte. The rows are padded, so the codes fit whole or not at all.
  __device__ void set(int64_t row, int64_t col, uint64_t codes) const {
    if (row >= rows_ || col >= cols_) return;
    uint8_t* to = data_ + row * stride_ + col;
    if (is_aligned(to, 8)) {
      __stwb(reinterpret_cast<uint2*>(to), uint2{static_cast<uint32_t>(codes), static_cast<uint32_t>(codes >> 32U)});
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kPack; ++i) to[i] = static_cast<uint8_t>(codes >> (8 * i));
  }

 private:
  uint8_t* data_;
  int64_t rows_;
  int64_t cols_;
  int64_t stride_;
};

/// An ops::Fp8Cast, for a kernel.
struct Fp8Target {
  Fp8Rows out;
  Fp8Rows transposed;
  const float* scale;
  uint32_t* amax;
  bool has_copies;
  bool is_e4m3;

  explicit Fp8Target(const ops::Fp8Cast& cast)
      : out(cast.out),
        transposed(cast.transposed),
        scale(cast.scale.data<float>()),
        amax(cast.amax.data<uint32_t>()),
        has_copies(cast.has_copies()),
        is_e4m3(cast.format() == DType::e4m3) {}

  __device__ float read_scale() const { return scale != nullptr ? *scale : 1.0F; }
  /// Raises `amax` to the block's. Every thread of the block must call it, with the largest value that its
  /// SquareCasters returned.
  __device__ void raise_amax(uint32_t largest) const {
    if (amax == nullptr) return;
    largest = block_reduce(largest, MaxBits());
    if (threadIdx.x == 0) atomicMax(amax, largest);
  }
};

/// Casts one square. It must be given all 8 rows, by an unrolled loop, and ignores the values outside the matrix.
class SquareCaster {
 public:
  __device__ SquareCaster(const Fp8Target& target, const Square& square, float scale)
      : target_(target), square_(square), scale_(scale) {}

  __device__ __forceinline__ void add_row(int r, const Bf16Pack& values) {
    const int count = square_.lanes(r).count;
#pragma unroll
    for (int c = 0; c < kPack; ++c) largest_ = MaxBits()(largest_, c < count ? values.bits(c) & 0x7FFFFFFFU : 0);
    if (!target_.has_copies) return;
    const uint64_t inside = count == kPack ? ~uint64_t{0} : (uint64_t{1} << (8 * count)) - 1;
    const uint64_t codes = (target_.is_e4m3 ? encode<__NV_E4M3>(values) : encode<__NV_E5M2>(values)) & inside;
    target_.out.set(square_.row + r, square_.col, codes);
#pragma unroll
    for (int c = 0; c < kPack; ++c) columns_[c] |= (codes >> (8 * c) & 0xFFU) << (8 * r);
  }

  /// Writes the transposed copy, and returns the bits of the square's amax.
  __device__ __forceinline__ uint32_t finish() const {
#pragma unroll
    for (int c = 0; c < kPack; ++c) target_.transposed.set(square_.col + c, square_.row, columns_[c]);
    return largest_;
  }

 private:
  template <__nv_fp8_interpretation_t kFormat>
  __device__ __forceinline__ uint64_t encode(const Bf16Pack& values) const {
    const auto scaled = [&](int i) {
      const float value = values[i] * scale_;
      return std::isnan(value) ? __uint_as_float(0x7FFFFFFFU) : value;  // the NaN that becomes 0x7F
    };
    uint64_t codes = 0;
#pragma unroll
    for (int i = 0; i < kPack; i += 2)
      codes |= uint64_t{__nv_cvt_float2_to_fp8x2({scaled(i), scaled(i + 1)}, __NV_SATFINITE, kFormat)} << (8 * i);
    return codes;
  }

  const Fp8Target& target_;
  Square square_;
  float scale_;
  uint32_t largest_ = 0;
  uint64_t columns_[kPack] = {};
};

/// A square's values, with zeros outside the matrix.
struct SquareValues {
  Bf16Pack rows[kPack];

  __device__ __forceinline__ SquareValues(const Bf16Rows& matrix, const Square& square) {
#pragma unroll
    for (int r = 0; r < kPack; ++r) rows[r] = matrix.get(square.row + r, square.lanes(r));
  }
};

}  // namespace lockstep::cuda
