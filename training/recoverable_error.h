#pragma once

#include "parallel/world.h"

namespace lockstep {

/// Thrown on all ranks when a batch cannot be read, or the code of the library's caller fails. The weights and the
/// optimizer's state are still those of the last step, so the job saves them before it ends.
class RecoverableError : public AgreedError {
 public:
  explicit RecoverableError(const AgreedError& cause) : AgreedError(cause) {}
};

}  // namespace lockstep
