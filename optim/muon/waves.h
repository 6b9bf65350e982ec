// Which rank orthogonalises which matrix, and when.
#pragma once

#include <vector>

#include "parallel/sharding/parameters.h"

namespace lockstep {

/// One matrix that Muon orthogonalises: a parameter, or one expert's part of a parameter.
struct MuonMatrix {
  const Parameter* parameter;
  Extent rows;  ///< how the tensor ranks split the matrix. They split the rows or the columns, never both
  Extent cols;
  Range flat;  ///< this tensor rank's shard, in the flat buffers
  // The owner, which orthogonalises it:
  int replica = 0;
  int tensor_rank = 0;
};

/// Matrices that travel together. Those that have the same owner have the same shape, and are iterated as one batch.
using Wave = std::vector<MuonMatrix>;

/// A parameter's matrices on this rank, still without owners.
std::vector<MuonMatrix> matrices_of(const Parameter& parameter);

/// Gives each matrix an owner among `replicas` × `tensor_ranks`, so that all owners have about the same work, and sorts
/// the matrices into waves. The result follows from the matrices' order and whole shapes alone, so every one of those
/// ranks finds the same.
std::vector<Wave> deal_into_waves(std::vector<MuonMatrix> matrices, int replicas, int tensor_ranks);

}  // namespace lockstep
