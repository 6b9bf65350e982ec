#pragma once

#include <map>

#include "parallel/parameters.h"

namespace lockstep {

/// Has a unit's working weights whole on this rank when a module needs them. With ZeRO every method is collective over
/// the replicas, and without it they do nothing.
///
/// At stages 1 and 2 the weights are whole, but after an update only each rank's own part is new: a pass starts by
/// gathering them all, beside its first layers. At stage 3 a unit exists only from its prefetch to its lease's end.
class WeightGatherer {
 public:
  /// While it lives, the table can look up the units' weights.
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

  WeightGatherer(ParameterTable& table, Communicator& replicas) : table_(table), replicas_(replicas) {}

  /// Around any use of the weights. Nothing is in flight outside.
  void begin_pass();
  void end_pass();
  /// Starts to gather units that will be leased next.
  void prefetch(const Units& units);

 private:
  struct Gather {
    Buffer trained;  ///< these two only at stage 3
    Buffer frozen;
    Communicator::Ticket ticket{};

    Buffer& part(bool is_frozen) { return is_frozen ? frozen : trained; }
  };

  ParameterTable& table_;
  Communicator& replicas_;
  std::map<Unit, Gather> gathers_;
};

}  // namespace lockstep
