// With X = U / ‖U‖ and X no taller than wide, a step is
//
//   S = X Xᵀ,   X ← (a I + b S + c S²) X
//
// which maps each singular value σ to a σ + b σ³ + c σ⁵. For a tall X it is S = Xᵀ X and X ← X (a I + b S + c S²), so
// that S is always the smaller Gram matrix, and nothing is ever transposed in memory.
#include "optim/muon/newton_schulz.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

// The coefficients and the smallest norm of torch.optim.Muon.
constexpr float kLinear = 3.4445F;
constexpr float kCubic = -4.7750F;
constexpr float kQuintic = 2.0315F;
constexpr float kSmallestNorm = 1e-7F;

/// Computes the lower triangles of symmetric products, in strips of rows that each end at the diagonal. Four strips
/// take five eighths of the whole product's work.
void multiply_lower_triangles(Backend& backend, ops::BatchedMatmul op) {
  constexpr int64_t kMostStrips = 4;
  constexpr int64_t kThinnestStrip = 48;
  const int64_t side = op.out.cols();
  const int64_t height = round_up(ceil_div(side, std::clamp<int64_t>(side / kThinnestStrip, 1, kMostStrips)), 16);
  for (int64_t top = 0; top < side; top += height) {
    op.rows = {top, std::min(top + height, side)};
    op.cols = {0, op.rows.end};
    backend.run(op);
  }
}

}  // namespace

void NewtonSchulz::orthogonalize(Backend& backend, const Tensor& stack, int64_t count) const {
  constexpr MemoryLabel kLabel{"Newton–Schulz iteration", MemoryCategory::workspace};
  const int64_t rows = stack.rows() / count;
  const int64_t cols = stack.cols();
  const int64_t side = std::min(rows, cols);
  const bool is_tall = rows > cols;
  Buffer x = backend.allocate(kLabel, dtype, count * rows, cols);
  Buffer next = backend.allocate_like(kLabel, x);
  const Buffer lower = backend.allocate(kLabel, DType::fp32, count * side, side);
  const Buffer factor = backend.allocate(kLabel, dtype, count * side, side);  // S, and then the polynomial of S

  backend.run(ops::NormalizeRows{stack.view(0, count, rows * cols), x.view(0, count, rows * cols), kSmallestNorm});
  for (int64_t step = 1; step <= steps; ++step) {
    multiply_lower_triangles(backend, {count, x, x, lower, is_tall, !is_tall});
    backend.run(ops::Symmetrize{.lower = lower, .out = factor});
    multiply_lower_triangles(backend, {count, factor, factor, lower});
    backend.run(ops::Symmetrize{
        .lower = lower, .out = factor, .scale = kQuintic, .term = factor, .term_scale = kCubic, .diagonal = kLinear});
    backend.run(ops::BatchedMatmul{.count = count,
                                   .a = is_tall ? x : factor,
                                   .b = is_tall ? factor : x,
                                   .out = step == steps ? stack : next,
                                   .rows = {0, rows},
                                   .cols = {0, cols}});
    std::swap(x, next);
  }
}

double NewtonSchulz::flops(int64_t rows, int64_t cols) {
  const auto m = static_cast<double>(std::min(rows, cols));
  const auto n = static_cast<double>(std::max(rows, cols));
  return 2 * m * m * (n + (n + m) * 5 / 8);
}

}  // namespace lockstep
