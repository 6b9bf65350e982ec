// Singular values on the host, in fp64, largest first.
#pragma once

#include <vector>

#include "core/integer.h"

namespace lockstep {

/// Row by row.
struct HostMatrix {
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<float> values;
};

/// ‖now − before‖, the Frobenius norm.
double distance(const HostMatrix& now, const HostMatrix& before);

/// Of now − before. They are the roots of its Gram matrix's eigenvalues, so each is within about 10⁻⁷ of the largest.
std::vector<double> singular_values_of_change(const HostMatrix& now, const HostMatrix& before);

/// The ones that can be above zero, of b a − b0 a0. Neither product is formed.
std::vector<double> singular_values_of_change(const HostMatrix& b, const HostMatrix& a, const HostMatrix& b0,
                                              const HostMatrix& a0);

}  // namespace lockstep
