#pragma once

#include "data/history.h"
#include "monitoring/log.h"
#include "training/config/config.h"

namespace lockstep {

/// What a job finds when it opens its data.
struct DataFound {
  int64_t step = 0;  ///< those that the run has done
  std::vector<DataSource> train;
  std::vector<DatasetId> validation;  ///< unless they are parts of `train`
};

/// Adds the segments that the steps to come draw from, one for each size of the batch's ramp. With a new batch size or
/// new weights, each source goes on from its own position. A dataset in place of another, or another length or seed, is
/// refused, or with `checkpoint.accept_new_data` started from its first sample.
void continue_history(DataHistory& history, const Config& config, const DataFound& found, Log& log);

}  // namespace lockstep
