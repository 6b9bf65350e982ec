// `lockstep train`, as a function.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "lockstep/callbacks.h"
#include "lockstep/data.h"
#include "lockstep/loss.h"
#include "lockstep/metrics.h"

namespace lockstep {

struct TrainRequest {
  std::string config;                  ///< a YAML file; empty if the overrides say everything
  std::vector<std::string> overrides;  ///< "section.key=value"
  /// On rank 0 these sinks get the metrics, in addition to the run's own files.
  std::vector<std::shared_ptr<MetricSink>> sinks;
  /// Installs Lockstep's signal handlers for the rest of the process, so that SIGTERM, SIGINT and SIGUSR1 save the run
  /// and stop it. So do SIGHUP, SIGUSR2 and SIGXCPU, and SIGXFSZ becomes an error, unless the caller ignores or handles
  /// them.
  bool catches_signals = false;

  // Your own code. Each part is optional, and every rank must give the same ones.

  Callbacks callbacks = {};
  CustomData data = {};             ///< instead of `data.train`
  CustomData validation_data = {};  ///< instead of `data.valid`
  /// Instead of cross entropy. Under `training.objective: dpo` it replaces `dpo.loss_type`, and gets the pairs and the
  /// reference's log-probabilities.
  CustomLoss loss = {};
};

struct TrainResult {
  bool is_finished = false;  ///< false: the run was stopped, and the same request resumes it
  int64_t step = 0;          ///< the last step that was trained, which is saved
  std::string reason;
  /// On rank 0, `run.resume_command` if the stop asked for it. Running it is left to the caller.
  std::vector<std::string> resume_command;
};

/// What `train` and `load_model` throw: on every rank, with the same message.
class TrainError : public std::runtime_error {
 public:
  TrainError(const std::string& message, bool is_bad_input)
      : std::runtime_error(message), is_bad_input_(is_bad_input) {}
  /// The config or the data is at fault, so trying again cannot help.
  bool is_bad_input() const { return is_bad_input_; }

 private:
  bool is_bad_input_;
};

/// Starts the run or resumes it, and returns once it has finished or stopped. The log goes to standard output.
///
/// Under a launcher every process must call it. It uses MPI as the caller has initialised it, or else initialises it
/// until the process exits. A hang, or a failure that only some of several ranks know of, ends the processes.
TrainResult train(const TrainRequest& request);

}  // namespace lockstep
