// Opens a stored model to run it, for `generate` and the library's `load_model`.
#pragma once

#include "training/weights/stored_model.h"

namespace lockstep {

/// Refuses the overrides that mean nothing to `command`, and gives the model the tokenizer that they name. Collective
/// over `world`.
StoredModel open_for_inference(const std::string& name, const std::vector<std::string>& overrides,
                               std::string_view command, World& world, Log& log);

/// The stored model's config, resolved with this job's device and layout, for sequences as long as the model allows.
Config config_for_inference(const StoredModel& model, const std::vector<std::string>& overrides, int ranks);

}  // namespace lockstep
