// Adding fp32 terms to fixed-point sums; see ops::FixedPoint.
#pragma once

#include "core/cuda/device.cuh"
#include "core/ops/bitwise_math.h"

namespace lockstep::cuda {

/// One thread's rounding of terms for one matrix of sums.
class Quantizer {
 public:
  __device__ explicit Quantizer(ops::FixedPoint* state) : state_(state), per_quantum_(1 / state->quantum) {}

  /// The term as a number of quanta.
  __device__ Atomic64 operator()(float term) {
    largest_ = MaxBits()(largest_, ops::magnitude_of(term));
    return static_cast<Atomic64>(llrintf(term * per_quantum_));
  }

  /// Raises the sums' `largest`. The whole warp must call it, after its last term.
  __device__ void finish() const {
    const uint32_t largest = warp_reduce(largest_, MaxBits());
    if (lane() == 0) atomicMax(reinterpret_cast<unsigned*>(&state_->largest), largest);
  }

 private:
  ops::FixedPoint* state_;
  float per_quantum_;
  uint32_t largest_ = 0;
};

/// A matrix of fixed-point sums, for a kernel. Threads add to it atomically, which for integers changes no bit.
struct FixedPointSums {
  Atomic64* data;
  int64_t rows;
  int64_t stride;
  ops::FixedPoint* state;

  FixedPointSums(const Tensor& sums, const Tensor& fixed_point)
      : data(sums.data<Atomic64>()),
        rows(sums.rows()),
        stride(sums.stride()),
        state(fixed_point.data<ops::FixedPoint>()) {}

  __device__ void add(int64_t row, int64_t col, Atomic64 quanta) const {
    if (quanta != 0) atomicAdd(data + row * stride + col, quanta);
  }
};

}  // namespace lockstep::cuda
