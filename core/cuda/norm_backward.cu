// A norm's backward pass, with the gradients of its gain and of two biases, in one pass over the activations.
//
// The input's gradient needs sums along each row, and the others need sums down each column. So a block takes its rows
// a few at a time: first a warp sums along each, and then a thread goes down each pack of columns, reading from the
// cache. The block keeps one row of partial sums for each gradient, and those are added up afterwards.
#include <algorithm>
#include <array>

#include "core/cuda/bf16_rows.cuh"
#include "core/cuda/row_sums.h"

namespace lockstep::cuda {
namespace {

constexpr int kRowsAtATime = 8;

/// One row's scalars: d_x = (d_out × gain − shift − normal × slope) × scale, where normal = (x − mean) × scale.
struct RowTerms {
  float mean;
  float scale;
  float shift;
  float slope;
};

/// Partial sums of the three gradients, each fp32 [blocks, n] or absent.
struct PartialSums {
  Rows d_gain;
  Rows d_bias;
  Rows sum;
};

template <class Matrix>
struct NormGradient {
  using Loaded = decltype(std::declval<Matrix>().get(0, {}));

  Matrix x;
  Rows stats;
  Matrix gain;
  Matrix d_out;
  Matrix d_residual;
  Matrix d_x;
  Matrix summed;
  bool centres;  ///< true for LayerNorm, which subtracts the mean
  float gain_offset;

  /// Computes one row's terms. The whole warp must call it.
  __device__ RowTerms sum_along(int64_t row) const {
    const Pack saved = stats.get(row, {0, 2});
    float sum = 0;
    float dot = 0;
    const auto add = [&](const Loaded& in, const Loaded& d, Lanes at) {
      const Loaded gains = gain.get(0, at);
      const Pack scaled = Pack::of([&](int i) { return d[i] * (gains[i] + gain_offset); });
      sum += scaled.sum();
      dot += (scaled * Pack::of([&](int i) { return (in[i] - saved[0]) * saved[1]; })).sum();
    };
    // Two packs at a time, because so few threads would not keep the memory busy with one.
    for_each_pack({0, x.cols()}, lane(), 2 * kWarp, [&](Lanes at) {
      const Lanes next = Lanes::at(at.first + kWarp * kPack, x.cols());
      const Loaded loaded[] = {x.get(row, at), d_out.get(row, at), x.get(row, next), d_out.get(row, next)};
      add(loaded[0], loaded[1], at);
      add(loaded[2], loaded[3], next);
    });
    const auto width = static_cast<float>(x.cols());
    return {saved[0], saved[1], centres ? warp_reduce(sum) / width : 0.0F, warp_reduce(dot) / width};
  }

  /// Writes d_x for one pack of columns of `rows`. Adds to the block's partial sums, or with `starts` overwrites them.
  __device__ void go_down(Range rows, Lanes at, const RowTerms* terms, const PartialSums& partial, bool starts) const {
    const Loaded gains = gain.get(0, at);
    Pack d_gain{};
    Pack d_bias{};
#pragma unroll 1
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Loaded in = x.get(row, at);
      const Loaded d = d_out.get(row, at);
      const Loaded stream = d_residual ? d_residual.get(row, at) : Loaded{};
      const RowTerms own = terms[row - rows.begin];
      const Pack normal = Pack::of([&](int i) { return (in[i] - own.mean) * own.scale; });
      d_x.set(row, at, Pack::of([&](int i) {
                return stream[i] + (d[i] * (gains[i] + gain_offset) - own.shift - normal[i] * own.slope) * own.scale;
              }));
      d_gain = Pack::of([&](int i) { return d_gain[i] + d[i] * normal[i]; });
      d_bias = Pack::of([&](int i) { return d_bias[i] + d[i]; });
    }
    const auto keep = [&](const Rows& sums, const Pack& part) {
      if (sums) sums.set(blockIdx.x, at, starts ? part : sums.get(blockIdx.x, at) + part);
    };
    keep(partial.d_gain, d_gain);
    keep(partial.d_bias, d_bias);
    if (summed) keep(partial.sum, sum_down(rows, at));
  }

