#pragma once

#include <limits>
#include <map>

#include "parallel/sharding/parameters.h"

namespace lockstep {

/// ZeRO's all-gather of the weights: it makes a unit's working weights whole on this rank when a module needs them.
/// With ZeRO every method is collective over the replicas, and without it they do nothing.
///
/// At ZeRO-1 and ZeRO-2 every rank stores the whole working weights, but an update refreshes only its own shard, so the
/// next pass all-gathers them in place, unit by unit. At ZeRO-3 a unit is all-gathered for each use, and is whole only
/// from its prefetch to the end of its lease.
class WeightGatherer {
 public:
  /// Waits for the units' all-gathers. While it lives, the table can look up their weights.
  class Lease {
   public:
    Lease(WeightGatherer& gatherer, Units units);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

   private:
    WeightGatherer& gatherer_;
    Units units_;
  };

  /// When the all-gathers of ZeRO-1 and ZeRO-2 start.
  enum class Pace : std::uint8_t {
    /// Each starts one unit before its use. NCCL launches kernels in the order issued, so another group's collective
    /// would wait for every all-gather started before it.
    one_unit_ahead,
    /// All start in `begin_pass`: for a later pipeline stage, which is idle until its first input comes.
    all_at_once,
  };

  WeightGatherer(ParameterTable& table, ReplicaGroups replicas, Pace pace = Pace::one_unit_ahead)
      : table_(table), replicas_(replicas), pace_(pace) {}

  /// Call `begin_pass` before any use of the weights, and `end_pass` after it. Outside the two, no all-gather is in
  /// flight.
  void begin_pass();
  void end_pass();
  /// Starts the all-gathers of the units that will be leased next.
  void prefetch(const Units& units);

 private:
  struct Gather {
    Buffer trained;  ///< the two buffers exist only at ZeRO-3
    Buffer frozen;
    Communicator::Ticket ticket{};

    Buffer& part(ParameterGroup group) { return group == ParameterGroup::frozen ? frozen : trained; }
  };

  Communicator& replicas_of(Unit unit) const { return replicas_.of(table_.kind_of(unit)); }
  /// ZeRO-1 and ZeRO-2: starts the in-place all-gathers of the stale units before `end`.
  void refresh_up_to(Unit end);
  /// ZeRO-3: starts the all-gather of a unit into temporary buffers, unless it has been started already.
  void gather_shards(Unit unit);

  ParameterTable& table_;
  ReplicaGroups replicas_;
  Pace pace_;
  Unit first_stale_ = std::numeric_limits<Unit>::max();
  std::map<Unit, Gather> gathers_;
};

}  // namespace lockstep
