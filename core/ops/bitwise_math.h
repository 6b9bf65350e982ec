// The scalar parts of the ops in core/ops/bitwise.h, which every back end shares.
#pragma once

#include "core/ops/scalar_math.h"

namespace lockstep::ops {

/// The bits of |x|. As integers they are in the order of the magnitudes, with NaN above infinity.
LOCKSTEP_PORTABLE inline uint32_t magnitude_of(float x) { return portable::bit_cast<uint32_t>(x) & 0x7FFFFFFFU; }

LOCKSTEP_PORTABLE inline float two_to_the(int exponent) { return portable::bit_cast<float>((exponent + 127) << 23); }

/// A term of AddExactly, before it is rounded.
LOCKSTEP_PORTABLE inline double term_of(float value, Term term, double power, double unit) {
  const double x = value;
  if (term == Term::value) return x;
  if (term == Term::magnitude) return fabs(x);
  return term == Term::square ? x * x : portable::pow(fabs(x) / unit, power);
}

/// What a term adds to a LongSum: `amount`, of at most 2⁴⁷, to the field with that index.
struct LimbTerm {
  int field;
  int64_t amount;
};

/// Rounds a term to 24 bits, ties to even, and finds its place in a LongSum. Below the lowest limb it counts as zero.
LOCKSTEP_PORTABLE inline LimbTerm place_in_long_sum(double term) {
  constexpr int64_t kDroppedBits = 53 - 24;
  constexpr int64_t kLeadingOne = int64_t{1} << 52;
  const auto bits = portable::bit_cast<int64_t>(term);
  const auto exponent = static_cast<int>(bits >> 52 & 0x7FF);
  if (exponent == 0x7FF) return {LongSum::kLimbs, 1};
  const int lowest_bit = exponent - 1023 - 23 - LongSum::kLowestBit;
  if (lowest_bit < 0) return {0, 0};
  const int64_t digits = (bits & (kLeadingOne - 1)) | kLeadingOne;
  const int64_t rounded =
      (digits + (int64_t{1} << (kDroppedBits - 1)) - 1 + (digits >> kDroppedBits & 1)) >> kDroppedBits;
  const int64_t amount = rounded << lowest_bit % LongSum::kLimbBits;
  return {lowest_bit / LongSum::kLimbBits, bits < 0 ? -amount : amount};
}

/// Brings a LongSum whose limbs have outgrown their bits back to its one form.
LOCKSTEP_PORTABLE inline void carry(LongSum& sum) {
  for (int i = 0; i + 1 < LongSum::kLimbs; ++i) {
    sum.limbs[i + 1] += sum.limbs[i] >> LongSum::kLimbBits;
    sum.limbs[i] &= (int64_t{1} << LongSum::kLimbBits) - 1;
  }
}

/// RoundToFp8's rounding, in one format.
class Fp8Rounding {
 public:
  explicit Fp8Rounding(DType format)
      : largest_(largest_of(format)),
        least_normal_(format == DType::e4m3 ? 0x1p-6F : 0x1p-14F),
        to_last_place_(format == DType::e4m3 ? 0x1p20F : 0x1p21F) {}

  /// log₂ of the scale: the delayed `scale`'s if there is one, and otherwise the one that fits the group's amax.
  LOCKSTEP_PORTABLE int exponent_for(const float* scale, uint32_t amax_bits) const {
    if (scale != nullptr) return static_cast<int>(magnitude_of(*scale) >> 23U) - 127;
    return current_scale_exponent(static_cast<int32_t>(amax_bits), portable::bit_cast<int32_t>(largest_));
  }

  LOCKSTEP_PORTABLE float operator()(float value, int exponent) const {
    constexpr uint32_t kExponentBits = 0x7F800000U;
    if (magnitude_of(value) >= kExponentBits) return NAN;
    const float size = fminf(fabsf(value) * two_to_the(exponent), largest_);
    // The floats near `lift` are as far apart as FP8's values near `size`, so the addition does the rounding.
    const float lift =
        portable::bit_cast<float>(magnitude_of(fmaxf(size, least_normal_)) & kExponentBits) * to_last_place_;
    return copysignf(((size + lift) - lift) * two_to_the(-exponent), value);
  }

 private:
  float largest_;
  float least_normal_;
  float to_last_place_;  ///< 2^(23 − the format's mantissa bits)
};

/// The groups of a RoundToFp8, each a rectangle of its input.
struct Fp8Groups {
  struct Group {
    Range rows;
    Range cols;
  };
  int64_t rows;
  int64_t cols;
  bool by_columns;
  Leaves leaves;

  explicit Fp8Groups(const RoundToFp8& op)
      : rows(op.in.rows()), cols(op.in.cols()), by_columns(op.by_columns && !op.scale), leaves(op.leaves) {}

  LOCKSTEP_PORTABLE int64_t count() const { return by_columns ? leaves.count(rows) * cols : rows; }
  LOCKSTEP_PORTABLE Group at(int64_t index) const {
    if (!by_columns) return {{index, index + 1}, {0, cols}};
    return {leaves.at(index / cols, rows), {index % cols, index % cols + 1}};
  }
};

}  // namespace lockstep::ops
