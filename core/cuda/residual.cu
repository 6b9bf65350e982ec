// The ops on the residual: bias, dropout and add, with a thread for each pack, and the norms' forward pass.
//
// A norm gives each row to one warp, which needs no block barrier. Its later passes over the row hit the L1 cache.
#include "core/cuda/fp8_cast.cuh"

namespace lockstep::cuda {
namespace {

struct ResidualAdd {
  Rows in;
  Rows bias;
  Rows residual;
  Rows out;
  Dropout dropout;
  float scale;
  ops::RowRuns runs;

  explicit ResidualAdd(const ops::BiasDropoutAdd& op)
      : in(op.in),
        bias(op.bias),
        residual(op.residual),
        out(op.out),
        dropout(op.dropout),
        scale(op.scale),
        runs(op.runs) {}

  __device__ void operator()(int64_t row, Lanes at) const {
    Pack value = in.get(row, at);
    const Pack stream = residual ? residual.get(row, at) : Pack{};
    if (bias) value = value + bias.get(0, at);
    if (dropout.active()) {
      Pack factors;
      dropout.channel_factors(runs.place_of(row), at.first, factors.values);
      value = value * factors;
    }
    out.set(row, at, Pack::of([&](int i) { return stream[i] + value[i] * scale; }));
  }
};

__global__ void bias_dropout_add(ResidualAdd add) { with_own_pack(add.out, add); }

template <class Body>
__device__ void across_warp(const Rows& tensor, const Body& body) {
  for_each_pack({0, tensor.cols()}, lane(), kWarp, body);
}

/// A row's mean, and the reciprocal of its standard deviation (rstd).
struct RowStats {
  float mean;
  float scale;

  __device__ float times_gain(float x, float gain) const { return (x - mean) * scale * gain; }
};

/// Adds the bias without fusing it with the multiplication before it, so that every kernel rounds a norm's output
/// alike.
template <class Bias>
__device__ Pack plus_bias(const Pack& scaled, const Bias& bias) {
  return Pack::of([&](int i) { return __fadd_rn(scaled[i], bias[i]); });
}

/// The part of a norm that one warp does for one row: the residual add before it, and the statistics, which it saves.
struct NormInput {
  ResidualAdd add;
  Rows x;
  Rows stats;
  bool centres;  ///< true for LayerNorm, which subtracts the mean
  float epsilon;

  __device__ RowStats measure(int64_t row) const {
    const auto width = static_cast<float>(x.cols());
    float sum = 0;
    across_warp(x, [&](Lanes at) {
      if (add.in) add(row, at);
      if (centres) sum += x.get(row, at).sum();
    });
    const float mean = centres ? warp_reduce(sum) / width : 0.0F;

    float squares = 0;
    across_warp(x, [&](Lanes at) {
      const Pack value = x.get(row, at);
      const Pack centred = at.only(Pack::of([&](int i) { return value[i] - mean; }));
      squares += (centred * centred).sum();
    });
    const float scale = 1.0F / sqrtf(warp_reduce(squares) / width + epsilon);
    if (lane() == 0) stats.set(row, {0, 2}, {{mean, scale}});
    return {mean, scale};
  }
};

/// The bound keeps the compiler from spending registers that would leave too few warps to hide the memory's latency.
__global__ void __launch_bounds__(kBlock, 4) norm(NormInput input, Rows gain, Rows bias, Rows out, float gain_offset) {
  const int64_t row = global_warp();
  if (row >= out.rows()) return;
  const RowStats stats = input.measure(row);
  across_warp(out, [&](Lanes at) {
    const Pack x = input.x.get(row, at);
    const Pack gains = gain.get(0, at);
    const Pack scaled = Pack::of([&](int i) { return stats.times_gain(x[i], gains[i] + gain_offset); });
    out.set(row, at, bias ? plus_bias(scaled, bias.get(0, at)) : scaled);
  });
}

/// A norm with its cast to FP8. A block takes kTileRows rows. Its warps first compute the rows' statistics, and then
/// normalise and cast a tile at a time, reading from the cache.
__global__ void __launch_bounds__(kBlock, 2) norm_and_cast(NormInput input, Bf16Rows x, Bf16Rows gain, Bf16Rows bias,
                                                           Bf16Rows out, Fp8Target target, float gain_offset) {
  constexpr int kWarps = kBlock / kWarp;
  const int64_t first_row = int64_t{blockIdx.x} * kTileRows;
  RowStats* band = shared_memory<RowStats>();
  for (int r = warp(); r < kTileRows; r += kWarps) {
    const RowStats stats = first_row + r < x.rows() ? input.measure(first_row + r) : RowStats{};
    if (lane() == 0) band[r] = stats;
  }
  __syncthreads();

  const float scale = target.read_scale();
  uint32_t largest = 0;
  for (int64_t across = warp(); across * kTileCols < x.cols(); across += kWarps) {
    const Square square = Square::in_tile(blockIdx.x, across, x.rows(), x.cols());
    const SquareValues in(x, square);
    const Bf16Pack gains = gain.get(0, square.lanes(0));
    const Bf16Pack biases = bias ? bias.get(0, square.lanes(0)) : Bf16Pack{};
    SquareCaster caster(target, square, scale);
#pragma unroll
    for (int r = 0; r < kPack; ++r) {
      const RowStats stats = band[square.row - first_row + r];
      const Pack scaled = Pack::of([&](int i) { return stats.times_gain(in.rows[r][i], gains[i] + gain_offset); });
      const Bf16Pack values = Bf16Pack::rounded(bias ? plus_bias(scaled, biases) : scaled);
      if (out) out.set(square.row + r, square.lanes(r), values);
      caster.add_row(r, values);
    }
    largest = MaxBits()(largest, caster.finish());
  }
  __syncthreads();  // the reduction reuses the statistics' memory
  target.raise_amax(largest);
}

}  // namespace

void run(const ops::BiasDropoutAdd& op, const Queue& queue) {
  launch(bias_dropout_add, thread_for_each_pack(op.out), queue.stream, ResidualAdd(op));
}

void run(const ops::Norm& op, const Queue& queue) {
  const NormInput input{ResidualAdd(op.add), op.x, op.stats, op.kind == ops::NormKind::layernorm, op.epsilon};
  if (!op.cast)
    return launch(norm, LaunchShape::of_warps(op.x.rows()), queue.stream, input, op.gain, op.bias, op.out,
                  op.gain_offset);
  launch(norm_and_cast, {ceil_div(op.x.rows(), kTileRows), kBlock, kTileRows * int64_t{sizeof(RowStats)}}, queue.stream,
         input, op.x, op.gain, op.bias, op.out, Fp8Target(op.cast), op.gain_offset);
}

}  // namespace lockstep::cuda
