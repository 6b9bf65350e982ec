// RoundToFp8, with a warp for each group that is a row, and a thread for each that is part of a column.
#include "core/cuda/device.cuh"
#include "core/ops/bitwise_math.h"

namespace lockstep::cuda {
namespace {

__global__ void round_to_fp8(Rows in, Rows out, ops::Fp8Groups groups, ops::Fp8Rounding round, const float* scale,
                             unsigned* amax) {
  const int64_t index = groups.by_columns ? global_thread() : global_warp();
  if (index >= groups.count()) return;
  const ops::Fp8Groups::Group group = groups.at(index);
  const auto for_each_own_pack = [&](const auto& body) {
#pragma unroll 4
    for (int64_t row = group.rows.begin; row < group.rows.end; ++row)
      for_each_pack(group.cols, groups.by_columns ? 0 : lane(), kWarp,
                    [&](Lanes at) { body(row, at, in.get(row, at)); });
  };
  uint32_t largest = 0;
  for_each_own_pack([&](int64_t /*row*/, Lanes /*at*/, const Pack& values) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) largest = MaxBits()(largest, ops::magnitude_of(values[i]));
  });
  if (!groups.by_columns) largest = warp_reduce(largest, MaxBits());
  if (amax != nullptr && lane() == 0) atomicMax(amax, largest);
  const int exponent = round.exponent_for(scale, largest);
  for_each_own_pack([&](int64_t row, Lanes at, const Pack& values) {
    out.set(row, at, Pack::of([&](int i) { return i < at.count ? round(values[i], exponent) : 0.0F; }));
  });
}

}  // namespace

void run(const ops::RoundToFp8& op, const Queue& queue) {
  const ops::Fp8Groups groups(op);
  launch(round_to_fp8,
         groups.by_columns ? LaunchShape::of_threads(groups.count()) : LaunchShape::of_warps(groups.count()),
         queue.stream, op.in, op.out, groups, ops::Fp8Rounding(op.format), op.scale.data<float>(),
         op.amax.data<unsigned>());
}

}  // namespace lockstep::cuda
