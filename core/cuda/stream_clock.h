#pragma once

#include "core/cuda/runtime.h"
#include "core/queue_clock.h"

namespace lockstep::cuda {

/// Its marks are events, which the GPU stamps itself. Making it waits for the stream once, to set it by the host's.
std::unique_ptr<QueueClock> make_stream_clock(cudaStream_t stream);

}  // namespace lockstep::cuda
