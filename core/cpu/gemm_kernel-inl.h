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
#include "core/cpu/int16_blocks-inl.h"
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
constexpr int64_t kUnitWords = GemmPlan::kUnitWords;
constexpr int64_t kFirstUnitOfA = GemmPlan::kMostWords;  ///< the word at which the units of a's rows start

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

template <bool kTransposed>
LOCKSTEP_ELEMENT float word_of(const float* a, int64_t row, int64_t word) {
  return a[kTransposed ? word * kTileRows + row : row * kRowWords + word];
}

/// `add_terms` for the vector of b at `place`, which is already loaded as `b`.
template <Terms kTerms, bool kIsThird>
LOCKSTEP_ELEMENT Real add_terms_at(Real a, Real b, [[maybe_unused]] const float* place, Real sum) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kTerms == Terms::int16 && kIsThird) {  // the products take the register that a third vector would need
    auto total = sum.raw.raw;
    decltype(total) products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(total), "=&v"(products)
                 : "v"(a.raw.raw), "m"(*reinterpret_cast<const float(*)[kLanes]>(place)));
    return hn::Vec<FloatTag>{total};
  }
#endif
  return add_terms<kTerms>(a, b, sum);
}

/// Adds the products of some rounds to a tile's sums.
template <Terms kTerms, int64_t kVectors, bool kTransposed>
LOCKSTEP_ELEMENT void sum_rounds(const TileTask& task, Range rounds, Real (&sums)[kTileRows][kVectors]) {
  const float* a = task.a + rounds.begin * (kTransposed ? kRound * kTileRows : kRound);
  const float* b = task.b + rounds.begin * kRound * kVectors * kLanes;
  const uintptr_t* const end = task.prefetches + rounds.end;
  for (const uintptr_t* line = task.prefetches + rounds.begin; line != end; ++line) {
    __builtin_prefetch(std::bit_cast<const void*>(*line), 0, 2);
#pragma GCC unroll 4
    for (int64_t word = 0; word < kRound; ++word) {
      const float* const words_of_b = b + word * kVectors * kLanes;
      Real right[kVectors];
#pragma GCC unroll 3
      for (int64_t v = 0; v < kVectors; ++v) {
        right[v] = load(words_of_b + v * kLanes);
        if ((word * kVectors + v) * kLanes % kFloatsInALine == 0)
          __builtin_prefetch(words_of_b + v * kLanes + 12 * kFloatsInALine);
      }
#pragma GCC unroll 8
      for (int64_t r = 0; r < kTileRows; ++r) {
        const Real left = word_of<kTransposed>(a, r, word);
#pragma GCC unroll 3
        for (int64_t v = 0; v < kVectors; ++v) {
          sums[r][v] = v == 2 ? add_terms_at<kTerms, true>(left, right[v], words_of_b + v * kLanes, sums[r][v])
                              : add_terms<kTerms>(left, right[v], sums[r][v]);
        }
      }
    }
    a += kTransposed ? kRound * kTileRows : kRound;
    b += kRound * kVectors * kLanes;
  }
}

