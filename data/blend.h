#pragma once

#include <cstddef>
#include <vector>

#include "core/integer.h"

namespace lockstep {

/// Which of several sources gives each sample. Source i's sample j is due at the time (j + ½) / weight, and samples
/// come in the order of their times. So every stretch is as near to the weights as it can be, and no index is needed.
///
/// The order of users' data depends on this rule. Changing it changes their runs.
class Blend {
 public:
  /// None is negative, and one at least is positive.
  explicit Blend(std::vector<double> weights);

  /// How many of the first so many samples each source gives.
  std::vector<int64_t> counts(int64_t samples) const;
  /// The source of the sample that comes after those `counts`.
  size_t next(const std::vector<int64_t>& counts) const;

 private:
  double time_of(size_t source, int64_t sample) const { return (static_cast<double>(sample) + 0.5) / shares_[source]; }

  std::vector<double> shares_;
};

}  // namespace lockstep
