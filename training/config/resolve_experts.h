#pragma once

#include "training/config/config.h"

namespace lockstep {

/// Derives and checks the keys of a mixture of experts. The model's other sizes must be resolved.
void resolve_experts(Config& config);

/// Checks `parallel.expert`, for a pipeline stage of so many ranks.
void check_expert_ranks(const Config& config, int64_t ranks);

}  // namespace lockstep