/// Writes a tile's sums, with what the task adds to them. `to` is a copy, which the stores cannot alias.
template <int64_t kVectors>
LOCKSTEP_ELEMENT void write_sums(TileTask to, Real (&sums)[kTileRows][kVectors]) {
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

template <Terms kTerms, int64_t kVectors, bool kTransposed>
HWY_NOINLINE void multiply_tile(const TileTask& whole) {
  if constexpr (!is_int16(kTerms)) {
    Real sums[kTileRows][kVectors];
    sum_rounds<kTerms, kVectors, kTransposed>(whole, {0, whole.rounds}, sums);
    write_sums(whole, sums);
  } else {
    constexpr int64_t kRounds = kUnitWords / kRound;
    TileTask task = whole;
    for (int64_t unit = 0; unit * kRounds < task.rounds; ++unit) {
      Real sums[kTileRows][kVectors];
      sum_rounds<kTerms, kVectors, kTransposed>(task, {unit * kRounds, std::min((unit + 1) * kRounds, task.rounds)},
                                                sums);
      const float* const units_of_b = task.b + (task.rounds * kRound + unit) * kVectors * kLanes;
#pragma GCC unroll 8
      for (int64_t r = 0; r < kTileRows; ++r) {
        const Real unit_of_a = word_of<kTransposed>(task.a, r, kFirstUnitOfA + unit);
#pragma GCC unroll 3
        for (int64_t v = 0; v < kVectors; ++v)
          sums[r][v] = from_int32(sums[r][v]) * unit_of_a * load(units_of_b + v * kLanes);
      }
      write_sums(task, sums);
      task.added = task.out;
      task.added_stride = task.out_stride;
    }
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

/// A packed block of b: a series of panels as wide as a tile.
struct Panels {
  float* data;
  int64_t words;   ///< of depth
  int64_t height;  ///< the words of a panel's column: its depth, and then any units

  /// The words of the vector that starts at `col`, of a block of `cols` columns.
  LOCKSTEP_ELEMENT Tile column(int64_t col, int64_t cols) const {
    const int64_t panel = col / kTileCols * kTileCols;
    return {data + panel * height + col % kTileCols, std::min(kTileCols, round_up(cols, kLanes) - panel)};
  }
};

/// Packs a block of b, stored as [k, n], into panels.
HWY_NOINLINE inline void pack_block(const Tensor& block, Terms terms, Panels to) {
  const int64_t cols = block.cols();
  with_words(block, terms, [=](auto source) HWY_ATTR {
    for (int64_t first = 0; first < to.words; first += kRound) {
      for (int64_t col = 0; col < cols; col += kLanes) {
        const Tile column = to.column(col, cols);
        if (col % (kFloatsInALine * source.kValues) == 0) {
          for (int64_t i = 0; i < kRound * source.kValues; ++i)
            source.prefetch(first * source.kValues + i + kRowsAhead, col);
        }
#pragma GCC unroll 4
        for (int64_t word = first; word < first + kRound; ++word) store(source.across(word, col), column[word]);
      }
    }
  });
}

/// Packs a block of b, stored as [n, k], into the same panels.
HWY_NOINLINE inline void pack_transposed_block(const Tensor& block, Terms terms, Panels to) {
  const int64_t cols = block.rows();
  with_words(block, terms, [=](auto source) HWY_ATTR {
    for (int64_t col = 0; col < cols; col += kLanes) {
      const Tile column = to.column(col, cols);
      for (int64_t word = 0; word < to.words; word += kLanes) transpose_square(source, col, word, column.from(word, 0));
    }
  });
}

// ---- From packed pairs of bf16 to int16, in place

HWY_NOINLINE inline void convert_block(int64_t cols, Panels block) {
  for (int64_t panel = 0; panel < cols; panel += kTileCols) {
    for (int64_t first = 0; first < block.words; first += kUnitWords) {
      for (int64_t col = panel; col < std::min(panel + kTileCols, cols); col += kLanes) {
        const Tile column = block.column(col, cols);
        store(convert_columns_to_int16(column[first], column.stride, std::min(kUnitWords, block.words - first)),
              column[block.words + first / kUnitWords]);
      }
    }
  }
}

HWY_NOINLINE inline void convert_strip([[maybe_unused]] float* strip, [[maybe_unused]] int64_t rows,
                                       [[maybe_unused]] int64_t words, [[maybe_unused]] bool is_transposed) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  static_assert(kLanes == 2 * kTileRows, "a vector of a transposed strip is two words of a tile's rows");
  const auto join_halves = [](Real sums)
                               HWY_ATTR { return sums + hn::ConcatLowerUpper(FloatTag(), sums.raw, sums.raw); };
  for (int64_t row = 0; row < round_up(rows, kTileRows); row += is_transposed ? kTileRows : 1) {
    float* const own = strip + row * kRowWords;
    for (int64_t first = 0, unit = kFirstUnitOfA; first < words; first += kUnitWords, ++unit) {
      const int64_t count = std::min(kUnitWords, words - first);
      if (is_transposed) {
        store(convert_to_int16(own + first * kTileRows, kLanes, count / 2, join_halves), own + unit * kTileRows);
      } else {
        own[unit] = convert_row_to_int16(own + first, count);
      }
    }
  }
#endif
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
