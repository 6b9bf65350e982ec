// A checkpoint records since when its run has been trained under the same conditions. A replay can then tell a fault
// from a change that the user made, even if the checkpoints from that time are gone.
#pragma once

#include "monitoring/log.h"
#include "training/checkpoint/reader.h"
#include "training/config/config.h"

namespace lockstep {

/// Names the way in which this rank's device rounds. Ranks with one name give the same bits in a bitwise run.
std::string arithmetic_of(const Config& config, const Backend& backend);

/// The conditions that this job's checkpoints record: those of `resumed`, unless this job changes the arithmetic or a
/// key that decides the training. A bitwise run whose arithmetic changes gets a warning.
Conditions conditions_of_job(const Config& config, const Backend& backend, const std::optional<Checkpoint>& resumed,
                             Log& log);

}  // namespace lockstep
