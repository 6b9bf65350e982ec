#pragma once

#include <vector>

#include "parallel/world.h"

namespace lockstep {

/// The value of an ops::LongSum whose fields have been added up as doubles, rounded; NaN if a term was not finite.
double value_of_long_sum(std::span<const double> fields);

/// A table of sums without rounding (ops::LongSum), which accumulate on the device. However the terms are divided among
/// ops and ranks, the totals have the same bits.
class ExactSums {
 public:
  ExactSums(Backend& backend, int64_t entries);

  void clear() const { backend_.run(ops::Zero{sums_}); }
  /// An entry, as the `sum` of an ops::AddExactly.
  Tensor operator[](int64_t entry) const { return sums_.slice_rows(entry, 1); }

  /// Each entry's sum over all ranks, rounded to a double; NaN if a term was not finite. Collective over `world`, and
  /// waits for the device.
  std::vector<double> totals(World& world) const;

 private:
  Backend& backend_;
  Buffer sums_;
};

}  // namespace lockstep
