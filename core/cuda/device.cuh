// What the kernels share: 16-byte accesses to rows of any real type, and sums in a fixed order.
#pragma once

#include "core/cuda/kernels.h"
#include "core/cuda/launch.cuh"

namespace lockstep::cuda {

using Real = float;
#define LOCKSTEP_ELEMENT __device__ __forceinline__
LOCKSTEP_ELEMENT float exp_of(float x) { return __expf(x); }
LOCKSTEP_ELEMENT float sqrt_of(float x) { return sqrtf(x); }
LOCKSTEP_ELEMENT float abs_of(float x) { return fabsf(x); }
LOCKSTEP_ELEMENT float mul_add(float a, float b, float c) { return fmaf(a, b, c); }
LOCKSTEP_ELEMENT float if_less(float a, float b, float yes, float no) { return a < b ? yes : no; }

#include "core/ops/element_math.inc"

/// A pack is a thread's unit of work: 8 elements. That is one 16-byte access of bf16 or fp16, or two of fp32, and one
/// draw of dropout.
constexpr int kPack = Dropout::kGroup;

struct Pack {
  float values[kPack];

  __device__ float operator[](int i) const { return values[i]; }
  /// {f(0), f(1), …}. The loop is unrolled, so packs stay in registers.
  template <class Function>
  __device__ static Pack of(const Function& f) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kPack; ++i) pack.values[i] = f(i);
    return pack;
  }
  __device__ Pack operator+(const Pack& other) const {
    return of([&](int i) { return values[i] + other[i]; });
  }
  __device__ Pack operator*(const Pack& other) const {
    return of([&](int i) { return values[i] * other[i]; });
  }
  /// The pack rounded to T, which is __nv_bfloat16 or __half.
  template <class T>
  __device__ uint4 narrowed() const {
    const auto word = [](auto both) { return both.x | static_cast<unsigned>(both.y) << 16U; };
    const auto pair = [&](int i) {
      return std::is_same_v<T, __half> ? word(__half2_raw(__floats2half2_rn(values[i], values[i + 1])))
                                       : word(__nv_bfloat162_raw(__floats2bfloat162_rn(values[i], values[i + 1])));
    };
    return {pair(0), pair(2), pair(4), pair(6)};
  }
  __device__ float sum() const {
    return ((values[0] + values[1]) + (values[2] + values[3])) + ((values[4] + values[5]) + (values[6] + values[7]));
  }
};

/// The columns of a row that one pack covers: kPack of them, or fewer at the row's end.
struct Lanes {
  int64_t first;
  int count;

  __device__ static Lanes at(int64_t first, int64_t end) {
    return {first, static_cast<int>(end - first < kPack ? end - first : kPack)};
  }
  __device__ Lanes operator+(int64_t offset) const { return {first + offset, count}; }
  /// `pack`, with `filler` past the row's end.
  __device__ Pack only(const Pack& pack, float filler = 0) const {
    return Pack::of([&](int i) { return i < count ? pack[i] : filler; });
  }
};

