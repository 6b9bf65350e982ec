#pragma once

#include <memory>

#include "core/backend.h"

namespace lockstep {

/// The back end that runs each op at once, on `threads` threads of this process.
std::unique_ptr<Backend> make_cpu_backend(int threads);

}  // namespace lockstep
