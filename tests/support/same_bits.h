#pragma once

#include "tests/support/rig.h"

namespace lockstep::test {

/// Trains both for some steps, and expects the same bits in every result and gradient, and in the state at the end.
/// Collective over each rig's own world.
void expect_the_same_steps(Rig& actual, Rig& expected, Range steps);

}  // namespace lockstep::test
