// Singular values of a change in weights, computed on the host in fp64 and returned largest first.
#pragma once

#include <vector>

#include "core/integer.h"

namespace lockstep {

/// A row-major fp32 matrix in host memory, [rows, cols].
struct HostMatrix {
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<float> values;

  /// A copy of one of the `count` matrices that this one stacks.
  HostMatrix part(int64_t index, int64_t count) const {
    const int64_t size = rows / count * cols;
    return {rows / count, cols, {values.begin() + index * size, values.begin() + (index + 1) * size}};
  }
};

/// ‖now − before‖, the Frobenius norm.
double distance(const HostMatrix& now, const HostMatrix& before);

/// The singular values of now − before. They are the square roots of its Gram matrix's eigenvalues, so each has an
/// error of about 10⁻⁷ times the largest.
std::vector<double> singular_values_of_change(const HostMatrix& now, const HostMatrix& before);

/// The singular values of LoRA's change b a − b0 a0, where b and b0 are [out, rank], and a and a0 are [rank, in]. Only
/// the values that can be nonzero are returned, at most 2 × rank. Neither [out, in] matrix is formed.
std::vector<double> singular_values_of_change(const HostMatrix& b, const HostMatrix& a, const HostMatrix& b0,
                                              const HostMatrix& a0);

}  // namespace lockstep
