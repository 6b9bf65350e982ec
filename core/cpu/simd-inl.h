// A vector of floats that reads like a float, over Highway, and rows of any real type to load it from.
//
// A kernel file includes itself once for each instruction set (hwy/foreach_target.h), so the "-inl" headers have a
// guard that toggles instead of `#pragma once`.
#if defined(LOCKSTEP_CORE_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CORE_CPU_SIMD_INL_H
#undef LOCKSTEP_CORE_CPU_SIMD_INL_H
#else
#define LOCKSTEP_CORE_CPU_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "core/cpu/kernels.h"
#include "core/cpu/small_float-inl.h"
#include "core/cpu/threads.h"

#undef LOCKSTEP_ELEMENT
#define LOCKSTEP_ELEMENT inline __attribute__((always_inline))

/// Defines `run(Op)` as a call of whichever build of `kernel` suits this processor.
#undef LOCKSTEP_DISPATCH
#define LOCKSTEP_DISPATCH(Op, kernel) \
  HWY_EXPORT(kernel);                 \
  void run(const Op& op, const Tensor& workspace) { HWY_DYNAMIC_DISPATCH(kernel)(op, workspace); }

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

using WordTag = hn::RebindToUnsigned<FloatTag>;
using HalfWordTag = hn::Rebind<uint16_t, FloatTag>;
constexpr int64_t kLanes = hn::MaxLanes(FloatTag());

struct Real {
  hn::Vec<FloatTag> raw;

  LOCKSTEP_ELEMENT Real() : raw(hn::Zero(FloatTag())) {}
  // NOLINTBEGIN(google-explicit-constructor): formulas mix vectors with plain constants
  LOCKSTEP_ELEMENT Real(hn::Vec<FloatTag> vector) : raw(vector) {}
  LOCKSTEP_ELEMENT Real(float value) : raw(hn::Set(FloatTag(), value)) {}
  // NOLINTEND(google-explicit-constructor)
};

LOCKSTEP_ELEMENT Real operator+(Real a, Real b) { return hn::Add(a.raw, b.raw); }
LOCKSTEP_ELEMENT Real operator-(Real a, Real b) { return hn::Sub(a.raw, b.raw); }
LOCKSTEP_ELEMENT Real operator*(Real a, Real b) { return hn::Mul(a.raw, b.raw); }
LOCKSTEP_ELEMENT Real operator/(Real a, Real b) { return hn::Div(a.raw, b.raw); }
LOCKSTEP_ELEMENT Real operator-(Real a) { return hn::Neg(a.raw); }
LOCKSTEP_ELEMENT Real& operator+=(Real& a, Real b) { return a = a + b; }
LOCKSTEP_ELEMENT Real mul_add(Real a, Real b, Real c) { return hn::MulAdd(a.raw, b.raw, c.raw); }
LOCKSTEP_ELEMENT Real max_of(Real a, Real b) { return hn::Max(a.raw, b.raw); }
LOCKSTEP_ELEMENT Real abs_of(Real a) { return hn::Abs(a.raw); }
LOCKSTEP_ELEMENT Real sqrt_of(Real a) { return hn::Sqrt(a.raw); }
/// a < b ? yes : no, lane by lane.
LOCKSTEP_ELEMENT Real if_less(Real a, Real b, Real yes, Real no) {
  return hn::IfThenElse(hn::Lt(a.raw, b.raw), yes.raw, no.raw);
}
/// Its order depends on the vector width, so a sum that training depends on uses `LaneSums`.
LOCKSTEP_ELEMENT float sum_lanes(Real a) { return hn::GetLane(hn::SumOfLanes(FloatTag(), a.raw)); }
LOCKSTEP_ELEMENT float max_lane(Real a) { return hn::GetLane(hn::MaxOfLanes(FloatTag(), a.raw)); }
/// first, first + 1, first + 2, …
LOCKSTEP_ELEMENT Real counting_from(float first) { return Real(hn::Iota(FloatTag(), 0.0F)) + first; }

/// 2ˣ, within 3 ulp up to 2¹²⁷, and 0 below the normal range. Highway's own Exp turns NaN into 0, which would hide a
/// diverged run from the check for non-finite steps.
LOCKSTEP_ELEMENT Real power_of_two(Real x) {
  const auto of_fraction = [](Real fraction) HWY_ATTR __attribute__((always_inline)) {
    Real series = 0.00186713098F;  // a minimax polynomial: the smallest worst relative error on [0, 1]
    for (const float term : {0.00901702791F, 0.0557999164F, 0.240164444F, 0.693151295F, 1.0F})
      series = mul_add(series, fraction, term);
    return series;
  };
#if HWY_TARGET == HWY_AVX3
  // The same bits as below, in fewer instructions.
  const Real whole = hn::Floor(x.raw);
  const __mmask16 is_normal = _mm512_cmp_ps_mask(x.raw.raw, _mm512_set1_ps(-126.0F), _CMP_NLT_UQ);
  return hn::Vec<FloatTag>{_mm512_maskz_scalef_ps(is_normal, of_fraction(x - whole).raw.raw, whole.raw.raw)};
#else
  const Real bounded = if_less(x, -127.0F, -127.0F, x);
  const Real whole = hn::Floor(bounded.raw);
  const Real biased = whole + (0x1.8p23F + 127.0F);
  return of_fraction(bounded - whole) * hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::BitCast(WordTag(), biased.raw)));
