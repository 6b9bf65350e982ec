#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "core/cuda/runtime.h"
#include "core/gpu/gpu.h"

namespace lockstep::cuda {

struct Launch {
  Op op;
  Tensor workspace;

  bool operator==(const Launch&) const = default;
};

/// Holds ops back until something else needs the stream, and launches an op sequence that keeps recurring as one CUDA
/// graph.
///
/// A sequence recurs if its ops are equal, addresses and scalars included, so a replay is exactly what launching them
/// would be. The memory pool repeats its addresses, so most of a step recurs. Dropout and the update, whose scalars
/// change, never do.
class CudaGraphCache {
 public:
  using Issue = std::function<void(const Launch&)>;

  /// `issue` launches one op on `stream`. Until `use_graphs`, nothing is held back.
  CudaGraphCache(cudaStream_t stream, Issue issue) : stream_(stream), issue_(std::move(issue)) {}

  /// See GpuBackend::use_graphs.
  void use_graphs(GpuWarning if_capture_fails);
  /// Flushes, and destroys every graph.
  void forget();
  int64_t replays() const { return replays_; }

  void add(const Launch& launch);
  /// Puts everything that was added on the stream.
  void flush();

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
  struct OpSequence {
    std::vector<Launch> launches;
    int sightings = 0;
    Executable graph;
  };

  /// Finds the sequence in the cache, or adds it in place of the least recently used one.
  OpSequence& recall(const std::vector<Launch>& launches);
  /// Captures the ops as a graph, without running them. Null if that fails.
  Executable capture(const std::vector<Launch>& launches);

  cudaStream_t stream_;
  Issue issue_;
  GpuWarning if_graphs_fail_;
  int64_t replays_ = 0;
  std::vector<Launch> held_;
  std::list<OpSequence> known_;  ///< most recently used first
};

}  // namespace lockstep::cuda
