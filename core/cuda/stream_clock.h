#pragma once

#include <functional>

#include "core/cuda/runtime.h"
#include "core/queue_clock.h"

namespace lockstep::cuda {

/// It is asked before each use, so that its owner can first queue what it has held back.
using StreamSource = std::function<cudaStream_t()>;

/// Its marks are events, which the GPU stamps itself. Making it waits for the stream once, to set it by the host's.
std::unique_ptr<QueueClock> make_stream_clock(StreamSource stream);

}  // namespace lockstep::cuda
