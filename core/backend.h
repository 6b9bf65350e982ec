#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/memory.h"
#include "core/ops/op.h"
#include "core/queue_clock.h"
#include "core/system/heartbeat.h"

namespace lockstep {

struct DeviceInfo {
  std::string description;   ///< for the log
  bool native_bf16 = false;  ///< GEMMs are faster in bf16 than in fp32
  /// Limits on the chunk of logits that the output head computes at a time.
  struct LogitChunk {
    int64_t tokens = 0;
    int64_t bytes = 0;
  } logit_chunk;
};

/// One device: its memory and one in-order queue of ops. The model is written once, above this interface.
///
/// `run` may return before the op has finished. The host never reads a tensor in place: it calls `download`. Only
/// `download` and `wait` synchronise with the device. One thread uses a back end at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  const DeviceInfo& info() const { return info_; }
  void set_logit_chunk_bytes(int64_t bytes) { info_.logit_chunk.bytes = bytes; }
  const MemoryStats& memory_stats() const { return pool_.stats(); }
  /// For `run.bitwise`: from now on, an output element's bits depend only on the inputs that it is computed from, and
  /// not on the op's other rows, columns, heads or sequences. GEMMs must then have real operands and no epilogue, and
  /// may not transpose both.
  virtual void set_bitwise(bool is_on) { is_bitwise_ = is_on; }
  bool is_bitwise() const { return is_bitwise_; }
  /// Every op reports progress to this heartbeat. The back end has a private one until `set_heartbeat` is called.
  Heartbeat& heartbeat() const { return *heartbeat_; }
  void set_heartbeat(std::shared_ptr<Heartbeat> heartbeat) { heartbeat_ = std::move(heartbeat); }

  Buffer allocate(MemoryLabel label, DType dtype, int64_t rows, int64_t cols) {
    return pool_.allocate(label, dtype, rows, cols);
  }
  Buffer allocate_like(MemoryLabel label, const Tensor& model) {
    return allocate(label, model.dtype(), model.rows(), model.cols());
  }
  /// Returns the pool's unused segments to the system. It waits for the device. No collective may be in flight.
  virtual void release_unused_memory() { pool_.release_unused(); }
  /// Starts the memory statistics afresh, after work that is no part of the job. No buffer may be alive.
  void reset_memory() {
    release_unused_memory();
    pool_.reset_stats();
  }
  Buffer zeros(MemoryLabel label, DType dtype, int64_t rows, int64_t cols);

  /// Checks the op's operands, allocates its workspace and queues it.
  void run(const Op& op);
  /// While an observer is set, `run` waits for each op, and passes the observer the seconds that the op took.
  using OpObserver = std::function<void(const Op& op, double seconds)>;
  void observe_ops(OpObserver observer) { observer_ = std::move(observer); }

  /// Queues a copy of `to.bytes()` bytes into a contiguous tensor. `from` may be reused as soon as this returns.
  virtual void upload(const void* from, const Tensor& to) = 0;
  /// Waits for everything queued, and copies a contiguous tensor out.
  virtual void download(const Tensor& from, void* to) = 0;
  /// Blocks until everything queued has run.
  virtual void wait() {}

  /// The scratch memory that an op needs. It depends on shapes and types alone, so that a dry run can ask.
  virtual int64_t workspace_bytes(const Op& op) = 0;
  /// The peak FLOP/s of GEMMs of this type on this device; 0 if unknown.
  virtual double peak_flops(DType dtype) = 0;
  /// The device's free memory, which all the ranks on that device share.
  virtual int64_t available_bytes() = 0;
  /// Makes a clock that times the queue of ops. The call may wait for the device.
  virtual std::unique_ptr<QueueClock> make_clock() { return make_host_clock(); }

 protected:
  Backend(DeviceInfo info, std::unique_ptr<SystemMemory> memory) : info_(std::move(info)), pool_(std::move(memory)) {}

  virtual void launch(const Op& op, const Tensor& workspace) = 0;

 private:
  DeviceInfo info_;
  MemoryPool pool_;
  bool is_bitwise_ = false;
  OpObserver observer_;
  std::shared_ptr<Heartbeat> heartbeat_ = std::make_shared<Heartbeat>();
};

/// Downloads a contiguous real tensor's values as fp32. Waits for the device.
std::vector<float> download_floats(Backend& backend, const Tensor& from);
/// Fills a contiguous real tensor, rounding if need be.
void upload_floats(Backend& backend, std::span<const float> from, const Tensor& to);

}  // namespace lockstep
