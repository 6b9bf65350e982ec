#include "monitoring/monitors/device_stats.h"

namespace lockstep {

DeviceStats::DeviceStats(Backend& backend, int64_t entries)
    : backend_(backend),
      sums_(backend.zeros({"statistics", MemoryCategory::workspace}, DType::fp64, entries, ops::Summary::kFields)) {
  if (backend.is_bitwise()) exact_.emplace(backend, 3 * entries);
}

void DeviceStats::add(int64_t entry, const Tensor& values) const {
  backend_.run(ops::Summarize{values, sums_.slice_rows(entry, 1)});
  if (!exact_) return;
  int64_t place = 3 * entry;
  for (const ops::Term term : {ops::Term::value, ops::Term::magnitude, ops::Term::square})
    backend_.run(ops::AddExactly{values, (*exact_)[place++], term});
}

std::vector<Statistics> DeviceStats::own() const {
  static_assert(sizeof(Statistics) == ops::Summary::kFields * sizeof(double));
  std::vector<Statistics> entries(sums_.rows());
  if (!entries.empty()) backend_.download(sums_, entries.data());
  return entries;
}

std::vector<Statistics> DeviceStats::whole(World& world) const {
  std::vector<Statistics> entries = own();
  std::vector<double> sums;
  std::vector<double> extremes;
  for (const auto& [part] : entries) {
    const bool has_extremes = part.count > 0 && !std::isnan(part.sum_abs);
    sums.insert(sums.end(), {part.count, part.sum, part.sum_abs, part.sum_squares});
    extremes.insert(extremes.end(), {has_extremes ? -part.min : -INFINITY, has_extremes ? part.max : -INFINITY});
  }
  world.sum(sums);
  world.max(extremes);
  const std::vector<double> exact = exact_ ? exact_->totals(world) : std::vector<double>();
  for (size_t i = 0; i < exact.size(); ++i) {
    if (std::isfinite(exact[i])) sums[i / 3 * 4 + 1 + i % 3] = exact[i];
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    entries[i].sums = {sums[4 * i],     -extremes[2 * i], extremes[2 * i + 1],
                       sums[4 * i + 1], sums[4 * i + 2],  sums[4 * i + 3]};
  }
  return entries;
}

}  // namespace lockstep
