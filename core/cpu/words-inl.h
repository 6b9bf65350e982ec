// Reads GEMM operands as vectors of 32-bit words; see `Terms`. A `Real` carries any word's bits unchanged.
#if defined(LOCKSTEP_CORE_CPU_WORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CORE_CPU_WORDS_INL_H
#undef LOCKSTEP_CORE_CPU_WORDS_INL_H
#else
#define LOCKSTEP_CORE_CPU_WORDS_INL_H
#endif

#include <type_traits>

#include "core/cpu/instructions.h"
#include "core/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// A kernel's sums, a row of its right operand and one word of its left must fit the vector registers.
constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 || kLanes == 16;

LOCKSTEP_ELEMENT hn::Vec<WordTag> bits_of(Real value) { return hn::BitCast(WordTag(), value.raw); }
LOCKSTEP_ELEMENT Real from_bits(hn::Vec<WordTag> bits) { return hn::BitCast(FloatTag(), bits); }
LOCKSTEP_ELEMENT Real first_of(Real pair) { return from_bits(hn::ShiftLeft<16>(bits_of(pair))); }
LOCKSTEP_ELEMENT Real second_of(Real pair) {
  return from_bits(hn::And(bits_of(pair), hn::Set(WordTag(), 0xFFFF0000U)));
}
/// Packs two values into one word of bf16. Values that bf16 does not hold exactly are truncated.
LOCKSTEP_ELEMENT Real pair_of(Real first, Real second) {
  return from_bits(hn::Or(hn::ShiftRight<16>(bits_of(first)), bits_of(second_of(second))));
}
/// Like `pair_of`, but rounds to nearest, ties away from zero.
LOCKSTEP_ELEMENT Real rounded_pair_of(Real first, Real second) {
  const auto half = hn::Set(WordTag(), 0x8000U);
  return pair_of(from_bits(hn::Add(bits_of(first), half)), from_bits(hn::Add(bits_of(second), half)));
}

/// sum + a × b in each lane; for pairs, sum + the dot product of the two pairs. For int16 the sum's bits are an int32.
///
/// It is in assembly on x86: left to itself, GCC reorders a kernel's multiply-adds until its sums no longer fit the
/// registers. And Highway 1.0 has no dot product of bf16.
template <Terms kTerms>
LOCKSTEP_ELEMENT Real add_terms(Real a, Real b, Real sum) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  [[maybe_unused]] auto total = sum.raw.raw;
  if constexpr (kTerms == Terms::floats) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(a.raw.raw), "v"(b.raw.raw));
  } else if constexpr (kTerms == Terms::pairs) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a.raw.raw), "v"(b.raw.raw));
  } else if constexpr (kTerms == Terms::int16) {
    decltype(total) products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(total), "=&v"(products)
                 : "v"(a.raw.raw), "v"(b.raw.raw));
  } else if constexpr (kTerms == Terms::int16_vnni && HWY_TARGET == HWY_AVX3) {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(total) : "v"(a.raw.raw), "v"(b.raw.raw));
  } else if constexpr (kTerms == Terms::int16_vnni) {
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(total) : "x"(a.raw.raw), "x"(b.raw.raw));
  }
  if constexpr (kTerms != Terms::emulated_pairs) return hn::Vec<FloatTag>{total};
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
  if constexpr (kTerms == Terms::pairs) {
    auto total = sum.raw.raw;
    asm(".arch_extension bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(total) : "w"(a.raw.raw), "w"(b.raw.raw));
    return hn::Vec<FloatTag>(total);
  }
#endif
  if constexpr (kTerms == Terms::floats) return mul_add(a, b, sum);
  return mul_add(first_of(a), first_of(b), mul_add(second_of(a), second_of(b), sum));
}

/// Calls `body` with a `std::integral_constant` of the terms.
template <class Body>
LOCKSTEP_ELEMENT void with_terms(Terms terms, const Body& body) {
  if (terms == Terms::floats) return body(std::integral_constant<Terms, Terms::floats>());
  if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON) {
    if (terms == Terms::pairs) return body(std::integral_constant<Terms, Terms::pairs>());
  }
  if constexpr (HWY_TARGET == HWY_AVX2) {
    if (terms == Terms::int16) return body(std::integral_constant<Terms, Terms::int16>());
  }
  if constexpr (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) {
    if (terms == Terms::int16_vnni) return body(std::integral_constant<Terms, Terms::int16_vnni>());
  }
  body(std::integral_constant<Terms, Terms::emulated_pairs>());
}

