// `lockstep plan`: what a job will need and take, without its GPUs, data or weights.
#pragma once

#include <algorithm>
#include <limits>

#include "monitoring/log.h"
#include "training/config/length.h"
#include "training/plan/layout_search.h"

namespace lockstep {

struct PlanRequest {
  int ranks = 1;
  std::string hardware;  ///< "local", a shipped profile or a file; empty: h100, or local if `run.device` is cpu
  int64_t layouts = 0;   ///< the most layouts to search for; 0: no search
};

struct Plan {
  /// The configured layout. If that is invalid for the ranks, the best that the search has found.
  FoundLayout subject;
  int ranks = 0;
  Hardware hardware;
  int64_t parameters = 0;         ///< of the model itself, without adapters
  int64_t active_parameters = 0;  ///< those that one token uses
  int64_t trained_parameters = 0;
  int64_t checkpoint_bytes = 0;
  int64_t checkpoints_on_disk = 0;  ///< the most that the run keeps at one time
  double full_steps = 0;            ///< the run's length in full-size steps; a step of a ramp counts by its tokens
  RunTotals totals;
  std::optional<double> epochs;  ///< known only if the data is at hand
  std::optional<std::vector<FoundLayout>> layouts;

  /// The disk space for the checkpoints. It saturates: a save at every step of a long run can overflow int64_t.
  int64_t disk_bytes() const {
    const int64_t most = std::numeric_limits<int64_t>::max() / std::max<int64_t>(checkpoint_bytes, 1);
    return checkpoint_bytes * std::min(checkpoints_on_disk, most);
  }
};

/// Plans a config that is parsed but not resolved. `world` must have one rank. The log gets what had to be assumed.
Plan make_plan(Config config, const PlanRequest& request, World& world, Log& log);

}  // namespace lockstep
