// A run keeps its own copy of each model that it goes on needing, so that the original may be pruned, moved or deleted:
// the one that it began with under LoRA or DPO, and its teacher.
#pragma once

#include "training/weights/stored_model.h"

namespace lockstep {

/// Collective over `world`. Puts the model, and any base of its own, beside the store's checkpoints, unless it was read
/// from there. Weight files of a checkpoint or of the Hugging Face cache are hard-linked where possible; all else is
/// copied.
void hold_model(const StoredModel& model, const CheckpointStore& store, World& world, Log& log);

}  // namespace lockstep
