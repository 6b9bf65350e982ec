// Stands in for the product's core/cuda/launch.cuh, by coming first on the include path.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>
#include <utility>

#include "tests/emulation/wmma.h"

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): CUDA names them
#undef __launch_bounds__
#define __launch_bounds__(...)
#define __expf(x) \
  expf((x) * (lockstep::emulation::machine().fault == lockstep::emulation::Fault::wrong_exp ? 1.25F : 1))
#define threadIdx lockstep::emulation::thread_index
#define blockIdx lockstep::emulation::block_index
#define blockDim lockstep::emulation::block_size

inline void __syncthreads() { lockstep::emulation::block_barrier(); }
inline void __syncwarp() { lockstep::emulation::warp_barrier(); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

// Fibers take turns only at barriers, so these need no lock. There are none for floats, whose sums depend on the order.
inline unsigned atomicMax(unsigned* to, unsigned value) { return std::exchange(*to, std::max(*to, value)); }
inline unsigned long long atomicAdd(unsigned long long* to, unsigned long long value) {
  return std::exchange(*to, *to + value);
}

template <class T>
void __stwb(T* to, T value) {
  using namespace lockstep::emulation;
  const auto address = reinterpret_cast<uintptr_t>(to);
  if (address % sizeof(T) != 0) require_rule(false, "a store must be aligned to its size");
  if (address - reinterpret_cast<uintptr_t>(block_shared_memory()) < kSmallestSharedBytesLimit)
    require_rule(false, "a store with a cache hint must go to global memory");
  *to = value;
}

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int source) {
  using namespace lockstep::emulation;
  std::memcpy(&value, warp_exchange(&value, sizeof(T)) + source % 32 * kOfferBytes, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x) ^ distance);
}

inline unsigned __ballot_sync(unsigned /*mask*/, bool vote) {
  using namespace lockstep::emulation;
  const std::byte* votes = warp_exchange(&vote, 1);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < 32; ++lane) bits |= static_cast<unsigned>(votes[lane * kOfferBytes]) << lane;
  return bits;
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

namespace lockstep::cuda {

template <class T>
T* shared_memory() {
  return reinterpret_cast<T*>(emulation::block_shared_memory());
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, cudaStream_t stream,
            const Arguments&... arguments) {
  static_assert(sizeof(std::tuple<Parameters...>) <= 4096 && (std::is_trivially_copyable_v<Parameters> && ...));
  if (shape.grid_size() == 0) return;
  emulation::require_rule(shape.threads >= 1 && shape.threads <= 1024, "a block has up to 1024 threads");
  emulation::require_rule(shape.shared_bytes <= emulation::kSmallestSharedBytesLimit,
                          "a block's shared memory is limited");
  ++emulation::machine().launches;
  emulation::enqueue(stream, [=, parameters = std::tuple<Parameters...>(arguments...)] {
    emulation::run_grid(shape, [&] { std::apply(kernel, parameters); });
  });
  check(cudaGetLastError());
}

}  // namespace lockstep::cuda
