#include "parallel/sharding/weight_gatherer.h"

namespace lockstep {

WeightGatherer::Lease::Lease(WeightGatherer& gatherer, Units units) : gatherer_(gatherer), units_(std::move(units)) {
  gatherer_.prefetch(units_);
  for (const Unit unit : units_) {
    const auto gather = gatherer_.gathers_.find(unit);
    if (gather == gatherer_.gathers_.end()) continue;
    gatherer_.replicas_of(unit).wait(gather->second.ticket);
    for (const ParameterGroup group : {ParameterGroup::trained, ParameterGroup::frozen})
      gatherer_.table_.lend_weights(unit, group, gather->second.part(group));
  }
}

WeightGatherer::Lease::~Lease() {
  for (const Unit unit : units_) {
    for (const ParameterGroup group : {ParameterGroup::trained, ParameterGroup::frozen})
      gatherer_.table_.lend_weights(unit, group, {});
    gatherer_.gathers_.erase(unit);
  }
}

void WeightGatherer::begin_pass() {
  if (!table_.take_change() || table_.zero_stage() == 0 || table_.zero_stage() == 3) return;
  first_stale_ = 0;
  if (pace_ == Pace::all_at_once) refresh_up_to(table_.units());
}

void WeightGatherer::end_pass() {
  refresh_up_to(table_.units());  // a replica that had nothing to evaluate must still join the all-gathers
  for (const auto& [unit, gather] : gathers_) replicas_of(unit).wait(gather.ticket);
  gathers_.clear();
}

void WeightGatherer::prefetch(const Units& units) {
  for (const Unit unit : units) table_.zero_stage() == 3 ? gather_shards(unit) : refresh_up_to(unit + 1);
}

void WeightGatherer::refresh_up_to(Unit end) {
  for (; first_stale_ < end; ++first_stale_) {
    const Range flat = table_.range_of(first_stale_);
    if (flat.size() == 0) continue;
    gathers_[first_stale_].ticket = replicas_of(first_stale_).start_all_gather(table_.working_weights().at(flat));
    replicas_of(first_stale_).progress_in_background();
  }
}

void WeightGatherer::gather_shards(Unit unit) {
  if (gathers_.contains(unit) || !table_.is_sharded(unit, 3)) return;
  Backend& backend = table_.backend();
  for (const ParameterGroup group : {ParameterGroup::frozen, ParameterGroup::trained}) {
    const Tensor own = table_.working_shard(unit, group);
    if (own.size() == 0) continue;
    Gather& gather = gathers_[unit];
    const Tensor whole = gather.part(group) = backend.allocate({"gathered weights", MemoryCategory::gathered},
                                                               own.dtype(), replicas_of(unit).size(), own.size());
    backend.run(ops::Convert{own, whole.slice_rows(replicas_of(unit).rank(), 1)});
    gather.ticket = replicas_of(unit).start_all_gather(whole);
  }
  replicas_of(unit).progress_in_background();
}

}  // namespace lockstep
