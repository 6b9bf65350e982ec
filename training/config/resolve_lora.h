#pragma once

#include "training/config/config.h"

namespace lockstep {

/// The part of `resolve` for the `lora` section: derives its defaults, and refuses names that select no module.
void resolve_lora(Config& config);

}  // namespace lockstep
