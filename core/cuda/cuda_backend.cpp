#include "core/cuda/cuda_backend.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "core/cuda/graph_cache.h"
#include "core/cuda/kernels.h"
#include "core/cuda/matmul.h"
#include "core/cuda/peak.h"
#include "core/cuda/stream_clock.h"
#include "core/error.h"
#include "core/gpu/limits.h"
#include "core/system/host.h"

namespace lockstep::cuda {
namespace {

/// LOCKSTEP_NO_POOL turns pooling off, because compute-sanitizer cannot see an overrun that stays inside a segment.
bool is_pool_wanted() { return environment_variable("LOCKSTEP_NO_POOL").value_or("0") == "0"; }

class DeviceMemory : public SystemMemory {
 public:
  bool is_pooled() const override { return is_pooled_; }
  void* acquire(int64_t bytes) override {
    void* segment = nullptr;
    const cudaError_t status = cudaMalloc(&segment, bytes);
    if (status != cudaErrorMemoryAllocation) {
      check(status);
      return segment;
    }
    cudaGetLastError();  // or the next launch would report it
    return nullptr;
  }
  void release(void* segment, int64_t /*bytes*/) noexcept override {
    // cudaFree waits for the device, which a failure may have left waiting for another rank.
    if (std::uncaught_exceptions() == 0) cudaFree(segment);
  }

 private:
  bool is_pooled_ = is_pool_wanted();
};

/// An NVTX range, which names the op's kernels in a profiler's timeline.
class ProfilerRange {
 public:
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals
  explicit ProfilerRange(const Op& op) { nvtxRangePushA(name_of(op).data()); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { nvtxRangePop(); }
};

cudaDeviceProp properties_of(int gpu) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu));
  return properties;
}

class CudaBackend : public StreamBackend {
 public:
  CudaBackend(const cudaDeviceProp& gpu, GpuOptions options)
      : StreamBackend({.description = fmt::format("{} (sm_{}{})", gpu.name, gpu.major, gpu.minor),
                       .native_bf16 = true,
                       .logit_chunk = kGpuLogitChunk},
                      std::make_unique<DeviceMemory>()),
        shared_bytes_limit_(static_cast<int64_t>(gpu.sharedMemPerBlockOptin)),
        native_fp8_(gpu.major * 10 + gpu.minor >= kOldestArchitectureWithFp8),
        matmul_(options.matmul_algorithm),
        fused_(std::move(options.fused)),
        graphs_(stream_.get(), [this](const Launch& launch) { issue(launch); }) {
    void* pinned = nullptr;
    check(cudaHostAlloc(&pinned, kPinnedBytes, cudaHostAllocDefault));
    pinned_.reset(static_cast<std::byte*>(pinned));
  }
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override {
    if (std::uncaught_exceptions() == 0) cudaStreamSynchronize(stream_.get());
  }

  void upload(const void* from, const Tensor& to) override {
    for (int64_t done = 0; done < to.bytes(); done += kPinnedBytes) {
      const int64_t bytes = std::min(kPinnedBytes, to.bytes() - done);
      std::byte* staged = take_pinned(bytes);
      std::memcpy(staged, static_cast<const std::byte*>(from) + done, bytes);
      check(cudaMemcpyAsync(to.data() + done, staged, bytes, cudaMemcpyHostToDevice, stream()));
    }
  }

  void download(const Tensor& from, void* to) override {
    for (int64_t done = 0; done < from.bytes(); done += kPinnedBytes) {
      const int64_t bytes = std::min(kPinnedBytes, from.bytes() - done);
      std::byte* staged = take_pinned(bytes);
      check(cudaMemcpyAsync(staged, from.data() + done, bytes, cudaMemcpyDeviceToHost, stream()));
      wait();
      std::memcpy(static_cast<std::byte*>(to) + done, staged, bytes);
    }
  }

  /// Polls instead of blocking: a peer's failure would leave the stream waiting for ever.
  void wait() override {
    heartbeat().begin("the wait for the GPU");
    for (cudaError_t status = cudaStreamQuery(stream()); status != cudaSuccess; status = cudaStreamQuery(stream())) {
      if (status != cudaErrorNotReady) check(status);
      for (const auto& watch : watchers_) watch();
      std::this_thread::yield();
    }
    pinned_used_ = 0;
  }

  void release_unused_memory() override {
    wait();
    graphs_.forget();  // a graph may not outlive memory that it names, even if cudaMalloc gives the address again
    StreamBackend::release_unused_memory();
  }

  int64_t workspace_bytes(const Op& op) override {
    if (const ops::Attention* attention = attention_of(op)) require_head_fits(*attention);
    if (const auto bytes = fused_workspace(op)) return *bytes;
    if (const auto* matmul = std::get_if<ops::Matmul>(&op)) {
      if (is_fp8(matmul->a.dtype()) && !native_fp8_) {
        refuse("FP8 needs a GPU of sm_89 or later, and this is {}; use bf16, or the CPU", info().description);
      }
      return is_ordered(*matmul) ? 0 : kGpuMatmulWorkspaceBytes;
    }
    if (std::holds_alternative<ops::BatchedMatmul>(op)) return is_bitwise() ? 0 : kGpuMatmulWorkspaceBytes;
    return std::visit([](const auto& alternative) { return cuda::workspace_bytes(alternative); }, op);
  }