__device__ inline bool is_aligned(const void* address, uintptr_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

/// A Tensor of a real type, for a kernel. Its type and alignment are tested at run time: a warp does not diverge on
/// them, and these kernels are memory-bound. Lanes past the end load as zero.
class Rows {
 public:
  Rows(const Tensor& tensor)  // NOLINT(google-explicit-constructor): tensors convert at the launch
      : data_(tensor.data()),
        rows_(tensor.rows()),
        cols_(tensor.cols()),
        stride_(tensor.stride()),
        dtype_(tensor.dtype()) {}

  __host__ __device__ explicit operator bool() const { return data_ != nullptr; }
  __host__ __device__ int64_t rows() const { return rows_; }
  __host__ __device__ int64_t cols() const { return cols_; }
  __host__ __device__ int64_t packs() const { return ceil_div(cols_, kPack); }

  __device__ Pack get(int64_t row, Lanes at) const {
    if (dtype_ == DType::bf16) return load(address<__nv_bfloat16>(row, at), at.count);
    return dtype_ == DType::fp32 ? load(address<float>(row, at), at.count) : load(address<__half>(row, at), at.count);
  }
  __device__ void set(int64_t row, Lanes at, const Pack& pack) const {
    if (dtype_ == DType::bf16) return store(pack, address<__nv_bfloat16>(row, at), at.count);
    dtype_ == DType::fp32 ? store(pack, address<float>(row, at), at.count)
                          : store(pack, address<__half>(row, at), at.count);
  }
  __device__ void add(int64_t row, Lanes at, const Pack& pack) const { set(row, at, get(row, at) + pack); }
  /// What `get` would give after `set`.
  __device__ Pack rounded(const Pack& pack) const {
    if (dtype_ == DType::fp32) return pack;
    return Pack::of([&](int i) {
      return dtype_ == DType::bf16 ? static_cast<float>(static_cast<__nv_bfloat16>(pack[i]))
                                   : static_cast<float>(static_cast<__half>(pack[i]));
    });
  }

  template <class T>
  __device__ static Pack load(const T* from, int count) {
    if (!is_whole(from, count)) return Pack::of([&](int i) { return i < count ? static_cast<float>(from[i]) : 0.0F; });
    const Aligned<T> raw = *reinterpret_cast<const Aligned<T>*>(from);
    return Pack::of([&](int i) { return static_cast<float>(raw.values[i]); });
  }
  /// Stores the first `count` values. `to` must be in global memory.
  template <class T>
  __device__ static void store(const Pack& pack, T* to, int count) {
    if (is_whole(to, count)) {
      store_whole(pack, to);
      return;
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (i < count) to[i] = static_cast<T>(pack[i]);
    }
  }

 private:
  template <class T>
  struct alignas(16) Aligned {
    T values[kPack];
  };

  // The compiler splits plain vector stores that end two branches, in order to share them. It cannot split these.
  __device__ static void store_whole(const Pack& pack, float* to) {
    __stwb(reinterpret_cast<float4*>(to), float4{pack[0], pack[1], pack[2], pack[3]});
    __stwb(reinterpret_cast<float4*>(to) + 1, float4{pack[4], pack[5], pack[6], pack[7]});
  }
  template <class T>
  __device__ static void store_whole(const Pack& pack, T* to) {
    __stwb(reinterpret_cast<uint4*>(to), pack.narrowed<T>());
  }

  __device__ static bool is_whole(const void* address, int count) { return count == kPack && is_aligned(address, 16); }
  template <class T>
  __device__ T* address(int64_t row, Lanes at) const {
    return static_cast<T*>(data_) + row * stride_ + at.first;
  }

  void* data_;
  int64_t rows_;
  int64_t cols_;
  int64_t stride_;
  DType dtype_;
};

/// The 64-bit integer that atomicAdd takes. Its sums wrap around, so they serve for signed numbers too.
using Atomic64 = unsigned long long;

__device__ inline int64_t global_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t global_warp() { return global_thread() / kWarp; }
__device__ inline int lane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int warp() { return static_cast<int>(threadIdx.x / kWarp); }

struct Division {
  int64_t quotient;
  int64_t remainder;
};
/// A GPU divides 64-bit numbers in software, several times slower than the 32-bit ones that these nearly always are.
__device__ inline Division divide(int64_t value, int64_t divisor) {
  const int64_t quotient =
      (value | divisor) >> 32 == 0 ? static_cast<uint32_t>(value) / static_cast<uint32_t>(divisor) : value / divisor;
  return {quotient, value - quotient * divisor};
}

/// For a kernel with a thread for each pack of `tensor`: calls `body(row, lanes)` for this thread's pack.
template <class Body>
__device__ void with_own_pack(const Rows& tensor, const Body& body) {
  const Division place = divide(global_thread(), tensor.packs());
  if (place.quotient < tensor.rows()) body(place.quotient, Lanes::at(place.remainder * kPack, tensor.cols()));
}
inline LaunchShape thread_for_each_pack(const Rows& tensor) {
  return LaunchShape::of_threads(tensor.rows() * tensor.packs());
}

/// Calls `body(lanes)` for every `step`-th pack of a range of columns, from number `start` on.
template <class Body>
__device__ void for_each_pack(Range cols, int64_t start, int64_t step, const Body& body) {
  for (int64_t first = cols.begin + start * kPack; first < cols.end; first += step * kPack)
    body(Lanes::at(first, cols.end));
}

struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
/// The maximum of the bits of two magnitudes. They sort as the magnitudes do, with NaN above infinity.
struct MaxBits {
  __device__ uint32_t operator()(uint32_t a, uint32_t b) const { return a > b ? a : b; }
};

constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

/// Reduces over the warp, in a fixed order. Every lane gets the result.
template <class T, class Join = Add>
__device__ T warp_reduce(T value, Join join = {}) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value = join(value, __shfl_xor_sync(kWholeWarp, value, distance));
  return value;
}

/// The launch shape for a kernel that calls block_reduce, with the shared memory that it needs.
inline LaunchShape reducing_blocks(int64_t blocks) {
  return {blocks, kBlock, kBlock / kWarp * int64_t{sizeof(double)}};
}

/// Reduces over a block of kBlock threads, in a fixed order. Every thread gets the result.
template <class T, class Join = Add>
__device__ T block_reduce(T value, Join join = {}) {
  T* partial = shared_memory<T>();
  value = warp_reduce(value, join);
  if (lane() == 0) partial[warp()] = value;
  __syncthreads();
  value = partial[0];
  for (int other = 1; other < kBlock / kWarp; ++other) value = join(value, partial[other]);
  __syncthreads();  // the next reduction reuses the memory
  return value;
}

}  // namespace lockstep::cuda
