// The parts of Muon's Newton–Schulz iteration that are not GEMMs.
#include <cmath>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/newton_schulz.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

void normalize_rows(const ops::NormalizeRows& op, const Tensor& workspace) {
  constexpr int64_t kChunkSize = ops::NormalizeRows::kChunkSize;
  const int64_t chunks = op.chunks_in_a_row();
  const auto for_each_chunk = [&](const auto& body) HWY_ATTR {
    parallel_for(op.in.rows() * chunks, std::min(kChunkSize, op.in.cols()), [&](Range part) HWY_ATTR {
      for (int64_t i = part.begin; i < part.end; ++i) {
        const int64_t first = i % chunks * kChunkSize;
        body(i / chunks, Range{first, std::min(first + kChunkSize, op.in.cols())}, workspace.data<double>()[i]);
      }
    });
  };
  for_each_chunk([&](int64_t row, Range cols, double& squares) HWY_ATTR {
    const Row in(op.in, row);
    squares = long_sum(cols.size(), [&](Lanes at) HWY_ATTR { return in[at + cols.begin] * in[at + cols.begin]; });
  });
  for (int64_t row = 0; row < op.in.rows(); ++row) {
    double* own = workspace.data<double>() + row * chunks;
    std::fill_n(own, chunks, 1 / std::max<double>(std::sqrt(std::accumulate(own, own + chunks, 0.0)), op.epsilon));
  }
  for_each_chunk([&](int64_t row, Range cols, double factor) HWY_ATTR {
    const Row in(op.in, row);
    const Row out(op.out, row);
    for_each_vector(cols.size(), [&](Lanes at) HWY_ATTR {
      out.set(at + cols.begin, in[at + cols.begin] * static_cast<float>(factor));
    });
  });
}

/// Writes one square of a matrix's lower triangle, and its mirror image. The matrix starts at row `top` of the stack.
LOCKSTEP_ELEMENT void mirror_square(const ops::Symmetrize& op, int64_t top, Lanes rows, Lanes cols) {
  Real square[kLanes];
  for (int64_t i = 0; i < rows.count; ++i) {
    const int64_t row = top + rows.first + i;
    square[i] = Row(op.lower, row)[cols] * op.scale;
    if (op.term) square[i] = mul_add(Row(op.term, row)[cols], op.term_scale, square[i]);
  }
  Real mirrored[kLanes];
  std::copy_n(square, kLanes, mirrored);
  transpose(mirrored);
  if (rows.first != cols.first) {
    for (int64_t i = 0; i < rows.count; ++i) Row(op.out, top + rows.first + i).set(cols, square[i]);
    for (int64_t i = 0; i < cols.count; ++i) Row(op.out, top + cols.first + i).set(rows, mirrored[i]);
    return;
  }
  for (int64_t i = 0; i < rows.count; ++i) {
    const Real past_the_diagonal = counting_from(-static_cast<float>(i));
    const Real upper = if_less(0.0F, past_the_diagonal, mirrored[i], square[i] + op.diagonal);
    Row(op.out, top + rows.first + i).set(cols, if_less(past_the_diagonal, 0.0F, square[i], upper));
  }
}

void symmetrize(const ops::Symmetrize& op, const Tensor& /*workspace*/) {
  const int64_t side = op.out.cols();
  const int64_t bands = ceil_div(side, kLanes);
  const auto lanes_of = [&](int64_t band) { return Lanes{band * kLanes, std::min(kLanes, side - band * kLanes)}; };
  parallel_for(op.out.rows() / side * bands, kLanes * side, [&](Range part) HWY_ATTR {
    for (int64_t i = part.begin; i < part.end; ++i) {
      // Short and long bands of rows take turns, so that the threads' parts are equal.
      const int64_t turn = i % bands;
      const int64_t band = turn % 2 == 0 ? turn / 2 : bands - 1 - turn / 2;
      for (int64_t across = 0; across <= band; ++across)
        mirror_square(op, i / bands * side, lanes_of(band), lanes_of(across));
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::NormalizeRows, normalize_rows)
LOCKSTEP_DISPATCH(ops::Symmetrize, symmetrize)

int64_t workspace_bytes(const ops::NormalizeRows& op) {
  return op.in.rows() * op.chunks_in_a_row() * int64_t{sizeof(double)};
}

}  // namespace lockstep::cpu
#endif
