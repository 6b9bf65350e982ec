// Small matrices of words (see `Terms`) that stay in a core's cache, and a GEMM for them that needs no packing. CPU
// attention uses it, on one thread at a time.
#if defined(LOCKSTEP_CORE_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CORE_CPU_TILE_INL_H
#undef LOCKSTEP_CORE_CPU_TILE_INL_H
#else
#define LOCKSTEP_CORE_CPU_TILE_INL_H
#endif

#include "core/cpu/int16_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// Rows `stride` words apart, each padded to whole vectors.
struct Tile {
  float* data = nullptr;
  int64_t stride = 0;

  LOCKSTEP_ELEMENT float* operator[](int64_t row) const { return data + row * stride; }
  LOCKSTEP_ELEMENT Tile from(int64_t row, int64_t col) const { return {data + row * stride + col, stride}; }
};

/// Transposes the square of kLanes × kLanes words of `source` that starts at this row and word, into `to`.
template <class Source>
LOCKSTEP_ELEMENT void transpose_square(const Source& source, int64_t row, int64_t word, Tile to) {
  Real square[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) {
    source.prefetch(row + kLanes + i, word * Source::kValues);
    square[i] = source.along(row + i, word);
  }
  transpose(square);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) store(square[i], to[i]);
}

/// A GEMM's left operand. It is read one scalar at a time, so transposing it is free.
struct LeftOperand {
  const float* data;
  int64_t row_stride;
  int64_t depth_stride;
};
LOCKSTEP_ELEMENT LeftOperand plain(Tile tile) { return {tile.data, tile.stride, 1}; }
LOCKSTEP_ELEMENT LeftOperand transposed(Tile tile) { return {tile.data, 1, tile.stride}; }

/// out[rows, cols] = or += a[rows, depth] × b[depth, cols]. `cols` is rounded up to whole vectors.
struct TileGemm {
  Tile out;
  LeftOperand a;
  Tile b;
  int64_t rows;
  int64_t cols;
  int64_t depth;
  bool accumulate = false;
  // For int16, whose blocks here span the whole depth: the unit of each row of a, and of each column of b.
  const float* a_units = nullptr;
  const float* b_units = nullptr;
};

constexpr int kBlockRows = 6;
constexpr int kBlockVectors = kHas32Registers ? 4 : 2;

template <Terms kTerms, int kRows, int kVectors>
LOCKSTEP_ELEMENT void multiply_block(const TileGemm& gemm, int64_t row, int64_t col) {
  const Tile out = gemm.out.from(row, col);
  const Tile b = gemm.b.from(0, col);
  const LeftOperand a{gemm.a.data + row * gemm.a.row_stride, gemm.a.row_stride, gemm.a.depth_stride};
  Real sums[kRows][kVectors];
#pragma GCC unroll 2
  for (int64_t k = 0; k < gemm.depth; ++k) {
    Real right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = load(b[k] + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Real left = a.data[r * a.row_stride + k * a.depth_stride];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = add_terms<kTerms>(left, right[v], sums[r][v]);
    }
  }
  const bool accumulate = gemm.accumulate;
  [[maybe_unused]] const float* const a_units = gemm.a_units;
  [[maybe_unused]] const float* const b_units = gemm.b_units;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (is_int16(kTerms))
        sums[r][v] = from_int32(sums[r][v]) * a_units[row + r] * load(b_units + col + v * kLanes);
      float* to = out[r] + v * kLanes;
      store(accumulate ? load(to) + sums[r][v] : sums[r][v], to);
    }
  }
}

template <Terms kTerms, int kVectors>
HWY_NOINLINE void multiply_columns(const TileGemm& gemm, int64_t col) {
  int64_t row = 0;
  for (; row + kBlockRows <= gemm.rows; row += kBlockRows) multiply_block<kTerms, kBlockRows, kVectors>(gemm, row, col);
  for (; row + 4 <= gemm.rows; row += 4) multiply_block<kTerms, 4, kVectors>(gemm, row, col);
  for (; row + 2 <= gemm.rows; row += 2) multiply_block<kTerms, 2, kVectors>(gemm, row, col);
  if (row < gemm.rows) multiply_block<kTerms, 1, kVectors>(gemm, row, col);
}

inline void multiply(Terms terms, const TileGemm& gemm) {
  with_terms(terms, [&](auto kind) HWY_ATTR {
    int64_t col = 0;
    const auto vectors_left = [&] { return ceil_div(gemm.cols - col, kLanes); };
    for (; vectors_left() >= kBlockVectors; col += kBlockVectors * kLanes)
      multiply_columns<kind, kBlockVectors>(gemm, col);
    for (; vectors_left() >= 2; col += 2 * kLanes) multiply_columns<kind, 2>(gemm, col);
    if (vectors_left() > 0) multiply_columns<kind, 1>(gemm, col);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
