// What the public functions that run a job have in common.
#pragma once

#include <memory>

#include "core/function_ref.h"
#include "monitoring/log.h"

namespace lockstep::api {

/// All the processes that the launcher has started, or this one alone. It starts MPI if need be.
std::unique_ptr<World> world_of_all_processes();

/// Runs `work`, which is collective, and throws its failure as a TrainError. A failure that only some of several ranks
/// know of ends the processes.
void run_job(World& world, Log& log, FunctionRef<void()> work);

}  // namespace lockstep::api
