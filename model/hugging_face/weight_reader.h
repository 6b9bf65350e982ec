#pragma once

#include <filesystem>
#include <memory>

#include "model/spec.h"
#include "model/weight_source.h"

namespace lockstep::hugging_face {

/// A folder's model.safetensors, or the shards that its index names, as the model with these `shapes`. A tensor that is
/// missing, left over, or of another shape is refused by name.
std::unique_ptr<WeightSource> open_weights(const std::filesystem::path& folder, const ModelSpec& spec, Shapes shapes);

}  // namespace lockstep::hugging_face