  /// Sums `summed` down the rows. It is a loop of its own, because a third sum in go_down would not fit the registers.
  __device__ Pack sum_down(Range rows, Lanes at) const {
    Pack sum{};
#pragma unroll 2
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Loaded term = summed.get(row, at);
      sum = Pack::of([&](int i) { return sum[i] + term[i]; });
    }
    return sum;
  }
};

template <class Matrix>
__global__ void __launch_bounds__(kBlock, 2)
    norm_backward(NormGradient<Matrix> norm, PartialSums partial, int64_t blocks) {
  const Range own = even_part(norm.x.rows(), blocks, blockIdx.x);
  RowTerms* terms = shared_memory<RowTerms>();
  for (int64_t first = own.begin; first < own.end; first += kRowsAtATime) {
    const Range rows{first, first + kRowsAtATime < own.end ? first + kRowsAtATime : own.end};
    for (int64_t r = warp(); r < rows.size(); r += blockDim.x / kWarp) {
      const RowTerms found = norm.sum_along(first + r);
      if (lane() == 0) terms[r] = found;
    }
    __syncthreads();
    for_each_pack({0, norm.x.cols()}, threadIdx.x, blockDim.x,
                  [&](Lanes at) { norm.go_down(rows, at, terms, partial, first == own.begin); });
    __syncthreads();
  }
}

/// A block has a thread for each pack of a row, or of an equal part of a row. The blocks fill a large GPU about once,
/// and each has enough rows that its partial sums are small beside them.
LaunchShape shape_for(const Tensor& x) {
  constexpr int64_t kWarpsOfALargeGpu = 2048;  // two whole blocks on each of 128 SMs
  const int64_t strips = ceil_div(x.cols(), int64_t{kWarp} * kPack);
  const int64_t warps = ceil_div(strips, ceil_div(strips, kBlock / kWarp));
  return {std::min(ceil_div(x.rows(), int64_t{2} * kRowsAtATime), kWarpsOfALargeGpu / warps),
          static_cast<int>(warps * kWarp), kRowsAtATime * int64_t{sizeof(RowTerms)}};
}

template <class Matrix>
void launch_norm_backward(const ops::NormBackward& op, const PartialSums& partial, cudaStream_t stream) {
  const LaunchShape shape = shape_for(op.x);
  const NormGradient<Matrix> norm{op.x,          op.stats, op.gain,   op.d_out,
                                  op.d_residual, op.d_x,   op.sum.in, op.kind == ops::NormKind::layernorm,
                                  op.gain_offset};
  launch(norm_backward<Matrix>, shape, stream, norm, partial, shape.blocks);
}

}  // namespace

void run(const ops::NormBackward& op, const Queue& queue) {
  Queue rest = queue;
  std::array<ops::SumRows, 3> totals;
  size_t count = 0;
  const auto partial_for = [&](const Tensor& out) {
    if (!out) return Tensor();
    totals.at(count) = {take_partial_sums(rest, shape_for(op.x).blocks, op.x.cols()), out};
    return totals.at(count++).in;
  };
  const PartialSums partial{partial_for(op.d_gain), partial_for(op.d_bias), partial_for(op.sum.out)};
  (op.x.dtype() == DType::bf16 ? launch_norm_backward<Bf16Rows> : launch_norm_backward<Rows>)(op, partial,
                                                                                              queue.stream);
  run_together({totals.data(), count}, rest);
}

int64_t workspace_bytes(const ops::NormBackward& op) {
  const int64_t sums = (op.d_gain ? 1 : 0) + (op.d_bias ? 1 : 0) + (op.sum.out ? 1 : 0);
  return sums * partial_sum_bytes(shape_for(op.x).blocks, op.x.cols());
}

}  // namespace lockstep::cuda
