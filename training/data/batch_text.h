// A training batch as readable text, for `lockstep inspect CONFIG --step N`.
#pragma once

#include "training/data/run_data.h"

namespace lockstep {

/// Collective over the world. Describes one step's global batch: each sample's segments as text,
/// with the loss targets marked. With `as_json` it is one line that also has every token, label, position and first
/// visible token.
std::string describe_batch(RunData& data, const Config& config, int64_t step, bool as_json);

}  // namespace lockstep
