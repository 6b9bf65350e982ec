// `lockstep verify RUN --replay`: an audit of a run, and a test for silent data corruption.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitoring/log.h"

namespace lockstep {

struct ReplayRequest {
  std::string run;  ///< a run's folder
  /// The kept checkpoint to start from, or 0 for the run's beginning. By default, the one before the newest.
  std::optional<int64_t> from_step;
  std::vector<std::string> overrides;  ///< for the layout, the device, and files that have moved
};

/// Trains again from a checkpoint to the next one that the run has kept, on this job's layout. Throws an AgreedError
/// that names the first tensor whose bits are not those saved. It writes nothing in the run. Collective over all ranks.
void replay(const ReplayRequest& request, World& world, Log& log);

}  // namespace lockstep
