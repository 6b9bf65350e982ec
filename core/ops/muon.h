// Muon's momentum, and the parts of its Newton–Schulz iteration that are not GEMMs. A *stack* is `count` matrices of
// one shape, one below the other. A matrix's result has the same bits in any stack.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/ops/optimizer.h"

namespace lockstep::ops {

/// For the segments that Muon updates, with g = gradients × the clip factor:
///
///   mean      = μ × mean + (1 − μ) × g
///   gradients = (1 − μ) × g + μ × mean with Nesterov's momentum, and otherwise mean
///
/// With `skip`, or a gradient norm that is not finite, it keeps `mean` and zeroes those gradients.
struct MuonMomentum {
  static constexpr std::string_view kName = "muon_momentum";
  Tensor gradients;  ///< fp32 [1, n], updated in place
  Tensor mean;       ///< fp32 [1, any], updated in place at the segments' `mean_offset`
  SegmentTable segments;
  Tensor clip;  ///< fp64 [1, 3]: ClipFactor's result
  float one_minus_momentum = 0;
  bool nesterov = true;
  bool skip = false;
  bool operator==(const MuonMomentum&) const = default;
};

/// Divides each row by max(its L2 norm, epsilon). A row is one whole matrix of a stack.
struct NormalizeRows {
  static constexpr std::string_view kName = "normalize_rows";
  Tensor in;   ///< fp32 [count, n]
  Tensor out;  ///< real [count, n], overwritten
  float epsilon = 0;

  /// A row's squares are summed in chunks, and those sums in fp64.
  static constexpr int64_t kChunkSize = 8192;
  int64_t chunks_in_a_row() const { return ceil_div(in.cols(), kChunkSize); }
  bool operator==(const NormalizeRows&) const = default;
};

/// Completes a stack of symmetric matrices from their lower triangles:
/// out = scale × lower + term_scale × term + diagonal × the identity.
struct Symmetrize {
  static constexpr std::string_view kName = "symmetrize";
  Tensor lower;  ///< fp32 [count × m, m]; the values above the diagonals are ignored
  Tensor out;    ///< real [count × m, m], overwritten
  float scale = 1;
  Tensor term;  ///< like `out`, optional: symmetric matrices. It may be `out`
  float term_scale = 0;
  float diagonal = 0;
  bool operator==(const Symmetrize&) const = default;
};

}  // namespace lockstep::ops