/// Transposes, in place, the square matrix that has these vectors as its rows. Each round moves one bit of an element's
/// column index into its row index.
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

/// How many rows ahead packing prefetches. They are short and far apart, so the processor's prefetcher would miss them.
constexpr int64_t kRowsAhead = 16;

/// Reads a matrix of type `kType` as words, with zeros beyond its edges.
template <DType kType, bool kPaired>
class Words {
 public:
  static constexpr int64_t kValues = kPaired ? 2 : 1;

  LOCKSTEP_ELEMENT explicit Words(const Tensor& matrix)
      : data_(matrix.data<Value>()), rows_(matrix.rows()), cols_(matrix.cols()), stride_(matrix.stride()) {}

  /// For a matrix whose rows run along the inner dimension: one row's words, from `word` on.
  LOCKSTEP_ELEMENT Real along(int64_t row, int64_t word) const { return read<kValues>(row, word * kValues); }

  /// For a matrix whose columns run along the inner dimension: one word of each column, from `col` on.
  LOCKSTEP_ELEMENT Real across(int64_t word, int64_t col) const {
    if constexpr (!kPaired) return read<1>(word, col);
    if (HWY_UNLIKELY(2 * word + 1 >= rows_ || col + kLanes > cols_))
      return pair_of(read<1>(2 * word, col), read<1>(2 * word + 1, col));
    const auto bits_in = [&](int64_t row) HWY_ATTR __attribute__((always_inline)) {
      return hn::PromoteTo(WordTag(),
                           hn::LoadU(HalfWordTag(), reinterpret_cast<const uint16_t*>(data_ + row * stride_ + col)));
    };
    return from_bits(hn::Or(bits_in(2 * word), hn::ShiftLeft<16>(bits_in(2 * word + 1))));
  }

  LOCKSTEP_ELEMENT void prefetch(int64_t row, int64_t col) const {
    __builtin_prefetch(data_ + std::min(row, rows_ - 1) * stride_ + col, 0, 2);
  }

 private:
  using Value = std::conditional_t<kType == DType::fp32, float, uint16_t>;

  template <int64_t kValuesALane>
  LOCKSTEP_ELEMENT Real read(int64_t row, int64_t col) const {
    if (HWY_LIKELY(row < rows_ && col + kValuesALane * kLanes <= cols_))
      return widen<kValuesALane>(data_ + row * stride_ + col);
    return row < rows_ && col < cols_ ? read_end<kValuesALane>(data_ + row * stride_ + col, cols_ - col) : Real();
  }

  template <int64_t kValuesALane>
  static HWY_NOINLINE hn::Vec<FloatTag> read_end(const Value* from, int64_t count) {
    Value padded[kValuesALane * kLanes] = {};
    std::memcpy(padded, from, count * sizeof(Value));
    return widen<kValuesALane>(padded).raw;
  }

  template <int64_t kValuesALane>
  static LOCKSTEP_ELEMENT Real widen(const Value* from) {
    if constexpr (kValuesALane == 2) {
      Real pairs;
      std::memcpy(static_cast<void*>(&pairs.raw), from, sizeof(pairs.raw));
      return pairs;
    } else if constexpr (kType == DType::fp16) {
      return load_fp16(from);
    } else {
      return load(from);
    }
  }

  const Value* data_;
  int64_t rows_;
  int64_t cols_;
  int64_t stride_;
};

/// Calls `body` with the matrix's `Words`.
template <class Body>
LOCKSTEP_ELEMENT __attribute__((flatten)) void with_words(const Tensor& matrix, Terms terms, const Body& body) {
  if (terms != Terms::floats) return body(Words<DType::bf16, true>(matrix));
  if (matrix.dtype() == DType::bf16) return body(Words<DType::bf16, false>(matrix));
  if (matrix.dtype() == DType::fp16) return body(Words<DType::fp16, false>(matrix));
  body(Words<DType::fp32, false>(matrix));
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
