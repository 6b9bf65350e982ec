#pragma once

#include "monitoring/log.h"
#include "monitoring/metrics.h"
#include "training/config/config.h"

namespace lockstep {

struct EvaluationRequest {
  std::string subject;  ///< a config file, a run, a checkpoint, or a Hugging Face folder or hub id
  std::vector<std::string> overrides;
  std::string checkpoint;  ///< with a config file: other weights than those of its run
};

/// Computes the validation loss of a model, or of a config's run: its newest intact checkpoint, or without one
/// `model.init_from`. Nothing on disk changes. Collective over all ranks.
std::vector<Metric> evaluate(const EvaluationRequest& request, World& world, Log& log);

}  // namespace lockstep
