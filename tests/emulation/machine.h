// A GPU made of host memory and fibers, on which the product's own CUDA sources run unchanged.
//
// It is as unkind as the rules allow. Memory starts as NaNs, and faults when the host touches it. Nothing that is
// queued runs until the host waits. Blocks, and the threads between two barriers, run in a shuffled order.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>

#include "core/integer.h"

namespace lockstep::emulation {

/// A block of sm_86 or sm_89 can have this much, the least of any supported GPU.
inline constexpr int64_t kSmallestSharedBytesLimit = 99 * 1024;

/// A part of the machine that silently computes something else than it should.
enum class Fault : std::uint8_t {
  none,
  wrong_exp,               ///< the kernels' exponential
  wrong_matmul,            ///< cuBLASLt, whatever the type
  wrong_fp8_matmul,        ///< cuBLASLt, in FP8 alone
  wrong_attention,         ///< cuDNN, in every backward pass
  wrong_packed_attention,  ///< cuDNN, where there are documents
  wrong_window,            ///< cuDNN, which ignores the sliding window
  wrong_lse,               ///< cuDNN's softmax statistics, by 0.1
  wrong_graphs,            ///< a graph's replay, which leaves out a node
  wrong_collectives,       ///< NCCL
  uneven_tensor_cores,     ///< WMMA, whose rounding depends on an element's place in its fragment
};

/// What tests may set, and read.
struct Machine {
  Fault fault = Fault::none;
  int gpus = 8;
  int architecture = 90;
  int64_t memory_bytes = 80 * kGiB;
  /// Whether the urgent streams run as early as their events allow, or as late. A missing wait shows in one of the two.
  bool urgent_streams_first = true;
  bool network_is_down = false;  ///< NCCL reports an asynchronous error, and streams never finish
  bool captures_fail = false;
  int cudnn_version = 91900;
  int nccl_version = 22800;

  int current_gpu = 0;
  int64_t host_waits = 0;
  int slow_wake_ups = 0;  ///< after so many of the next waits for a stream, the host loses its core for 50 ms
  int64_t launches = 0;
  int64_t cudnn_calls = 0;
  int64_t submissions = 0;  ///< of kernels, copies, events and graphs to a stream
};
Machine& machine();

/// What follows is for the doubles.

/// Throws unless a call keeps a rule of NVIDIA's documentation.
void require_rule(bool kept, const std::string& rule);
/// Throws unless the bytes lie inside one device allocation.
void require_device_memory(const void* address, int64_t bytes);
/// Throws while a stream is being captured.
void require_no_capture();
void enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace lockstep::emulation
