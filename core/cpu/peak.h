// Measurements of the CPU's peak FLOP/s.
#pragma once

#include "core/cpu/instructions.h"

namespace lockstep::cpu {

/// FLOP/s in a loop of multiply-adds that never leaves the registers, if every thread had a core to itself. Other load
/// on the machine does not lower it. Takes about 100 ms. The instruction set in use must have these terms.
double measure_peak(Terms terms);
/// The same for AMX's bf16 tiles, by their fixed ratio to AVX-512.
double measure_amx_peak();

}  // namespace lockstep::cpu
