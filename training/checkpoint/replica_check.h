#pragma once

#include "parallel/world.h"
#include "training/checkpoint/shards.h"

namespace lockstep {

/// Checksums, on the device, all state that is replicated: across tensor-parallel ranks, on the first and last pipeline
/// stages (tied embeddings), and across data-parallel replicas. Describes the first slice whose copies differ, if any.
/// Only faulty hardware or a bug can cause that, and a checkpoint would then store an arbitrary one of the copies.
/// Collective over all ranks.
std::optional<std::string> find_replica_drift(const ParameterTable& table, std::span<const StateBuffer> buffers,
                                              World& world);

}  // namespace lockstep
