// A run's length, which the config may give in steps, epochs, samples or tokens, and the schedule that follows from it.
#pragma once

#include "training/config/config.h"

namespace lockstep {

/// How far a run has come, and how much data it has.
struct RunPosition {
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t tokens = 0;
  int64_t samples_of_this_data = 0;  ///< those of `samples` that came from the datasets that it has now
  int64_t samples_per_epoch = 0;
};

/// The key that gives the run's length.
std::string length_key_of(const Config& config);

/// The part of `resolve` that gives `training.train_iters` and the learning-rate schedule their values for a new run.
/// With `training.train_epochs` they are only placeholders, until the data is open.
void resolve_length(Config& config);

/// Gives them their final values. From then on the config has only counts of steps, as a checkpoint's does.
void settle_length(Config& config, const RunPosition& position);

/// What a new run has trained on after its last step.
struct RunTotals {
  int64_t samples = 0;
  double tokens = 0;
};
RunTotals totals_of(const Config& config);

}  // namespace lockstep
