#include "core/cpu/threads.h"

#include <omp.h>

#include <optional>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace lockstep::cpu {
namespace {

constexpr int64_t kElementsWorthAFork = 8192;

thread_local bool is_bitwise_thread = false;

/// Flushes subnormals to zero on this thread while it lives. Some x86 cores are a hundred times slower on them, and a
/// softmax can make many. Arm cores have no such penalty.
class FlushSubnormals {
#ifdef __SSE2__
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | kFlushResults | kFlushInputs); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResults = 0x8000;
  static constexpr unsigned kFlushInputs = 0x0040;
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

void parallel_for(int64_t count, int64_t cost, FunctionRef<void(Range)> body, Subnormals subnormals) {
  const bool flushes = subnormals == Subnormals::flush && !is_bitwise();
#pragma omp parallel if (count > 1 && count * cost >= kElementsWorthAFork)
  {
    std::optional<FlushSubnormals> flush;
    if (flushes) flush.emplace();
    const Range part = even_part(count, omp_get_num_threads(), omp_get_thread_num());
    if (part.size() > 0) body(part);
  }
}

void parallel_tasks(int64_t count, FunctionRef<void(int64_t task, int thread)> body) {
  const bool flushes = !is_bitwise();
#pragma omp parallel if (count > 1)
  {
    std::optional<FlushSubnormals> flush;
    if (flushes) flush.emplace();
#pragma omp for schedule(dynamic) nowait
    for (int64_t task = 0; task < count; ++task) body(task, omp_get_thread_num());
  }
}

int thread_count() { return omp_get_max_threads(); }

void set_thread_count(int threads) { omp_set_num_threads(threads); }

bool is_bitwise() { return is_bitwise_thread; }

void set_bitwise(bool is_on) { is_bitwise_thread = is_on; }

}  // namespace lockstep::cpu
