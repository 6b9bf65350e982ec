// The GEMM's micro-kernel, and the packing of its operands.
//
// Packing is where 16-bit types are widened or paired and operands transposed, so one kernel serves every form. While
// it multiplies, the kernel prefetches what will be packed next, a cache line at a time, so that the core seldom waits
// for memory.
#if defined(LOCKSTEP_CORE_CPU_GEMM_KERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CORE_CPU_GEMM_KERNEL_INL_H
#undef LOCKSTEP_CORE_CPU_GEMM_KERNEL_INL_H
#else
#define LOCKSTEP_CORE_CPU_GEMM_KERNEL_INL_H
#endif

#include <array>
#include <bit>
#include <utility>

#include "core/cpu/gemm_plan.h"
#include "core/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

constexpr int64_t kStripRows = GemmPlan::kStripRows;
constexpr int64_t kRowWords = GemmPlan::kRowWords;
constexpr int64_t kCacheLine = 64;
constexpr int64_t kFloatsInALine = kCacheLine / sizeof(float);

// A tile is the part of the result that is summed in registers.
constexpr int64_t kTileRows = kHas32Registers ? 8 : 4;
constexpr int64_t kTileVectors = 3;
constexpr int64_t kTileCols = kTileVectors * kLanes;
constexpr int64_t kRound = GemmPlan::kRound;

// ---- The kernel

/// The micro-kernel's arguments for one tile: out = a × b + added.
struct TileTask {
  const float* a;  ///< rows kRowWords apart, or if a is transposed [word, kTileRows]
  const float* b;  ///< [word, the tile's columns]
  int64_t rounds;
  const uintptr_t* prefetches;
  const float* added;  ///< optional
  int64_t added_stride;
  float* out;
  int64_t out_stride;
};

template <Terms kTerms, int64_t kVectors, bool kTransposed>
HWY_NOINLINE void multiply_tile(const TileTask& task) {
  Real sums[kTileRows][kVectors];
  const float* a = task.a;
  const float* b = task.b;
  const uintptr_t* const end = task.prefetches + task.rounds;
  for (const uintptr_t* line = task.prefetches; line != end; ++line) {
    __builtin_prefetch(std::bit_cast<const void*>(*line), 0, 2);
#pragma GCC unroll 4
    for (int64_t word = 0; word < kRound; ++word) {
      Real right[kVectors];
#pragma GCC unroll 3
      for (int64_t v = 0; v < kVectors; ++v) {
        const int64_t place = (word * kVectors + v) * kLanes;
        right[v] = load(b + place);
        if (place % kFloatsInALine == 0) __builtin_prefetch(b + place + 12 * kFloatsInALine);
      }
#pragma GCC unroll 8
      for (int64_t r = 0; r < kTileRows; ++r) {
        const Real left = a[kTransposed ? word * kTileRows + r : r * kRowWords + word];
#pragma GCC unroll 3
        for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = add_terms<kTerms>(left, right[v], sums[r][v]);
      }
    }
    a += kTransposed ? kRound * kTileRows : kRound;
    b += kRound * kVectors * kLanes;
  }
  TileTask to = task;  // a local copy, which the stores below cannot alias
  if (to.added != nullptr) {
#pragma GCC unroll 8
    for (int64_t r = 0; r < kTileRows; ++r, to.added += to.added_stride) {
#pragma GCC unroll 3
      for (int64_t v = 0; v < kVectors; ++v) sums[r][v] += load(to.added + v * kLanes);
    }
  }
#pragma GCC unroll 8
  for (int64_t r = 0; r < kTileRows; ++r, to.out += to.out_stride) {
#pragma GCC unroll 3
    for (int64_t v = 0; v < kVectors; ++v) store(sums[r][v], to.out + v * kLanes);
  }
}

using TileKernel = void (*)(const TileTask&);

/// The micro-kernels for tiles that are one, two and three vectors wide.
inline std::array<TileKernel, kTileVectors> tile_kernels(Terms terms, bool transposed) {
  std::array<TileKernel, kTileVectors> kernels{};
  with_terms(terms, [&](auto kind) HWY_ATTR {
    kernels = {multiply_tile<kind, 1, false>, multiply_tile<kind, 2, false>, multiply_tile<kind, 3, false>};
    if (transposed)
      kernels = {multiply_tile<kind, 1, true>, multiply_tile<kind, 2, true>, multiply_tile<kind, 3, true>};
  });
  return kernels;
}

/// The cache lines for each call of the kernel to prefetch: a few rectangles of fixed shapes, which move between calls.
class Prefetches {
 public:
  struct Rectangle {
    Range lines;
    int64_t rows;
    uintptr_t corner;
  };

