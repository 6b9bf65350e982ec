// Adding vectors of fp32 terms to fixed-point sums; see ops::FixedPoint.
#if defined(LOCKSTEP_CORE_CPU_FIXED_POINT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CORE_CPU_FIXED_POINT_INL_H
#undef LOCKSTEP_CORE_CPU_FIXED_POINT_INL_H
#else
#define LOCKSTEP_CORE_CPU_FIXED_POINT_INL_H
#endif

#include <atomic>
#include <bit>

#include "core/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

using DoubleTag = hn::ScalableTag<double>;
using LongTag = hn::RebindToSigned<DoubleTag>;
constexpr int64_t kDoubleLanes = hn::MaxLanes(DoubleTag());

/// Loads kDoubleLanes floats as doubles.
LOCKSTEP_ELEMENT hn::Vec<DoubleTag> load_widened(const float* from) {
  return hn::PromoteTo(DoubleTag(), hn::LoadU(hn::Rebind<float, DoubleTag>(), from));
}

/// One thread's additions to one matrix of sums. Call `finish` after the last.
class FixedPointAdder {
 public:
  LOCKSTEP_ELEMENT explicit FixedPointAdder(const Tensor& fixed_point)
      : state_(*fixed_point.data<ops::FixedPoint>()),
        lift_(hn::Set(DoubleTag(), 0x1.8p52 * state_.quantum)),
        largest_(ints(0)) {}

  /// sums[i] += terms[i], for kLanes of each.
  LOCKSTEP_ELEMENT void add(const float* terms, int64_t* sums) {
    largest_ = hn::Max(largest_, magnitude_bits(load(terms).raw));
    // The doubles near `lift_` are one quantum apart. So adding it rounds a term, and leaves the number of quanta in
    // the low bits, which needs no instruction that converts to int64.
#pragma GCC unroll 2
    for (int64_t i = 0; i < kLanes; i += kDoubleLanes) {
      const auto lifted = hn::BitCast(LongTag(), hn::Add(load_widened(terms + i), lift_));
      const auto quanta = hn::Sub(lifted, hn::BitCast(LongTag(), lift_));
      hn::StoreU(hn::Add(hn::LoadU(LongTag(), sums + i), quanta), LongTag(), sums + i);
    }
  }

  /// The same for the lanes of `at`, in a row of sums.
  LOCKSTEP_ELEMENT void add(Real terms, Lanes at, int64_t* row) {
    float values[kLanes];
    store(at.only(terms), values);
    if (at.count == kLanes) return add(values, row + at.first);
    int64_t padded[kLanes] = {};
    std::copy_n(row + at.first, at.count, padded);
    add(values, padded);
    std::copy_n(padded, at.count, row + at.first);
  }

  LOCKSTEP_ELEMENT void finish() const {
    const int32_t own = hn::GetLane(hn::MaxOfLanes(IntTag(), largest_));
    const std::atomic_ref shared(state_.largest);
    for (float seen = shared.load(std::memory_order_relaxed); std::bit_cast<int32_t>(seen) < own;)
      if (shared.compare_exchange_weak(seen, std::bit_cast<float>(own))) break;
  }

 private:
  ops::FixedPoint& state_;
  hn::Vec<DoubleTag> lift_;
  Ints largest_;
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
