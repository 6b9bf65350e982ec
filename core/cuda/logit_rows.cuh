// What the kernels share that give a block to each token's row of logits.
#pragma once

#include <algorithm>

#include "core/cuda/device.cuh"

namespace lockstep::cuda {

constexpr int kMostRowThreads = 1024;

struct Shard {
  Rows logits;
  const int32_t* labels;
  Range vocabulary;

  explicit Shard(const ops::LogitShard& shard)
      : logits(shard.logits), labels(shard.labels.data<int32_t>()), vocabulary(shard.vocabulary) {}
};

/// A long row gets a large block. Few rows are then in flight at once, so they can stay in L2 between their two passes.
inline LaunchShape block_for_each_row(const Tensor& logits) {
  constexpr int64_t kPacksOfAThread = 4;
  const int64_t threads = round_up(ceil_div(logits.cols(), kPacksOfAThread * kPack), kWarp);
  return {logits.rows(), static_cast<int>(std::clamp<int64_t>(threads, kWarp, kMostRowThreads)),
          kWarp * int64_t{sizeof(float)}};
}

/// block_reduce for a block of any number of warps. `neutral` is the identity of `join`.
template <class Join>
__device__ float row_reduce(float value, float neutral, Join join) {
  auto* of_warps = shared_memory<float>();
  value = warp_reduce(value, join);
  if (lane() == 0) of_warps[warp()] = value;
  __syncthreads();
  value = lane() < static_cast<int>(blockDim.x / kWarp) ? of_warps[lane()] : neutral;
  __syncthreads();  // the next reduction reuses the memory
  return warp_reduce(value, join);
}

}  // namespace lockstep::cuda
