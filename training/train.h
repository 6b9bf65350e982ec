// The entry point of training, which `lockstep train` and the public library call.
#pragma once

#include "lockstep/callbacks.h"
#include "monitoring/sinks/sinks.h"
#include "training/config/config.h"
#include "training/control/status.h"

namespace lockstep {

struct JobOutcome {
  Status status;
  /// On rank 0, `run.resume_command` if the cause of the stop asks for another job. The caller must run it.
  std::vector<std::string> resume_command;
};

/// Runs one job from a parsed, unresolved config: starts or resumes the run, and trains until it finishes or is told to
/// stop. All input is checked before the long work starts. On rank 0, `more_sinks` get the metrics beside the run's own
/// sinks. Collective over all ranks.
JobOutcome train(Config config, World& world, Log& log, const SinkList& more_sinks = {},
                 const Callbacks& callbacks = {});

/// Refuses a job whose ranks were given different settings. Collective over all ranks.
void require_one_config(const Config& config, World& world);

}  // namespace lockstep