#endif
}

/// eˣ. It saturates for x above 88.
LOCKSTEP_ELEMENT Real exp_of(Real x) { return power_of_two(if_less(88.0F, x, 88.0F, x) * 1.44269504F); }

#include "core/ops/element_math.inc"

LOCKSTEP_ELEMENT Real load(const float* from) { return hn::LoadU(FloatTag(), from); }
LOCKSTEP_ELEMENT void store(Real value, float* to) { hn::StoreU(value.raw, FloatTag(), to); }

/// Loads bf16 values.
LOCKSTEP_ELEMENT Real load(const uint16_t* from) {
  return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), hn::LoadU(HalfWordTag(), from))));
}

/// Each lane's bits as bf16, in the low half of a word, rounded as BFloat16 does. Highway 1.0's own conversion
/// truncates.
LOCKSTEP_ELEMENT hn::Vec<IntTag> bf16_bits_of(Real value) {
  const WordTag tag;
  const auto is_number = hn::RebindMask(tag, hn::Eq(value.raw, value.raw));
  const auto word = hn::BitCast(tag, value.raw);
  const auto bias = hn::Add(hn::And(hn::ShiftRight<16>(word), hn::Set(tag, 1U)), hn::Set(tag, 0x7FFFU));
  return hn::BitCast(IntTag(),
                     hn::IfThenElse(is_number, hn::ShiftRight<16>(hn::Add(word, bias)), hn::Set(tag, 0x7FC0U)));
}

/// Stores as bf16.
LOCKSTEP_ELEMENT void store(Real value, uint16_t* to) {
  hn::StoreU(hn::DemoteTo(HalfWordTag(), bf16_bits_of(value)), HalfWordTag(), to);
}

/// Two such stores, which on AVX2 share the instructions that narrow them.
LOCKSTEP_ELEMENT void store_two(Real first, Real second, uint16_t* to_first, uint16_t* to_second) {
#if HWY_TARGET == HWY_AVX2
  const __m256i both =
      _mm256_permute4x64_epi64(_mm256_packus_epi32(bf16_bits_of(first).raw, bf16_bits_of(second).raw), 0xD8);
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(to_second), reinterpret_cast<__m128i*>(to_first), both);
#else
  store(first, to_first);
  store(second, to_second);
#endif
}

// Where x86 has no F16C, Highway 1.0's own conversions of fp16 truncate, and know neither infinity nor NaN.
// F16C's ignore the mode that flushes subnormals.
#if (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) && !defined(HWY_DISABLE_F16C)
LOCKSTEP_ELEMENT Real load_fp16(const uint16_t* from) {
  return hn::PromoteTo(FloatTag(), hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), hn::LoadU(HalfWordTag(), from)));
}
LOCKSTEP_ELEMENT void store_fp16(Real value, uint16_t* to) {
  const auto rounded = hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>(), value.raw);
  hn::StoreU(hn::BitCast(HalfWordTag(), rounded), HalfWordTag(), to);
}
#else
LOCKSTEP_ELEMENT Real load_fp16(const uint16_t* from) {
  return Fp16::decode(hn::PromoteTo(IntTag(), hn::LoadU(HalfWordTag(), from)));
}
LOCKSTEP_ELEMENT void store_fp16(Real value, uint16_t* to) {
  hn::StoreU(hn::DemoteTo(HalfWordTag(), Fp16::encode(value.raw)), HalfWordTag(), to);
}
#endif

/// The columns of a row that one vector covers: kLanes of them, or fewer at the row's end.
struct Lanes {
  int64_t first;
  int64_t count;

  LOCKSTEP_ELEMENT Lanes operator+(int64_t offset) const { return {first + offset, count}; }
  /// `value`, with `filler` in the lanes past the row's end.
  LOCKSTEP_ELEMENT Real only(Real value, float filler = 0) const {
    return count == kLanes ? value : if_less(counting_from(0), static_cast<float>(count), value, filler);
  }
};

/// Calls `body` for each vector of [0, count). It is inlined twice, so the main loop carries no test for the tail.
template <class Body>
LOCKSTEP_ELEMENT __attribute__((flatten)) void for_each_vector(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(Lanes{first, kLanes});
  if (first < count) body(Lanes{first, count - first});
}

/// Adds the upper half of a vector to the lower, until one lane is left.
template <class Tag>
LOCKSTEP_ELEMENT float fold_halves(Tag tag, hn::Vec<Tag> lanes) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(Tag()) > 1) {
    const hn::Half<Tag> half;
    return fold_halves(half, hn::Add(hn::LowerHalf(half, lanes), hn::UpperHalf(half, lanes)));
  }
