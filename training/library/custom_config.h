// Puts the data and the loss of the library's caller into a parsed config, in place of the keys that they stand for.
// A part without its function is left out.
#pragma once

#include "lockstep/data.h"
#include "lockstep/loss.h"
#include "training/config/config.h"

namespace lockstep {

void use_custom_data(Config& config, const CustomData& train, const CustomData& valid);
void use_custom_loss(Config& config, const CustomLoss& loss);

}  // namespace lockstep
