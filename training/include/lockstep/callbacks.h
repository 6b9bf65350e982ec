// Code of your own that runs between a run's steps.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/metrics.h"
#include "lockstep/model.h"

namespace lockstep {

/// What a callback can see of the run, and ask of it. It is valid only until the callback returns.
class RunHandle {
 public:
  virtual ~RunHandle() = default;

  /// In `before_step`, the step that is about to be taken; the first is 1. Otherwise the last that was taken.
  virtual int64_t step() const = 0;
  /// The numbers for which that step asks the `CustomData`, over all ranks. Empty for data from files.
  virtual std::vector<int64_t> sample_numbers() const = 0;
  /// This process's rank, from 0.
  virtual int rank() const = 0;
  virtual int ranks() const = 0;
  /// The model with its present weights, which all the ranks share.
  virtual Model& model() = 0;

  /// Adds the metric `custom/NAME` to the next line of metrics, which is the step's own unless this is `after_save`.
  /// If no line follows, it goes into the log. Rank 0's values count.
  virtual void report(const std::string& name, double value) = 0;
  /// Saves the run and stops it before its next step, once any evaluation that is due has ended. It is enough that one
  /// rank asks. `reason` goes into the log, status.json and the TrainResult.
  virtual void stop(const std::string& reason) = 0;
};

/// Each is optional, and runs on the training thread of every rank. If one throws on any rank, the last step is saved,
/// and `train` throws its message on all of them.
struct Callbacks {
  /// Before the step's samples are read, so that it can make them with the present weights.
  std::function<void(RunHandle& run)> before_step = {};
  /// After every step's update, whatever `monitoring.log_interval` is, with its loss, norms, rate and counters.
  std::function<void(RunHandle& run, std::span<const Metric> metrics)> after_step = {};
  /// With `valid_loss` and the evaluation's other metrics.
  std::function<void(RunHandle& run, std::span<const Metric> metrics)> after_evaluation = {};
  /// Once the checkpoint of `saved_step` is whole and durable in `folder`. After a save in the background, the run has
  /// gone on by then. The folder is not pruned before the callback returns. A resume does not call it again for that
  /// checkpoint, even if it has thrown.
  std::function<void(RunHandle& run, int64_t saved_step, const std::string& folder)> after_save = {};
};

}  // namespace lockstep
