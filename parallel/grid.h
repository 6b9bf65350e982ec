#pragma once

#include <vector>

#include "core/integer.h"

namespace lockstep {

/// One axis of the grid, and a rank's place on it.
struct Axis {
  int rank = 0;
  int size = 1;

  bool is_first() const { return rank == 0; }
  bool is_last() const { return rank == size - 1; }
  /// This rank's part of [0, total).
  Range share_of(int64_t total) const { return even_part(total, size, rank); }
};

/// The world's ranks as a tensor × context × data × pipeline grid, seen from one of them. As in Megatron-LM, tensor
/// ranks are neighbours, because they communicate the most, and pipeline stages lie farthest apart, because they
/// communicate the least.
///
/// The experts have a second grid over each stage's ranks: expert × expert replicas, with expert ranks as neighbours.
class Grid {
 public:
  /// tensor × pipeline × context must divide the world size; the quotient is the data-parallel size.
  Grid(Axis world, int tensor, int pipeline, int context = 1, int expert = 1);

  Axis tensor() const { return tensor_; }
  Axis context() const { return {replicas_.rank % context_, context_}; }
  Axis data() const { return {replicas_.rank / context_, replicas_.size / context_}; }
  /// Context × data: the ranks with the same weights, over which gradients are all-reduced and ZeRO shards.
  Axis replicas() const { return replicas_; }
  Axis pipeline() const { return pipeline_; }
  /// The ranks that divide each layer's experts among them.
  Axis expert() const { return {in_stage().rank % expert_, expert_}; }
  /// The ranks of a stage that hold the same experts.
  Axis expert_replicas() const { return {in_stage().rank / expert_, in_stage().size / expert_}; }
  int ranks() const { return tensor_.size * replicas_.size * pipeline_.size; }

  /// The world ranks, ascending, whose coordinates lie in the given ranges.
  std::vector<int> ranks_in(Range tensor, Range replicas, Range pipeline) const;
  /// The same in the experts' grid, within this rank's stage.
  std::vector<int> expert_ranks_in(Range expert, Range replicas) const;

 private:
  Axis in_stage() const { return {replicas_.rank * tensor_.size + tensor_.rank, replicas_.size * tensor_.size}; }

  Axis tensor_;
  Axis replicas_;
  Axis pipeline_;
  int context_;
  int expert_;
};

}  // namespace lockstep
