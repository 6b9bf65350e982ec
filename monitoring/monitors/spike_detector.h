#pragma once

#include <algorithm>
#include <cmath>

namespace lockstep {

/// A quantity's running mean and variance over about its last 50 values. Checkpoints store the members.
struct SpikeDetector {
  double count = 0;
  double mean = 0;
  double variance = 0;
  double spikes = 0;  ///< in a row

  /// A spike is `factor` times the mean, and also far outside the usual scatter, which small batches make wide. There
  /// is none with a factor of 0, or among the first values.
  double threshold(double factor) const {
    return factor > 0 && count >= 10 && mean > 0 ? std::max(factor * mean, mean + 5 * std::sqrt(variance)) : INFINITY;
  }

  /// A spike counts as no more than the threshold, so that it does not hide the next. Three in a row are a new level,
  /// which is learnt afresh.
  void add(double value, double factor) {
    spikes = value > threshold(factor) ? spikes + 1 : 0;
    if (spikes == 3) *this = {};
    value = std::min(value, threshold(factor));
    const double weight = 1 / std::min(++count, 50.0);
    const double change = value - mean;
    mean += weight * change;
    variance = (1 - weight) * (variance + weight * change * change);
  }
};

}  // namespace lockstep
