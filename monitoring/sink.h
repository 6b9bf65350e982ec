#pragma once

#include <span>

#include "monitoring/metrics.h"

namespace lockstep {

/// Somewhere that a run's metrics go. It is called on the training thread, which waits for it.
///
/// Any method may throw. The job then warns, once for each sink, and trains on; the sink still gets the later calls.
class MetricSink {
 public:
  virtual ~MetricSink() = default;

  /// Comes first: this job goes on after `step`, which is 0 in a new run. What an earlier job wrote for later steps
  /// is lost work, and those steps will come again.
  virtual void begin(int64_t /*step*/) {}
  /// One step's metrics, without `step` among them; there may be thousands. Steps ascend. The first may be `begin`'s
  /// own, with the results of an evaluation that the earlier job was stopped in.
  virtual void write(int64_t step, std::span<const Metric> metrics) = 0;
  /// A checkpoint is about to be saved, so what has been written will not come again: make it last.
  virtual void sync() {}
};

}  // namespace lockstep
