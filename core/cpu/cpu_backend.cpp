#include "core/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/cpu/instructions.h"
#include "core/cpu/kernels.h"
#include "core/cpu/matmul.h"
#include "core/cpu/peak.h"
#include "core/cpu/threads.h"
#include "core/error.h"
#include "core/system/host.h"

namespace lockstep {
namespace {

/// Host memory, on huge pages where the kernel allows: a step's weights and activations span far more than the TLB.
class HostMemory : public SystemMemory {
 public:
  void* acquire(int64_t bytes) override {
    void* segment = std::aligned_alloc(2 * kMiB, bytes);
    if (segment != nullptr) madvise(segment, bytes, MADV_HUGEPAGE);
    return segment;
  }
  void release(void* segment, int64_t /*bytes*/) noexcept override { std::free(segment); }
};

DeviceInfo describe_processor(int threads) {
  const cpu::InstructionSet& set = cpu::instruction_set();
  return {
      .description = fmt::format("{} ({}), {} thread{}", processor_name(), set.name, threads, threads == 1 ? "" : "s"),
      .native_bf16 = set.has_fast_bf16(),
      // Every chunk packs the output head's weights twice and rewrites their gradient, so a chunk must not be too
      // short.
      .logit_chunk = {.tokens = 512, .bytes = 128 * kMiB}};
}

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads)
      : Backend(describe_processor(threads), std::make_unique<HostMemory>()), threads_(threads) {}

  void upload(const void* from, const Tensor& to) override { copy(from, to.data(), to.bytes()); }
  void download(const Tensor& from, void* to) override { copy(from.data(), to, from.bytes()); }

  int64_t workspace_bytes(const Op& op) override {
    cpu::set_thread_count(threads_);  // these two also hold for the launch that follows
    cpu::set_bitwise(is_bitwise());
    return std::visit([this](const auto& alternative) { return workspace_of(alternative); }, op);
  }

  double peak_flops(DType dtype) override {
    cpu::set_thread_count(threads_);
    if (dtype == DType::fp32 || dtype == DType::fp16 || !info().native_bf16)
      return cpu::measure_peak(cpu::Terms::floats);
    if (cpu::instruction_set().has_amx) return cpu::measure_amx_peak();
    return cpu::measure_peak(cpu::terms_for(DType::bf16, dtype != DType::bf16 || is_bitwise()));
  }

  int64_t available_bytes() override { return available_host_bytes(); }

 protected:
  void launch(const Op& op, const Tensor& workspace) override {
    std::visit([&](const auto& alternative) { execute(alternative, workspace); }, op);
  }

 private:
  /// A memcpy on all threads, because training stands still while a checkpoint's snapshot is taken.
  void copy(const void* from, void* to, int64_t bytes) const {
    constexpr int64_t kPage = 4096;
    cpu::set_thread_count(threads_);
    cpu::parallel_for(ceil_div(bytes, kPage), kPage / 16, [&](Range pages) {
      const int64_t first = pages.begin * kPage;
      std::memcpy(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first,
                  std::min(pages.end * kPage, bytes) - first);
    });
  }

  int64_t workspace_of(const ops::Matmul& op) { return matmul_.workspace_bytes(op); }
  int64_t workspace_of(const ops::BatchedMatmul& op) { return matmul_.workspace_bytes(op); }
  int64_t workspace_of(const auto& op) { return cpu::workspace_bytes(op); }
  void execute(const ops::Matmul& op, const Tensor& workspace) { matmul_.run(op, workspace); }
  void execute(const ops::BatchedMatmul& op, const Tensor& workspace) { matmul_.run(op, workspace); }
  void execute(const auto& op, const Tensor& workspace) { cpu::run(op, workspace); }

  int threads_;
  cpu::MatmulEngine matmul_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  require(threads >= 1, "a CPU back end needs at least one thread, not {}", threads);
  return std::make_unique<CpuBackend>(threads);
}

}  // namespace lockstep
