#include "parallel/weight_gatherer.h"

namespace lockstep {

WeightGatherer::Lease::Lease(WeightGatherer& gatherer, Units units) : gatherer_(gatherer), units_(std::move(units)) {
  gatherer_.prefetch(units_);
  for (const Unit unit : units_) {
    const auto gather = gatherer_.gathers_.find(unit);
    if (gather == gatherer_.gathers_.end()) continue;
    gatherer_.replicas_.wait(gather->second.ticket);
    for (const bool frozen : {false, true}) gatherer_.table_.lend_weights(unit, frozen, gather->second.part(frozen));
  }
}

WeightGatherer::Lease::~Lease() {
  for (const Unit unit : units_) {
    for (const bool frozen : {false, true}) gatherer_.table_.lend_weights(unit, frozen, {});
    gatherer_.gathers_.erase(unit);
  }
}

void WeightGatherer::begin_pass() {
  if (!table_.take_change() || table_.zero_stage() == 0 || table_.zero_stage() == 3) return;
  for (Unit unit = 0; unit < table_.units(); ++unit) {
    if (table_.range_of(unit).size() == 0) continue;
    gathers_[unit].ticket = replicas_.start_all_gather(table_.working_weights().at(table_.range_of(unit)));
  }
  replicas_.let_run();
}

void WeightGatherer::end_pass() {
  for (const auto& [unit, gather] : gathers_) replicas_.wait(gather.ticket);
  gathers_.clear();
}

void WeightGatherer::prefetch(const Units& units) {
  if (table_.zero_stage() < 3) return;
  Backend& backend = table_.backend();
  for (const Unit unit : units) {
    if (gathers_.contains(unit)) continue;
    for (const bool frozen : {true, false}) {
      const Tensor own = table_.working_shard(unit, frozen);
      if (own.size() == 0) continue;
      Gather& gather = gathers_[unit];
      const Tensor whole = gather.part(frozen) =
          backend.allocate({"gathered weights", MemoryCategory::gathered}, own.dtype(), replicas_.size(), own.size());
      backend.run(ops::Convert{own, whole.slice_rows(replicas_.rank(), 1)});
      gather.ticket = replicas_.start_all_gather(whole);
    }
  }
  replicas_.let_run();
}

}  // namespace lockstep
