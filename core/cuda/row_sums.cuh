// Sums down the rows of a tensor, as the gradients of biases and gains need: blocks of rows first, then the blocks.
#pragma once

#include <algorithm>

#include "core/cuda/device.cuh"

namespace lockstep::cuda {

constexpr int kStripCols = kWarp * kPack;

/// One or two of something: a norm's gain and bias are summed in one pass.
template <class T, int kCount>
struct Several {
  T each[kCount];
};

/// A block sums `terms(row, lanes)` over one part of the rows and one strip of the columns. Row `part` of each of
/// `outs` gets its sums, or has them added.
template <class Terms, int kCount>
__global__ void sum_parts(Terms terms, int64_t rows, Several<Rows, kCount> outs, bool accumulate) {
  const int64_t cols = outs.each[0].cols();
  const Division place = divide(blockIdx.x, ceil_div(cols, kStripCols));
  const Range part = even_part(rows, outs.each[0].rows(), place.quotient);
  const Lanes at = Lanes::at(place.remainder * kStripCols + lane() * kPack, cols);
  Several<Pack, kCount> own{};
  if (at.count > 0) {
#pragma unroll 4
    for (int64_t row = part.begin + warp(); row < part.end; row += kBlock / kWarp) {
      const Several<Pack, kCount> next = terms(row, at);
#pragma unroll
      for (int i = 0; i < kCount; ++i) own.each[i] = own.each[i] + next.each[i];
    }
  }
  auto* sums = shared_memory<Several<Pack, kCount>>();
  sums[threadIdx.x] = own;
  __syncthreads();
  if (warp() != 0 || at.count <= 0) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    Pack sum = own.each[i];
    for (int other = 1; other < kBlock / kWarp; ++other) sum = sum + sums[other * kWarp + lane()].each[i];
    outs.each[i].set(place.quotient, at, accumulate ? outs.each[i].get(place.quotient, at) + sum : sum);
  }
}

template <int kCount>
struct PlainTerms {
  Several<Rows, kCount> in;

  __device__ Several<Pack, kCount> operator()(int64_t row, Lanes at) const {
    Several<Pack, kCount> terms{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) terms.each[i] = in.each[i].get(row, at);
    return terms;
  }
};

/// Enough blocks to fill a large GPU, and few enough that summing their results is quick.
inline int64_t row_parts(const Tensor& in) {
  return std::clamp<int64_t>(std::min(in.rows() / 64, 1024 / ceil_div(in.cols(), kStripCols)), 1, 256);
}
inline int64_t row_sum_bytes(const Tensor& in) { return row_parts(in) * in.cols() * size_of(DType::fp32); }

/// Each of `outs` += its Σ terms(row, ·), over the rows of a tensor shaped like `in`. Each takes row_sum_bytes.
template <class Terms, int kCount>
void add_row_sums(const Terms& terms, const Tensor& in, const Several<Rows, kCount>& outs, const Queue& queue) {
  Several<Rows, kCount> partial = outs;
  for (int i = 0; i < kCount; ++i)
    partial.each[i] = Tensor(queue.workspace.data() + i * row_sum_bytes(in), DType::fp32, row_parts(in), in.cols());
  const int64_t strips = ceil_div(in.cols(), kStripCols);
  constexpr int64_t kShared = kBlock * int64_t{sizeof(Several<Pack, kCount>)};
  launch(sum_parts<Terms, kCount>, {row_parts(in) * strips, kBlock, kShared}, queue.stream, terms, in.rows(), partial,
         false);
  launch(sum_parts<PlainTerms<kCount>, kCount>, {strips, kBlock, kShared}, queue.stream, PlainTerms<kCount>{partial},
         row_parts(in), outs, true);
}

}  // namespace lockstep::cuda
