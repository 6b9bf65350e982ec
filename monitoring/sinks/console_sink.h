#pragma once

#include "monitoring/log.h"
#include "monitoring/metrics.h"
#include "monitoring/progress.h"

namespace lockstep {

/// Logs a one-line summary of each logged training step, and each validation loss. It ignores all other metrics.
class ConsoleSink : public MetricSink {
 public:
  /// `skipped_steps` are those of `training.skip_iters`. They compute nothing, so they get no summary.
  ConsoleSink(Log& log, const Progress& progress, std::vector<Range> skipped_steps)
      : log_(log), progress_(progress), skipped_steps_(std::move(skipped_steps)) {}

  /// Counts a step's loss towards the mean that the next line shows. That mean is only in the log, because it depends
  /// on where jobs began.
  void add_loss(double loss) {
    loss_sum_ += loss;
    ++losses_;
  }
  void write(int64_t step, std::span<const Metric> metrics) override;

 private:
  Log& log_;
  Progress progress_;
  std::vector<Range> skipped_steps_;
  double loss_sum_ = 0;
  int64_t losses_ = 0;
};

}  // namespace lockstep
