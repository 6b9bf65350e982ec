// bf16 operands as 16-bit integers, which x86 multiplies in pairs at up to twice the rate of fp32.
//
// Each row of a and each column of b is cut into *blocks* of 256 values along the inner dimension. A block is
// multiplied by the power of two that brings its L2 norm to between 2¹⁴ and 2¹⁵, and rounded to integers. Its *unit* is
// the inverse of that power. So:
//
// - no value overflows int16, and by the Cauchy–Schwarz inequality no sum over a block overflows int32;
// - a value of at least a hundredth of its block's norm stays exact, and any other is off by at most about 2⁻¹⁵ of that
// norm;
// - a block's products are summed exactly, and then scaled by both units and added in fp32.
//
// The unit is NaN if the block has a NaN, an infinity or a norm beyond 2⁶³, so all results that depend on it are NaN.
// No unit is below 2⁻⁷³.
#if defined(LOCKSTEP_CORE_CPU_INT16_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CORE_CPU_INT16_BLOCKS_INL_H
#undef LOCKSTEP_CORE_CPU_INT16_BLOCKS_INL_H
#else
#define LOCKSTEP_CORE_CPU_INT16_BLOCKS_INL_H
#endif

#include "core/cpu/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// A pair of bf16 values, times `scale`, as a pair of int16.
LOCKSTEP_ELEMENT Real to_int16_pair(Real pair, Real scale) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  const auto low = bits_of(mul_add(first_of(pair), scale, kRounder));
  const auto high = hn::ShiftLeft<16>(bits_of(mul_add(second_of(pair), scale, kRounder)));
#if HWY_TARGET == HWY_AVX2
  return from_bits({_mm256_blend_epi16(low.raw, high.raw, 0xAA)});
#else
  return from_bits(hn::Or(hn::And(low, hn::Set(WordTag(), 0xFFFFU)), high));
#endif
}

/// Converts vectors of bf16 pairs, `stride` words apart, to int16 in place, and returns each lane's
/// unit. `join` gives each lane the sum over all the lanes that belong to its block.
template <class Join>
LOCKSTEP_ELEMENT Real convert_to_int16(float* words, int64_t stride, int64_t vectors, const Join& join) {
  Real squares[4];
  const auto add_squares = [&](int64_t i, Real* sums) HWY_ATTR {
    const Real pair = load(words + i * stride);  // read as a float it is its second value, or a little larger
    sums[0] = mul_add(pair, pair, sums[0]);
    sums[1] = mul_add(first_of(pair), first_of(pair), sums[1]);
  };
  for (int64_t i = 0; i + 1 < vectors; i += 2) {
    add_squares(i, squares);
    add_squares(i + 1, squares + 2);
  }
  if (vectors % 2 == 1) add_squares(vectors - 1, squares);
  // The factor leaves room for rounding, and the term for the squares that were too small for fp32.
  const Real bound = mul_add(join((squares[0] + squares[1]) + (squares[2] + squares[3])), 1.01F, 0x1p-118F);
  // A biased exponent e of the bound means a norm below 2^(⌊(e + 1) / 2⌋ − 63).
  const WordTag tag;
  const auto half = hn::ShiftLeft<23>(hn::ShiftRight<24>(hn::Add(bits_of(bound), hn::Set(tag, 1U << 23U))));
  const Real unit = from_bits(hn::Add(half, hn::Set(tag, (127U - 63U - 15U) << 23U)));
  const Real scale = from_bits(hn::Sub(hn::Set(tag, (127U + 63U + 15U) << 23U), half));
#pragma GCC unroll 4
  for (int64_t i = 0; i < vectors; ++i) store(to_int16_pair(load(words + i * stride), scale), words + i * stride);
  return mul_add(bound, 0.0F, unit);
}

/// The same where each lane is a block: one column of a matrix.
LOCKSTEP_ELEMENT Real convert_columns_to_int16(float* first, int64_t stride, int64_t words) {
  return convert_to_int16(first, stride, words, [](Real squares) HWY_ATTR { return squares; });
}

/// The same for one block whose words lie in a row, in whole vectors.
LOCKSTEP_ELEMENT float convert_row_to_int16(float* first, int64_t words) {
  const auto join = [](Real squares) HWY_ATTR { return Real(hn::SumOfLanes(FloatTag(), squares.raw)); };
  return hn::GetLane(convert_to_int16(first, kLanes, words / kLanes, join).raw);
}

/// The int32 sums of a block, as floats.
LOCKSTEP_ELEMENT Real from_int32(Real sums) { return hn::ConvertTo(FloatTag(), hn::BitCast(IntTag(), sums.raw)); }

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
