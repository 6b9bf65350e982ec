#pragma once

#include "monitoring/monitors/catalogue.h"
#include "monitoring/monitors/spike_detector.h"
#include "training/data/run_data.h"
#include "training/trainer.h"

namespace lockstep {

/// Detects spikes of the loss or the gradient norm, and values that are not finite. Only then does it look for the
/// tensor where they began. It also tells when the routing of experts collapses.
class Alerts {
 public:
  /// Everything passed must outlive it. `saved` is a checkpoint's state, or empty.
  Alerts(RankContext& rank, Trainer& trainer, const Catalogue& catalogue, const RunData& data, const NamedState& saved);

  /// Collective over the world. Call it after every update, with this rank's microbatches. Returns the alert's text, if
  /// there is one, which is the same on every rank. It has line feeds where the log should break it.
  std::optional<std::string> check(int64_t step, const StepResult& result, std::span<const Batch> batches);
  NamedState state() const;

 private:
  /// Collective over the world. Each tensor's gradient norm, indexed as in the catalogue, in the p-norm that clipping
  /// uses.
  std::vector<double> gradient_norms(double loss_scale) const;
  /// Only at the start of a collapse, which may last.
  std::optional<std::string> check_routing(int64_t step, const StepResult& result);
  std::string blame_spike(const StepResult& result) const;
  std::string blame_not_finite(int64_t step, const StepResult& result, std::span<const Batch> batches) const;
  std::string list_samples(int64_t step) const;

  RankContext& rank_;
  Trainer& trainer_;
  const Catalogue& catalogue_;
  const RunData& data_;
  SpikeDetector loss_;
  SpikeDetector gradient_;
  int64_t last_collapse_ = 0;  ///< the last step whose routing had collapsed; 0: none
};

}  // namespace lockstep
