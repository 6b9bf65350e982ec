#pragma once

#include "core/backend.h"

namespace lockstep {

struct NewtonSchulz {
  int64_t steps = 5;
  DType dtype = DType::bf16;  ///< of the iterates; sums are in fp32

  /// Replaces each matrix U = P Σ Qᵀ by roughly P Qᵀ: five steps bring its singular values to between about 0.7 and
  /// 1.2, but for those below a five-hundredth of ‖U‖. A matrix of zeros stays zeros.
  ///
  /// `stack` is contiguous fp32 [count × rows, cols], with the matrices one below the other.
  void orthogonalize(Backend& backend, const Tensor& stack, int64_t count) const;

  /// What a step costs for a matrix of this shape.
  static double flops(int64_t rows, int64_t cols);
};

}  // namespace lockstep
