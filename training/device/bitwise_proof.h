#pragma once

#include "core/backend.h"
#include "training/config/config.h"

namespace lockstep {

/// Checks what `run.bitwise` relies on in a device: that no result depends on where its inputs lie in an op, or on what
/// lies beside them. `small` is the proof's small config. Throws, naming the device, if a bit differs.
void prove_bitwise(const Config& small, Backend& device);

}  // namespace lockstep