  double peak_flops(DType dtype) override { return data_sheet_flops(info().description, dtype); }

  int64_t available_bytes() override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(free);
  }

  std::unique_ptr<QueueClock> make_clock() override {
    return make_stream_clock([this] { return stream(); });
  }

  void set_bitwise(bool is_on) override {
    if (is_on != is_bitwise()) graphs_.forget();
    StreamBackend::set_bitwise(is_on);
  }
  void use_fused_attention(bool is_on) override {
    graphs_.forget();
    is_fused_on_ = is_on;
  }
  FusedAttention* fused_attention() const override { return is_fused_on_ && !is_bitwise() ? fused_.get() : nullptr; }
  void use_graphs(GpuWarning if_capture_fails) override {
    require(can_use_graphs() || !if_capture_fails,
            "CUDA graphs need the memory pool, which LOCKSTEP_NO_POOL turns off");
    graphs_.use_graphs(std::move(if_capture_fails));
  }
  int64_t graph_replays() const override { return graphs_.replays(); }
  bool can_use_graphs() const override { return is_pool_wanted(); }

  cudaStream_t stream() override {
    graphs_.flush();
    return stream_.get();
  }
  Watchers& watchers() override { return watchers_; }

 protected:
  void launch(const Op& op, const Tensor& workspace) override { graphs_.add({op, workspace}); }

 private:
  /// The size of the pinned staging buffer. A step's input takes 20 bytes a token, so only a step of over three million
  /// tokens a rank has to wait for room.
  static constexpr int64_t kPinnedBytes = 64 * kMiB;

  void issue(const Launch& launch) {
    const ProfilerRange range(launch.op);
    if (fused_workspace(launch.op)) {
      fused_->run(launch.op, launch.workspace, stream_.get());
    } else {
      std::visit([&](const auto& alternative) { execute(alternative, {stream_.get(), launch.workspace}); }, launch.op);
    }
  }
  void execute(const ops::Matmul& op, const Queue& queue) {
    is_ordered(op) ? run_ordered(op, queue) : matmul_.run(op, queue);
  }
  void execute(const ops::BatchedMatmul& op, const Queue& queue) {
    if (!is_bitwise()) return matmul_.run(op, queue);
    for (int64_t index = 0; index < op.count; ++index) run_ordered(op.item(index), queue);
  }
  bool is_ordered(const ops::Matmul& op) const { return is_bitwise() || op.fixed_point; }
  void execute(const auto& op, const Queue& queue) { cuda::run(op, queue); }

  void require_head_fits(const ops::Attention& op) const {
    const int64_t needed = attention_shared_bytes(op);
    if (needed <= shared_bytes_limit_) return;
    refuse(
        "a head of {} channels in {} needs {} of shared memory, and this GPU has {}; lower model.kv_channels, or use "
        "more heads",
        op.head_size, name_of(op.q.dtype()), format_bytes(needed), format_bytes(shared_bytes_limit_));
  }

  std::optional<int64_t> fused_workspace(const Op& op) {
    return fused_attention() != nullptr && attention_of(op) != nullptr ? fused_->workspace_bytes(op) : std::nullopt;
  }

  /// Reserves room in the pinned buffer, through which copies go so that they are asynchronous like any op. The whole
  /// buffer is free again after each `wait`.
  std::byte* take_pinned(int64_t bytes) {
    if (pinned_used_ + bytes > kPinnedBytes) wait();
    return pinned_.get() + std::exchange(pinned_used_, pinned_used_ + round_up(bytes, MemoryPool::kAlignment));
  }

  int64_t shared_bytes_limit_;
  bool native_fp8_;
  Stream stream_ = make_stream(Priority::normal);
  Owned<std::byte*, cudaFreeHost> pinned_;
  int64_t pinned_used_ = 0;
  MatmulEngine matmul_;
  std::unique_ptr<FusedAttention> fused_;
  bool is_fused_on_ = true;
  CudaGraphCache graphs_;
  Watchers watchers_;
};

std::vector<GpuDescription> list_gpus() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) fail("NVIDIA's driver is not installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) fail("{}", cudaGetErrorString(status));

  std::vector<GpuDescription> gpus;
  for (int gpu = 0; gpu < count; ++gpu) {
    const cudaDeviceProp properties = properties_of(gpu);
    gpus.push_back({properties.name,
                    {properties.uuid.bytes, sizeof(properties.uuid.bytes)},
                    properties.major * 10 + properties.minor});
  }
  return gpus;
}

std::unique_ptr<GpuBackend> make_backend(int gpu, GpuOptions options) {
  check(cudaSetDevice(gpu));
  return std::make_unique<CudaBackend>(properties_of(gpu), std::move(options));
}

std::string versions() {
  return fmt::format("CUDA {}.{}, cuBLASLt {}", CUDART_VERSION / 1000, CUDART_VERSION / 10 % 100,
                     MatmulEngine::library_version());
}

}  // namespace
}  // namespace lockstep::cuda

extern "C" const lockstep::CudaModule lockstep_cuda_module{lockstep::cuda::list_gpus, lockstep::cuda::make_backend,
                                                           lockstep::cuda::versions};
