// Small fp32 matrices that stay in a core's cache, and their product. oneDNN's cost per call, and its repacking of
// both operands, outweigh the arithmetic at this size.
#if defined(LOCKSTEP_CORE_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CORE_CPU_TILE_INL_H
#undef LOCKSTEP_CORE_CPU_TILE_INL_H
#else
#define LOCKSTEP_CORE_CPU_TILE_INL_H
#endif

#include "core/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// Rows `stride` floats apart, each padded to whole vectors.
struct Tile {
  float* data;
  int64_t stride;

  LOCKSTEP_ELEMENT float* operator[](int64_t row) const { return data + row * stride; }
  LOCKSTEP_ELEMENT Tile from(int64_t row, int64_t col) const { return {data + row * stride + col, stride}; }
};

/// Of the matrix that has these vectors as its rows. Each round moves one bit of an element's column into its row.
LOCKSTEP_ELEMENT void transpose([[maybe_unused]] Real (&square)[kLanes]) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Real next[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(FloatTag(), square[2 * i + 1].raw, square[2 * i].raw);
      next[kLanes / 2 + i] = hn::ConcatOdd(FloatTag(), square[2 * i + 1].raw, square[2 * i].raw);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) square[i] = next[i];
  }
#endif
}

/// A product's left operand. It is read one scalar at a time, so transposing it is free.
struct LeftOperand {
  const float* data;
  int64_t row_stride;
  int64_t depth_stride;
};
LOCKSTEP_ELEMENT LeftOperand plain(Tile tile) { return {tile.data, tile.stride, 1}; }
LOCKSTEP_ELEMENT LeftOperand transposed(Tile tile) { return {tile.data, 1, tile.stride}; }

/// out[rows, cols] = or += a[rows, depth] × b[depth, cols]. `cols` is rounded up to whole vectors.
struct TileProduct {
  Tile out;
  LeftOperand a;
  Tile b;
  int64_t rows;
  int64_t cols;
  int64_t depth;
  bool accumulate = false;
};

// The sums, one row of b and one broadcast must fit the registers: 32 with AVX-512 and NEON, else 16.
constexpr int kBlockRows = 6;
constexpr int kBlockVectors = HWY_ARCH_ARM_A64 || kLanes == 16 ? 4 : 2;

template <int kRows, int kVectors>
LOCKSTEP_ELEMENT void multiply_block(const TileProduct& product, int64_t row, int64_t col) {
  const Tile out = product.out.from(row, col);
  const Tile b = product.b.from(0, col);
  const LeftOperand a{product.a.data + row * product.a.row_stride, product.a.row_stride, product.a.depth_stride};
  Real sums[kRows][kVectors];
  for (int64_t k = 0; k < product.depth; ++k) {
    Real right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = load(b[k] + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Real left = a.data[r * a.row_stride + k * a.depth_stride];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = mul_add(left, right[v], sums[r][v]);
    }
  }
  const bool accumulate = product.accumulate;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      float* to = out[r] + v * kLanes;
      store(accumulate ? load(to) + sums[r][v] : sums[r][v], to);
    }
  }
}

template <int kVectors>
HWY_NOINLINE void multiply_columns(const TileProduct& product, int64_t col) {
  int64_t row = 0;
  for (; row + kBlockRows <= product.rows; row += kBlockRows) multiply_block<kBlockRows, kVectors>(product, row, col);
  for (; row + 4 <= product.rows; row += 4) multiply_block<4, kVectors>(product, row, col);
  for (; row + 2 <= product.rows; row += 2) multiply_block<2, kVectors>(product, row, col);
  if (row < product.rows) multiply_block<1, kVectors>(product, row, col);
}

inline void multiply(const TileProduct& product) {
  int64_t col = 0;
  const auto vectors_left = [&] { return ceil_div(product.cols - col, kLanes); };
  for (; vectors_left() >= kBlockVectors; col += kBlockVectors * kLanes) multiply_columns<kBlockVectors>(product, col);
  for (; vectors_left() >= 2; col += 2 * kLanes) multiply_columns<2>(product, col);
  if (vectors_left() > 0) multiply_columns<1>(product, col);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
