// A LoRA or DPO run keeps its own copy of the model that it began with, so that the original may be pruned, moved or
// deleted.
#pragma once

#include "training/weights/stored_model.h"

namespace lockstep {

/// Collective over `world`. Puts the base model, and any base of its own, beside the store's checkpoints, unless it was
/// read from there. Weight files of a checkpoint or of the Hugging Face cache are hard-linked where possible; all else
/// is copied.
void hold_base(const StoredModel& base, const CheckpointStore& store, World& world, Log& log);

}  // namespace lockstep
