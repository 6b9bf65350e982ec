// Loads stored weights into a rank's shards of the parameter table, and refreshes the working copies.
#pragma once

#include "model/weight_source.h"
#include "parallel/world.h"
#include "training/checkpoint/reader.h"

namespace lockstep {

/// Which parameters a stored model supplies. A resume under LoRA takes those that train from its checkpoint.
enum class Loaded : std::uint8_t { all_but_adapters, frozen };

/// Collective over `world`. Loads the model's own weights.
void load_weights(const WeightSource& source, ParameterTable& table, World& world,
                  Loaded which = Loaded::all_but_adapters);

/// Collective over `world`. Loads the trainable weights, which under LoRA are the adapters and the saved modules.
void load_weights(const Checkpoint& checkpoint, ParameterTable& table, World& world);

/// Loads those of the model's buffers that `source` has. The functions above do this too.
void load_buffers(const WeightSource& source, ParameterTable& table);

}  // namespace lockstep