#endif
  static_cast<void>(tag);
  return hn::GetLane(lanes);
}

/// A sum along a row, whose order is the same for every vector width. There are always 16 partial sums, of which column
/// c goes to number c mod 16, and they are added by folding halves. The row's vectors must come in order.
class LaneSums {
 public:
  static constexpr int64_t kPartialSums = 16;

  LOCKSTEP_ELEMENT LaneSums() : parts_{} {}
  LOCKSTEP_ELEMENT void add(Real terms) { rotate_in(parts_[0] + terms); }
  LOCKSTEP_ELEMENT void add_product(Real a, Real b) { rotate_in(mul_add(a, b, parts_[0])); }
  /// The parts may be rotated by any amount, because a fold pairs the same ones.
  LOCKSTEP_ELEMENT float total() {
    for (int64_t half = kParts / 2; half > 0; half /= 2) {
      for (int64_t i = 0; i < half; ++i) parts_[i] += parts_[i + half];
    }
    return fold_halves(FloatTag(), parts_[0].raw);
  }

 private:
  static constexpr int64_t kParts = kPartialSums / kLanes;

  /// Rotating keeps the parts in registers, as indexing them by the column would not.
  LOCKSTEP_ELEMENT void rotate_in(Real updated) {
#pragma GCC unroll 16
    for (int64_t i = 0; i + 1 < kParts; ++i) parts_[i] = parts_[i + 1];
    parts_[kParts - 1] = updated;
  }

  Real parts_[kParts];
};

/// Σ term(lanes) over a long row. An fp32 sum of thousands of positive terms drifts by many roundings, so only short
/// segments are summed in fp32, and their sums are added in fp64.
template <class Term>
LOCKSTEP_ELEMENT double long_sum(int64_t count, const Term& term) {
  constexpr int64_t kSegment = 64 * LaneSums::kPartialSums;
  double total = 0;
  for (int64_t first = 0; first < count; first += kSegment) {
    LaneSums sum;
    for_each_vector(std::min(kSegment, count - first), [&](Lanes at) HWY_ATTR { sum.add(at.only(term(at + first))); });
    total += sum.total();
  }
  return total;
}

/// A row of a real type, read and written as fp32 vectors. The type is a run-time flag: the branch always goes the same
/// way and these kernels are memory-bound, so it costs nothing measurable and saves most of the code. Lanes past the
/// end load as zero.
class Row {
 public:
  LOCKSTEP_ELEMENT explicit Row(const Tensor& tensor, int64_t row = 0)
      : data_(tensor ? tensor.data(row) : nullptr),
        bf16_(tensor.dtype() == DType::bf16),
        fp16_(tensor.dtype() == DType::fp16) {}
  LOCKSTEP_ELEMENT explicit Row(float* data) : data_(data) {}

  /// False for a row of an absent tensor.
  LOCKSTEP_ELEMENT explicit operator bool() const { return data_ != nullptr; }
  LOCKSTEP_ELEMENT Real operator[](Lanes at) const {
    if (bf16_) return get<uint16_t, load>(at);
    return is_fp16() ? get<uint16_t, load_fp16>(at) : get<float, load>(at);
  }
  LOCKSTEP_ELEMENT void set(Lanes at, Real value) const {
    if (bf16_) return put<uint16_t, store>(at, value);
    is_fp16() ? put<uint16_t, store_fp16>(at, value) : put<float, store>(at, value);
  }
  LOCKSTEP_ELEMENT void add(Lanes at, Real value) const { set(at, (*this)[at] + value); }

 private:
  /// Without the hint, the compiler lays the loops out for fp16, and the norms slow down in the other types.
  LOCKSTEP_ELEMENT bool is_fp16() const { return HWY_UNLIKELY(fp16_); }

  template <class T, Real (*kLoad)(const T*)>
  LOCKSTEP_ELEMENT Real get(Lanes at) const {
    const T* from = static_cast<const T*>(data_) + at.first;
    if (at.count == kLanes) return kLoad(from);
    T padded[kLanes] = {};
    std::memcpy(padded, from, at.count * sizeof(T));
    return kLoad(padded);
  }
  template <class T, void (*kStore)(Real, T*)>
  LOCKSTEP_ELEMENT void put(Lanes at, Real value) const {
    T* to = static_cast<T*>(data_) + at.first;
    if (at.count == kLanes) {
      kStore(value, to);
      return;
    }
    T padded[kLanes];
    kStore(value, padded);
    std::memcpy(to, padded, at.count * sizeof(T));
  }

  void* data_;
  bool bf16_ = false;
  bool fp16_ = false;
};

/// Calls `body(row)` for every row of a tensor, on all threads.
template <class Body>
void for_each_row(const Tensor& tensor, const Body& body) {
  parallel_for(tensor.rows(), tensor.cols(), [&](Range rows) HWY_ATTR __attribute__((flatten)) {
    for (int64_t row = rows.begin; row < rows.end; ++row) body(row);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
