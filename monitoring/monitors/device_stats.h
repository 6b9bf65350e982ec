// Statistics of tensors, computed on the device, for the monitors.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "parallel/exact_sums.h"

namespace lockstep {

/// The statistics that are derived from an ops::Summary. All are NaN if any value was NaN.
struct Statistics {
  ops::Summary sums;

  bool is_finite() const { return std::isfinite(sums.sum_abs); }
  double min() const { return std::isnan(sums.sum_abs) ? NAN : sums.min; }
  double max() const { return std::isnan(sums.sum_abs) ? NAN : sums.max; }
  double max_abs() const { return std::fmax(-min(), max()); }
  double mean() const { return sums.sum / sums.count; }
  double mean_abs() const { return sums.sum_abs / sums.count; }
  double norm() const { return std::sqrt(sums.sum_squares); }
  /// The sample standard deviation, which divides by n − 1.
  double deviation() const { return std::sqrt(std::abs(sums.sum_squares - sums.sum * mean()) / (sums.count - 1)); }
};

/// A table of statistics, fp64 [entries, ops::Summary::kFields], that accumulates on the device and reaches the host in
/// one copy.
class DeviceStats {
 public:
  DeviceStats(Backend& backend, int64_t entries);

  /// Accumulates `values` into an entry's statistics.
  void add(int64_t entry, const Tensor& values) const;

  /// Each entry's statistics over the values that this rank has added. Waits for the device.
  std::vector<Statistics> own() const;
  /// Each entry's statistics over all ranks' values. Collective over all ranks: two all-reduces, a sum and a max. On a
  /// bitwise back end no layout changes their bits.
  std::vector<Statistics> whole(World& world) const;

 private:
  Backend& backend_;
  Buffer sums_;
  std::optional<ExactSums> exact_;  ///< on a bitwise back end: each entry's three sums
};

}  // namespace lockstep
