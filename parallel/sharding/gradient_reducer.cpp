#include "parallel/sharding/gradient_reducer.h"

#include <algorithm>

namespace lockstep {

GradientReducer::GradientReducer(ParameterTable& table, ReplicaGroups replicas, int64_t bucket_elements)
    : table_(table), replicas_(replicas), bucket_elements_(bucket_elements), is_complete_(table.units()) {}

void GradientReducer::open(const Units& units) {
  if (table_.zero_stage() < 2) return;
  // ZeRO-2 and ZeRO-3 keep only a shard of the gradients, so the backward pass gets a temporary buffer for the whole
  // unit.
  for (const Unit unit : units) {
    if (table_.range_of(unit).size() == 0 || !table_.is_sharded(unit, 2)) continue;
    open_[unit] = table_.backend().zeros({"unscattered gradients", MemoryCategory::communication},
                                         table_.gradient_sums().held().dtype(), replicas_of(unit).size(),
                                         table_.owned()[unit].size());
    table_.lend_gradients(unit, open_[unit]);
  }
}

void GradientReducer::close(const Units& units, bool is_final) {
  if (table_.zero_stage() >= 2) {
    // ZeRO-2 and ZeRO-3: a reduce-scatter for every microbatch.
    finish_reduce_scatters();  // the previous reduce-scatters have overlapped these units' backward pass
    for (const Unit unit : units) {
      if (!open_.contains(unit)) continue;
      table_.lend_gradients(unit, {});
      Buffer whole = std::move(open_.extract(unit).mapped());
      const Communicator::Ticket ticket = replicas_of(unit).start_reduce_scatter(whole);
      reduce_scatters_.push_back({unit, std::move(whole), ticket});
    }
  } else if (is_final) {
    // No ZeRO, or ZeRO-1: gradient accumulation is over for these units, so they join the bucket.
    for (const Unit unit : units) {
      is_complete_[unit] = true;
      bucket_.push_back(unit);
    }
    int64_t elements = 0;
    for (const Unit unit : bucket_) elements += table_.range_of(unit).size();
    if (elements >= bucket_elements_) start_bucket();
  }
  for (const Unit unit : units) replicas_of(unit).progress_in_background();
}

void GradientReducer::finish() {
  finish_reduce_scatters();
  for (Unit unit = 0; unit < table_.units() && table_.zero_stage() < 2; ++unit) {
    if (!is_complete_[unit]) bucket_.push_back(unit);
    is_complete_[unit] = false;
  }
  start_bucket();
  for (const auto& [kind, ticket] : std::exchange(last_tickets_, {})) replicas_.of(kind).wait(ticket);

  // The optimizer zeroes only the gradients that this rank owns. At ZeRO-1 that leaves the rest of each unit.
  // Fixed-point sums are all cleared before each step instead.
  for (Unit unit = 0; unit < table_.units() && table_.zero_stage() == 1 && !table_.backend().is_bitwise(); ++unit) {
    const auto [whole, own] = std::pair(table_.range_of(unit), table_.owned()[unit]);
    for (const Range rest : {Range{whole.begin, own.begin}, Range{own.end, whole.end}}) {
      if (rest.size() > 0) table_.backend().run(ops::Zero{table_.gradient_sums().at(rest)});
    }
  }
  all_reduce_copies();
}

void GradientReducer::start_bucket() {
  std::erase_if(bucket_, [&](Unit unit) { return table_.range_of(unit).size() == 0; });
  std::ranges::sort(bucket_);
  for (size_t i = 0; i < bucket_.size(); ++i) {
    Range flat = table_.range_of(bucket_[i]);
    const UnitKind kind = table_.kind_of(bucket_[i]);
    if (table_.zero_stage() == 1) {
      // ZeRO-1: one reduce-scatter for each unit, since each is sharded by itself.
      last_tickets_[kind] = replicas_.of(kind).start_reduce_scatter(table_.gradient_sums().at(flat));
      continue;
    }
    // No ZeRO: the data-parallel all-reduce, one for each run of adjacent units.
    while (i + 1 < bucket_.size() && bucket_[i + 1] == bucket_[i] + 1 && table_.kind_of(bucket_[i + 1]) == kind)
      flat.end = table_.range_of(bucket_[++i]).end;
    last_tickets_[kind] = replicas_.of(kind).start_all_reduce(table_.gradient_sums().at(flat));
  }
  bucket_.clear();
}

void GradientReducer::finish_reduce_scatters() {
  for (const auto& [unit, whole, ticket] : reduce_scatters_) {
    replicas_of(unit).wait(ticket);
    const Tensor own = table_.gradient_sums().at(table_.owned()[unit]);
    const Tensor reduced = whole.slice_rows(replicas_of(unit).rank(), 1);
    // own += this rank's reduced shard. Without a bias or dropout, the second op is a plain add.
    table_.backend().run(own.dtype() == DType::int64 ? Op(ops::AddIntegers{reduced, own})
                                                     : ops::BiasDropoutAdd{.in = reduced, .residual = own, .out = own});
  }
  reduce_scatters_.clear();
}

/// The copies of a parameter lie alike in their units, so under ZeRO their holders own the same elements of it.
void GradientReducer::all_reduce_copies() {
  std::vector<std::pair<Communicator*, Communicator::Ticket>> pending;
  for (const auto& [spec, slot] : table_.parameters()) {
    const Range own = slot.flat().overlap(table_.owned()[table_.zero_stage() == 0 ? 0 : slot.unit]);
    if (!spec.copies.partial_gradients || own.size() == 0) continue;
    pending.emplace_back(spec.copies.group, spec.copies.group->start_all_reduce(table_.gradient_sums().at(own)));
  }
  for (const auto& [group, ticket] : pending) group->wait(ticket);
}

}  // namespace lockstep