  /// The kernel prefetches in every round, so rounds that no rectangle takes get a harmless address: the list's own.
  explicit Prefetches(int64_t rounds) : rounds_(rounds) { std::fill_n(lines_, rounds, address_of(lines_)); }

  /// Adds a rectangle of `rows` × `cols` elements of `matrix`, or as many of its rows as there are rounds left for.
  Rectangle add(const Tensor& matrix, int64_t rows, int64_t cols) {
    const int64_t size = size_of(matrix.dtype());
    const int64_t width = ceil_div(cols * size, kCacheLine);
    Rectangle added{{count_, count_}, width > 0 ? std::min(rows, (rounds_ - count_) / width) : 0, 0};
    for (int64_t row = 0; row < added.rows; ++row) {
      for (int64_t line = 0; line < width; ++line) lines_[count_++] = row * matrix.stride() * size + line * kCacheLine;
    }
    added.lines.end = count_;
    return added;
  }
  LOCKSTEP_ELEMENT void move(Rectangle& rectangle, const void* corner) {
    const uintptr_t distance = address_of(corner) - std::exchange(rectangle.corner, address_of(corner));
    for (int64_t i = rectangle.lines.begin, end = rectangle.lines.end; i < end; ++i) lines_[i] += distance;
  }
  const uintptr_t* lines() const { return lines_; }

 private:
  static uintptr_t address_of(const void* place) { return reinterpret_cast<uintptr_t>(place); }

  int64_t rounds_;
  int64_t count_ = 0;
  uintptr_t lines_[GemmPlan::kMostWords / kRound];
};

// ---- Packing

/// Packs some rows of a strip of a, where a is not transposed.
HWY_NOINLINE inline void pack_rows(const Tensor& strip, Terms terms, Range rows, int64_t words, float* to) {
  with_words(strip, terms, [=](auto source) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t word = 0; word < words; word += kLanes) store(source.along(row, word), to + row * kRowWords + word);
    }
  });
}

/// Packs some words of depth of a strip of a, where a is transposed.
HWY_NOINLINE inline void pack_transposed_rows(const Tensor& strip, Terms terms, Range words, float* to) {
  with_words(strip, terms, [=](auto source) HWY_ATTR {
    for (int64_t word = words.begin; word < words.end; ++word) {
      float line[kStripRows];
#pragma GCC unroll 8
      for (int64_t row = 0; row < kStripRows; row += kLanes) store(source.across(word, row), line + row);
#pragma GCC unroll 8
      for (int64_t row = 0; row < kStripRows; row += kTileRows)
        std::memcpy(to + row * kRowWords + word * kTileRows, line + row, sizeof(float) * kTileRows);
    }
  });
}

/// Where the vector that starts at `col` lies in a packed block of b, which is a series of panels as wide as a tile.
struct PanelColumn {
  int64_t offset;
  int64_t stride;

  LOCKSTEP_ELEMENT PanelColumn(int64_t col, int64_t cols, int64_t words)
      : offset(col / kTileCols * kTileCols * words + col % kTileCols),
        stride(std::min(kTileCols, round_up(cols, kLanes) - col / kTileCols * kTileCols)) {}
};

/// Packs a block of b, stored as [k, n], into panels.
HWY_NOINLINE inline void pack_block(const Tensor& block, Terms terms, int64_t words, float* to) {
  const int64_t cols = block.cols();
  with_words(block, terms, [=](auto source) HWY_ATTR {
    for (int64_t first = 0; first < words; first += kRound) {
      for (int64_t col = 0; col < cols; col += kLanes) {
        const PanelColumn place(col, cols, words);
#pragma GCC unroll 4
        for (int64_t word = first; word < first + kRound; ++word) {
          for (int64_t i = 0; i < source.kValues; ++i) source.prefetch(word * source.kValues + i + kRowsAhead, col);
          store(source.across(word, col), to + place.offset + word * place.stride);
        }
      }
    }
  });
}

/// Packs a block of b, stored as [n, k], into the same panels.
HWY_NOINLINE inline void pack_transposed_block(const Tensor& block, Terms terms, int64_t words, float* to) {
  const int64_t cols = block.rows();
  with_words(block, terms, [=](auto source) HWY_ATTR {
    for (int64_t col = 0; col < cols; col += kLanes) {
      const PanelColumn place(col, cols, words);
      for (int64_t word = 0; word < words; word += kLanes)
        transpose_square(source, col, word, {to + place.offset + word * place.stride, place.stride});
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
