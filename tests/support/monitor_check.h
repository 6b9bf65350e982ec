#pragma once

#include "tests/support/rig.h"

namespace lockstep::test {

/// Collective. Over three steps, every monitor of `rig` must say what it does of that model on one CPU thread.
void expect_one_ranks_statistics(Rig& rig, const Overrides& model);

}  // namespace lockstep::test
