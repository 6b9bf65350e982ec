// Spares the model most of the padding after short sequences.
#pragma once

#include "core/batch.h"
#include "parallel/world.h"
#include "training/config/config.h"

namespace lockstep {

/// The length, at most `data.seq_length`, to which sequences of up to `longest` tokens are padded. It does not depend
/// on the layout, and suits every layout that `data.seq_length` suits. There are eight such lengths to each doubling,
/// because a GPU prepares its kernels anew for each.
int64_t padded_length(const Config& config, int64_t longest);

/// Cuts a replica's microbatches to the `padded_length` of the whole global batch. Collective over `world`.
void cut_padding(std::vector<Batch>& batches, const Config& config, World& world);

}  // namespace lockstep
