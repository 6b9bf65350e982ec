#pragma once

#include <memory>

#include "core/cuda/kernels.h"

namespace lockstep::cuda {

/// GEMMs through cuBLASLt, with one cached plan for each shape. A plan comes from the library's heuristic, never from
/// timing, so that runs are reproducible.
class MatmulEngine {
 public:
  static std::string library_version();

  /// `algorithm` is an index into the heuristic's ranking. If the ranking is shorter, its last entry is taken.
  explicit MatmulEngine(int algorithm);
  ~MatmulEngine();

  void run(const ops::Matmul& op, const Queue& queue);
  void run(const ops::BatchedMatmul& op, const Queue& queue);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::cuda
