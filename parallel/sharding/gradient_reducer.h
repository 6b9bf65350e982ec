#pragma once

#include <map>

#include "parallel/sharding/parameters.h"

namespace lockstep {

/// The data-parallel gradient reduction. It sums the replicas' gradients, so that each rank has the global batch's
/// gradient for the elements that it owns. The collectives overlap the rest of the backward pass. Every method is
/// collective over the replicas.
///
///   no ZeRO         gradient accumulation over the microbatches, then one all-reduce, a bucket at a time
///   ZeRO-1          the same, with a reduce-scatter in place of the all-reduce
///   ZeRO-2, ZeRO-3  a reduce-scatter of each unit for each microbatch; only this rank's shard accumulates
class GradientReducer {
 public:
  GradientReducer(ParameterTable& table, ReplicaGroups replicas, int64_t bucket_elements);

  /// Call `open` before the ops that add to these units' gradients, and `close` after them. `is_final` says that this
  /// step will not open them again.
  void open(const Units& units);
  void close(const Units& units, bool is_final);
  /// Reduces what is left, then all-reduces the partial gradients of replicated parameters, and waits for it all.
  void finish();

 private:
  struct PendingReduceScatter {
    Unit unit;
    Buffer whole;
    Communicator::Ticket ticket;
  };

  Communicator& replicas_of(Unit unit) const { return replicas_.of(table_.kind_of(unit)); }
  void start_bucket();
  /// Waits for the pending reduce-scatters, and adds this rank's shard of each to its gradients.
  void finish_reduce_scatters();
  /// All-reduces each parameter with `Copies::partial_gradients` over its copies: a tied embedding over the first and
  /// last stage, a replicated KV head, and over the tensor group QK norms, replicated LoRA factors and, with sequence
  /// parallelism, whatever acts on the residual.
  void all_reduce_copies();

  ParameterTable& table_;
  ReplicaGroups replicas_;
  int64_t bucket_elements_;
  std::vector<bool> is_complete_;  ///< by unit: whether it has joined a bucket in this step
  Units bucket_;
  std::map<UnitKind, Communicator::Ticket> last_tickets_;
  std::map<Unit, Buffer> open_;  ///< from ZeRO-2 on, the whole gradients of the open units
  std::vector<PendingReduceScatter> reduce_scatters_;
};

}  // namespace lockstep
