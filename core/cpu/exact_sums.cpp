// The sums whose order changes no bit: those in fixed point but for the GEMM, and AddExactly.
#include <mutex>

#include "core/ops/bitwise_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/exact_sums.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/fixed_point-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// Each thread owns some channels and visits all tokens, so repeated ids need no locks.
void add_rows(const ops::AddRows& op, const Tensor& /*workspace*/) {
  constexpr int64_t kStrip = 32;  // whole cache lines
  const int64_t width = op.in.cols();
  parallel_for(ceil_div(width, kStrip), kStrip * op.in.rows(), [&](Range strips) HWY_ATTR {
    const Range channels{strips.begin * kStrip, std::min(strips.end * kStrip, width)};
    FixedPointAdder adder(op.fixed_point);
    for (int64_t token = 0; token < op.in.rows(); ++token) {
      const int64_t row = op.ids ? op.ids.data<int32_t>()[token] - op.first_id : 0;
      if (row < 0 || row >= op.sums.rows()) continue;
      const Row in(op.in, token);
      const Row x(op.x, token);
      const float mean = x ? op.stats.data<float>(token)[0] : 0;
      const float scale = x ? op.stats.data<float>(token)[1] : 0;
      auto* sums = op.sums.data<int64_t>(row);
      for_each_vector(channels.size(), [&](Lanes own) HWY_ATTR {
        const Lanes at = own + channels.begin;
        adder.add(x ? in[at] * ((x[at] - mean) * scale) : in[at], at, sums);
      });
    }
    adder.finish();
  });
}

/// One thread's part of an AddExactly.
///
/// Placing terms in the limbs one by one is slow, so most are first added as doubles, a segment at a time. That sum is
/// exact too if its terms, of 24 bits each, are few enough and close enough in size to fit 53 bits between them.
class ExactAdder {
 public:
  static constexpr int64_t kSegment = 256;

  explicit ExactAdder(const ops::AddExactly& op) : op_(op) {}

  /// Adds the terms of at most kSegment columns of a row.
  void add(const Row& row, Range cols) {
    const int64_t count = round_up(cols.size(), kLanes);
    Ints largest = ints(0);
    for_each_vector(cols.size(), [&](Lanes at) HWY_ATTR {
      const Real x = row[at + cols.begin];
      store(x, values_ + at.first);
      largest = hn::Max(largest, magnitude_bits(term_of(x).raw));
    });
    const auto top = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(IntTag(), largest)) & 0x7F800000);
    // Outside this range a term may have lost bits in fp32. Then every term goes one by one.
    const bool is_in_range = op_.term != ops::Term::power && top >= 0x1p-100F && top < 0x1p127F;
    add_values(count, is_in_range ? top * kWindow : NAN);
    if (++segments_ % kSegmentsBetweenCarries == 0) ops::carry(sum_);
  }

  const ops::LongSum& sum() {
    ops::carry(sum_);
    return sum_;
  }

 private:
  static constexpr float kWindow = 0x1p-21F;  // 21 bits, with a term's 24 and a segment's 8, make 53
  static constexpr int64_t kSegmentsBetweenCarries = 64;

  LOCKSTEP_ELEMENT Real term_of(Real x) const {
    return op_.term == ops::Term::square ? x * x : op_.term == ops::Term::value ? x : abs_of(x);
  }

  /// Adds the terms of at least `least` as doubles, and any others one by one.
  void add_values(int64_t count, float least) {
    float terms[kSegment];
    for (int64_t i = 0; i < count; i += kLanes) {
      const Real x = load(values_ + i);
      const Real term = term_of(x);
      const auto is_large = hn::Ge(abs_of(term).raw, Real(least).raw);
      store(hn::IfThenElseZero(is_large, term.raw), terms + i);
      if (hn::AllTrue(FloatTag(), hn::Or(is_large, hn::Eq(x.raw, Real().raw)))) continue;
      for (int64_t j = i; j < i + kLanes; ++j) {
        if (terms[j] == 0 && values_[j] != 0) place(ops::term_of(values_[j], op_.term, op_.power, op_.unit));
      }
    }
    auto even = hn::Zero(DoubleTag());
    auto odd = even;
    for (int64_t i = 0; i < count; i += kDoubleLanes) even = std::exchange(odd, hn::Add(even, load_widened(terms + i)));
    // Three floats hold the 53 bits of the sum, once they are scaled into fp32's range.
    const double unit = least > 0 ? least : 1.0F;
    double rest = hn::GetLane(hn::SumOfLanes(DoubleTag(), hn::Add(even, odd))) / unit;
    while (rest != 0) {
      const double piece = static_cast<float>(rest);
      place(piece * unit);
      rest -= piece;
    }
  }

  void place(double term) {
    const auto [field, amount] = ops::place_in_long_sum(term);
    (field < ops::LongSum::kLimbs ? sum_.limbs[field] : sum_.not_finite) += amount;
  }

  const ops::AddExactly& op_;
  ops::LongSum sum_;
  int64_t segments_ = 0;
  float values_[kSegment];
};

void add_exactly(const ops::AddExactly& op, const Tensor& /*workspace*/) {
  constexpr int64_t kSegment = ExactAdder::kSegment;
  const int64_t across = ceil_div(op.in.cols(), kSegment);
  ops::LongSum& whole = *op.sum.data<ops::LongSum>();
  std::mutex mutex;
  const auto add_segments = [&](Range segments) HWY_ATTR __attribute__((flatten)) {
    ExactAdder adder(op);
    for (int64_t row = segments.begin / across; row * across < segments.end; ++row) {
      const Range own = segments.overlap({row * across, (row + 1) * across});
      for (int64_t i = own.begin - row * across; i < own.end - row * across; ++i) {
        for (int64_t ahead = 4 * kSegment; ahead < 5 * kSegment; ahead += 16)
          __builtin_prefetch(op.in.data(row) + std::min(i * kSegment + ahead, op.in.cols()) * size_of(op.in.dtype()));
        adder.add(Row(op.in, row), {i * kSegment, std::min((i + 1) * kSegment, op.in.cols())});
      }
    }
    const ops::LongSum& own = adder.sum();
    const std::lock_guard lock(mutex);
    for (int i = 0; i < ops::LongSum::kLimbs; ++i) whole.limbs[i] += own.limbs[i];
    whole.not_finite += own.not_finite;
  };
  parallel_for(op.in.rows() * across, std::min(op.in.cols(), kSegment), add_segments, Subnormals::keep);
  ops::carry(whole);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::AddRows, add_rows)
LOCKSTEP_DISPATCH(ops::AddExactly, add_exactly)

void run(const ops::AddIntegers& op, const Tensor& /*workspace*/) {
  parallel_for(op.in.cols(), 1, [&](Range part) {
    const auto* in = op.in.data<uint64_t>();
    auto* sums = op.sums.data<uint64_t>();
    for (int64_t i = part.begin, end = part.end; i < end; ++i) sums[i] += in[i];
  });
}

void run(const ops::FromFixedPoint& op, const Tensor& /*workspace*/) {
  parallel_for(op.in.cols(), 1, [&](Range part) {
    const auto* in = op.in.data<int64_t>();
    auto* out = op.out.data<float>();
    for (int64_t i = part.begin, end = part.end; i < end; ++i) out[i] = static_cast<float>(in[i]) * op.quantum;
  });
}

}  // namespace lockstep::cpu
#endif
