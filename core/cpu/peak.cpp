#include "core/cpu/peak.h"

#include <algorithm>
#include <vector>

#include "core/system/stopwatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/peak.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// So many independent chains hide the latency of every multiply-add unit in use today. Returns the FLOPs done.
template <Terms kTerms>
HWY_NOINLINE double spin_with(int64_t rounds) {
  constexpr int kChains = kHas32Registers ? 24 : 12;
  volatile float opaque = 0.5F;  // the compiler must neither know the inputs nor drop the result
  const Real half = static_cast<float>(opaque);
  Real sums[kChains];
#pragma GCC unroll 24
  for (Real& sum : sums) sum = static_cast<float>(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Real& sum : sums)
      sum = kTerms == Terms::floats ? mul_add(sum, half, half) : add_terms<kTerms>(half, half, sum);
  }
  Real total;
#pragma GCC unroll 24
  for (const Real& sum : sums) total += sum;
  opaque = sum_lanes(total);
  return static_cast<double>(rounds * kChains * kLanes * 2 * values_in_a_word(kTerms));
}

double spin(Terms terms, int64_t rounds) {
  double flops = 0;
  with_terms(terms, [&](auto kind) HWY_ATTR { flops = spin_with<kind>(rounds); });
  return flops;
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

namespace {

/// Measures the FLOP/s of `spin` on all threads. On a busy machine no window of milliseconds is undisturbed, but many
/// slices of microseconds are, and a disturbance can only slow a slice down. So the fastest slice of any thread is one
/// core's rate, whatever else is running.
double measure(FunctionRef<double(int64_t rounds)> spin) {
  constexpr double kWarmUpSeconds = 0.02;  // for the clock to settle at its rate with all threads at work
  constexpr double kSeconds = 0.1;
  constexpr int64_t kRoundsInASlice = 2000;
  constexpr int kFewestSlices = 500;  // for a thread that gets its turn late
  std::vector<double> fastest(thread_count());
  const Stopwatch watch;
  parallel_tasks(std::ssize(fastest), [&](int64_t task, int /*thread*/) {
    while (watch.seconds() < kWarmUpSeconds) spin(kRoundsInASlice);
    double best = 0;
    for (int slice = 0; slice < kFewestSlices || watch.seconds() < kSeconds; ++slice) {
      const Stopwatch slice_watch;
      const double flops = spin(kRoundsInASlice);
      if (const double seconds = slice_watch.seconds(); seconds > 0) best = std::max(best, flops / seconds);
    }
    fastest[task] = best;
  });
  return std::ranges::max(fastest) * static_cast<double>(fastest.size());
}

}  // namespace

HWY_EXPORT(spin);

double measure_peak(Terms terms) {
  return measure([terms](int64_t rounds) { return HWY_DYNAMIC_DISPATCH(spin)(terms, rounds); });
}

// In a cycle, a core's tile unit does 512 multiply-adds in bf16, and its two AVX-512 units do 32 in fp32.
double measure_amx_peak() { return 16 * measure_peak(Terms::floats); }

}  // namespace lockstep::cpu
#endif
