#pragma once

#include "core/function_ref.h"
#include "optim/muon/waves.h"

namespace lockstep {

/// Brings the shards of each matrix to the one rank that owns it, and the owner's result back to every rank that
/// updates a part of that matrix. The values are in the table's gradient buffer, and the results replace them.
///
/// A wave takes five steps:
///
/// 1. with ZeRO, an all-to-all among the replicas, which gives the owner's replica its tensor ranks' whole shards;
/// 2. an all-to-all among those tensor ranks, which gives the owner the whole matrix;
/// 3. the owner's computation;
/// 4. step 2 in reverse;
/// 5. step 1 in reverse. Without ZeRO it is an all-reduce, to which the other replicas add zeros.
///
/// The waves form a pipeline: while one is computed, the next ones arrive and the last ones leave.
class MatrixExchange {
 public:
  /// Replaces `count` whole matrices of one shape: contiguous fp32 [count × rows, cols].
  using Transform = FunctionRef<void(const Tensor& stack, int64_t count)>;

  /// `tensor` is null for matrices that no ranks split, such as the experts'. All arguments must outlive the exchange.
  MatrixExchange(const ParameterTable& table, std::vector<MuonMatrix> matrices, Communicator& replicas,
                 Communicator* tensor);

  /// Collective over both groups.
  void run(Transform transform) const;

 private:
  enum class Way : std::uint8_t { to_the_owner, back };

  /// A wave on its way.
  struct Flight {
    const Wave* wave;
    /// For each matrix that this replica owns: this tensor rank's shard, or on the owner all shards one after another.
    std::vector<Buffer> staged;
    Communicator* group = nullptr;  ///< whose operation is in flight
    Communicator::Ticket ticket{};

    void start_exchange(Communicator& members, std::span<const Transfer> transfers);
    void wait();
  };

  bool owns(const MuonMatrix& matrix) const;
  Flight stage(const Wave& wave) const;
  /// Where tensor rank `rank`'s shard of a matrix lies in `staged`.
  Tensor shard_in(const Tensor& staged, const MuonMatrix& matrix, int rank) const;
  void exchange_among_replicas(Flight& flight, Way way) const;
  void all_reduce_results(Flight& flight) const;
  void exchange_among_tensor_ranks(Flight& flight, Way way) const;
  void compute(const Flight& flight, Transform transform) const;

  const ParameterTable& table_;
  Communicator& replicas_;
  Communicator* tensor_;
  Axis tensor_place_;
  std::vector<Wave> waves_;
};

}  // namespace lockstep
