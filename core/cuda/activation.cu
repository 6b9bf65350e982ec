// The MLP's activations, with the cast of their results to FP8 and the gradient of the bias before them.
//
// The plain forward kernel has a thread for each pack of 8 elements. The others have a thread for each 8 × 8 square and
// a warp for each tile; see core/cuda/fp8_cast.cuh.
#include "core/cuda/fp8_cast.cuh"
#include "core/cuda/row_sums.h"

namespace lockstep::cuda {
namespace {

__global__ void activation(Rows in, Rows out, ops::ActivationKind kind) {
  with_own_pack(out, [&](int64_t row, Lanes at) {
    const Pack x = in.get(row, at);
    if (in.cols() > out.cols()) {
      const Pack up = in.get(row, at + out.cols());
      out.set(row, at, Pack::of([&](int i) { return gated(kind, x[i], up[i]); }));
    } else {
      out.set(row, at, Pack::of([&](int i) { return ungated(kind, x[i]); }));
    }
  });
}

template <bool kGated>
__global__ void activation_and_cast(Bf16Rows in, Bf16Rows out, Fp8Target target, ops::ActivationKind kind) {
  const int64_t width = in.cols() / (kGated ? 2 : 1);
  const Square square = Square::own(in.rows(), width);
  const SquareValues x(in, square);
  SquareCaster caster(target, square, target.read_scale());
#pragma unroll
  for (int r = 0; r < kPack; ++r) {
    const Bf16Pack up = kGated ? in.get(square.row + r, square.lanes(r) + width) : Bf16Pack{};
    const Bf16Pack values = Bf16Pack::rounded(
        Pack::of([&](int i) { return kGated ? gated(kind, x.rows[r][i], up[i]) : ungated(kind, x.rows[r][i]); }));
    if (out) out.set(square.row + r, square.lanes(r), values);
    caster.add_row(r, values);
  }
  target.raise_amax(caster.finish());
}

/// Writes one square of the input's gradient: to `d_in`, to the FP8 copies, and into its tile's row of partial sums for
/// the bias gradient.
template <class Matrix, bool kCasts>
class GradientSquare {
 public:
  __device__ GradientSquare(const Matrix& d_in, const Fp8Target& target, const Square& square)
      : d_in_(d_in), square_(square), caster_(target, square, kCasts ? target.read_scale() : 1.0F) {}

  __device__ __forceinline__ void add_row(int r, const Pack& gradient) {
    const auto values = d_in_.rounded(gradient);
    if (d_in_) d_in_.set(square_.row + r, square_.lanes(r), values);
    sums_ = Pack::of([&](int i) { return sums_[i] + values[i]; });
    if constexpr (kCasts) caster_.add_row(r, values);
  }

  /// Writes the partial sums and the transposed copy, and returns the bits of the square's amax. The whole warp must
  /// call it.
  __device__ __forceinline__ uint32_t finish(const Rows& partial_sums) {
    if (partial_sums) {
#pragma unroll
      for (int distance = kSquaresAcross; distance < kWarp; distance *= 2)
        sums_ = Pack::of([&](int i) { return sums_[i] + __shfl_xor_sync(kWholeWarp, sums_[i], distance); });
      if (lane() < kSquaresAcross) partial_sums.set(square_.row / kTileRows, square_.lanes(0), sums_);
    }
    return kCasts ? caster_.finish() : 0;
  }

 private:
  const Matrix& d_in_;
  Square square_;
  SquareCaster caster_;
  Pack sums_{};
};

/// Outside the matrix the inputs load as zeros, and so the gradients are zeros, which the sums can take.
template <class Matrix, bool kGated, bool kCasts>
__global__ void activation_backward(Matrix in, Matrix d_out, Matrix d_in, Rows partial_sums, Fp8Target target,
                                    ops::ActivationKind kind) {
  const int64_t width = d_out.cols();
  Square square = Square::own(in.rows(), width);
  // A square beyond the gate's columns would write its padding over the other half's codes.
  if (kGated && square.width == 0) square.col = round_up(in.cols(), ops::kFp8Multiple);
  GradientSquare<Matrix, kCasts> d_x(d_in, target, square);
  GradientSquare<Matrix, kCasts> d_up(d_in, target, square + width);
  [[maybe_unused]] constexpr int kUnrolled = kCasts ? kPack : 1;
#pragma unroll kUnrolled
  for (int r = 0; r < kPack; ++r) {
    const auto x = in.get(square.row + r, square.lanes(r));
    const auto d = d_out.get(square.row + r, square.lanes(r));
    if constexpr (kGated) {
      const auto up = in.get(square.row + r, square.lanes(r) + width);
      d_x.add_row(r, Pack::of([&](int i) { return gated_gradients(kind, x[i], up[i], d[i]).first; }));
      d_up.add_row(r, Pack::of([&](int i) { return gated_gradients(kind, x[i], up[i], d[i]).second; }));
    } else {
      d_x.add_row(r, Pack::of([&](int i) { return d[i] * ungated_slope(kind, x[i]); }));
    }
  }
  uint32_t largest = d_x.finish(partial_sums);
  if constexpr (kGated) largest = MaxBits()(largest, d_up.finish(partial_sums));
  if constexpr (kCasts) target.raise_amax(largest);
}

template <class Matrix, bool kCasts>
void launch_backward(const ops::ActivationBackward& op, const Tensor& partial_sums, cudaStream_t stream) {
  const bool has_gate = ops::is_gated(op.kind);
  launch(has_gate ? activation_backward<Matrix, true, kCasts> : activation_backward<Matrix, false, kCasts>,
         warp_for_each_tile(op.in.rows(), op.d_out.cols()), stream, op.in, op.d_out, op.d_in, partial_sums,
         Fp8Target(op.cast), op.kind);
}

int64_t tiles_down(const ops::ActivationBackward& op) { return ceil_div(op.in.rows(), kTileRows); }

}  // namespace

void run(const ops::Activation& op, const Queue& queue) {
  const bool has_gate = ops::is_gated(op.kind);
  if (!op.cast) return launch(activation, thread_for_each_pack(op.out), queue.stream, op.in, op.out, op.kind);
  launch(has_gate ? activation_and_cast<true> : activation_and_cast<false>,
         warp_for_each_tile(op.in.rows(), op.width()), queue.stream, op.in, op.out, Fp8Target(op.cast), op.kind);
}

void run(const ops::ActivationBackward& op, const Queue& queue) {
  Queue rest = queue;
  const Tensor partial_sums = op.d_bias ? take_partial_sums(rest, tiles_down(op), op.in.cols()) : Tensor();
  if (op.cast) {
    launch_backward<Bf16Rows, true>(op, partial_sums, queue.stream);
  } else if (op.in.dtype() == DType::bf16) {
    launch_backward<Bf16Rows, false>(op, partial_sums, queue.stream);
  } else {
    launch_backward<Rows, false>(op, partial_sums, queue.stream);
  }
  if (op.d_bias) run(ops::SumRows{partial_sums, op.d_bias}, rest);
}

int64_t workspace_bytes(const ops::ActivationBackward& op) {
  return op.d_bias ? partial_sum_bytes(tiles_down(op), op.in.cols()) : 0;
}

}  // namespace lockstep::cuda
