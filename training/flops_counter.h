#pragma once

#include <optional>

#include "monitoring/metrics.h"
#include "training/batch_totals.h"

namespace lockstep {

/// The FLOPs of a config's training steps, for the whole model and the whole global batch. A teacher's forward pass
/// counts under every convention, and the output head's second one under DPO or a custom loss only as `hardware`.
class FlopsCounter {
 public:
  /// The config must be resolved, and must outlive the counter.
  explicit FlopsCounter(const Config& config);

  BatchTotals full_batch() const { return full_batch_totals(config_, model_); }
  double flops(const BatchTotals& batch, FlopsConvention convention) const;
  /// The tokens, samples and FLOPs of a step that took `seconds`, from which tokens/s, TFLOP/s and MFU follow.
  Throughput throughput(const BatchTotals& batch, double seconds) const;

 private:
  const Config& config_;
  Inventory model_;
  std::optional<Inventory> teacher_;
  int64_t recomputed_layers_ = 0;
};

}  // namespace lockstep
