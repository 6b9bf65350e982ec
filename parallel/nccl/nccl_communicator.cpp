#include <nccl.h>

#include <cstdlib>
#include <deque>

#include "core/cuda/cuda_backend.h"
#include "core/cuda/stream_clock.h"
#include "core/error.h"
#include "parallel/gpu/gpu_world.h"

namespace lockstep {
namespace {

using cuda::check;

constexpr int kFirstVersionWithLaunchOrder = NCCL_VERSION(2, 26, 0);

/// Whether Slurm has bound the task to its own GPU. Its control group then hides the host's others.
bool slurm_hides_other_gpus() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  int visible = 0;
  const bool sees_one = cudaGetDeviceCount(&visible) == cudaSuccess && visible == 1;
  const char* local_rank = std::getenv("SLURM_LOCALID");
  const bool shares_its_host = local_rank != nullptr && std::string_view(local_rank) != "0";
  return is_set("SLURM_GPUS_PER_TASK") || (sees_one && (shares_its_host || is_set("SLURM_GPU_BIND")));
}

/// NCCL has one status for every failed CUDA call, and only the text of its last error tells them apart.
std::string_view advice_on(ncclResult_t status, std::string_view last_error) {
  const auto says = [&](std::string_view words) { return last_error.find(words) != std::string_view::npos; };
  if (status != ncclUnhandledCudaError) return {};
  if (says("out of memory") || says("Failed to CUDA calloc") || says("Failed to CUDA malloc"))
    return "The GPU has no room for NCCL's buffers: end other programs on it, or lower training.micro_batch_size.\n";
  if (says("invalid device ordinal") || slurm_hides_other_gpus()) {
    return "NCCL must be able to open the GPUs of the host's other ranks, which Slurm's --gpus-per-task and --gpu-bind "
           "hide: ask for GPUs with --gpus-per-node instead.\n";
  }
  return {};
}

void check_nccl(ncclResult_t status) {
  if (status == ncclSuccess) return;
  const std::string_view last_error = ncclGetLastError(nullptr);
  fail("NCCL: {}{}.\n{}Set NCCL_DEBUG=WARN to see more", ncclGetErrorString(status),
       last_error.empty() ? "" : fmt::format("; its last error was \"{}\"", last_error), advice_on(status, last_error));
}

ncclDataType_t type_to_sum(const Tensor& tensor) {
  if (tensor.dtype() == DType::int64) return ncclUint64;  // the same bits, and an overflow is defined
  require(is_real(tensor.dtype()), "cannot sum {}", tensor.describe());
  return tensor.dtype() == DType::fp32 ? ncclFloat32 : tensor.dtype() == DType::bf16 ? ncclBfloat16 : ncclFloat16;
}

/// Returns the NCCL unique id that the group's first member makes. Collective over `host`.
ncclUniqueId share_id(Communicator& host, Backend& host_memory) {
  const Buffer ids =
      host_memory.zeros({"NCCL id", MemoryCategory::communication}, DType::byte, host.size(), sizeof(ncclUniqueId));
  if (host.rank() == 0) check_nccl(ncclGetUniqueId(ids.data<ncclUniqueId>()));
  host.all_gather(ids);
  return *ids.data<ncclUniqueId>();
}

/// Runs collectives on a CUDA stream of its own, tied to the compute stream by events, so the host never waits for
/// them.
class NcclCommunicator : public Communicator {
 public:
  NcclCommunicator(cuda::StreamBackend& gpu, const Communicator& host, const ncclUniqueId& id)
      : Communicator(host.place(), host.members()), gpu_(gpu) {
    gpu.heartbeat().begin("NCCL's start", members());
    check_nccl(ncclCommInitRank(&comm_, size(), id, rank()));
    watcher_ = gpu.watchers().insert(gpu.watchers().end(), [this] {
      poll();
      if (!running_.empty()) gpu_.heartbeat().blame(running_.front().name, members(), running_.front().queued_at);
    });
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override {
    gpu_.watchers().erase(watcher_);
    // After a failure the peers may be gone, and then destroying can hang, as can aborting. The process is ending
    // anyway.
    if (std::uncaught_exceptions() == 0) ncclCommDestroy(comm_);
  }

  Ticket start_all_reduce(const Tensor& tensor) override {
    const ncclDataType_t type = type_to_sum(tensor);
    return start("an all-reduce", [&] {
      check_nccl(
          ncclAllReduce(tensor.data(), tensor.data(), tensor.flat().size(), type, ncclSum, comm_, stream_.get()));
    });
  }

  Ticket start_reduce_scatter(const Tensor& tensor) override {
    const ncclDataType_t type = type_to_sum(tensor);
    require(tensor.size() % size() == 0, "{} is not {} equal parts", tensor.describe(), size());
    const int64_t count = tensor.size() / size();
    return start("a reduce-scatter", [&] {
      check_nccl(ncclReduceScatter(tensor.data(), tensor.view(rank() * count, 1, count).data(), count, type, ncclSum,
                                   comm_, stream_.get()));
    });
  }

  Ticket start_all_gather(const Tensor& tensor) override {
    require(tensor.size() % size() == 0, "{} is not {} equal parts", tensor.describe(), size());
    const int64_t part = tensor.flat().bytes() / size();
    return start("an all-gather", [&] {
      check_nccl(ncclAllGather(tensor.data() + rank() * part, tensor.data(), part, ncclUint8, comm_, stream_.get()));
    });
  }

  Ticket start_exchange(std::span<const Transfer> transfers) override {
    return start("a send or receive", [&] {
      check_nccl(ncclGroupStart());  // ungrouped, a send would block the receive that its peer is waiting to answer
      for (const auto& [direction, peer, tensor] : transfers) {
        const int64_t bytes = tensor.flat().bytes();
        check_nccl(direction == Transfer::Direction::send
                       ? ncclSend(tensor.data(), bytes, ncclUint8, peer, comm_, stream_.get())
                       : ncclRecv(tensor.data(), bytes, ncclUint8, peer, comm_, stream_.get()));
      }
      check_nccl(ncclGroupEnd());
    });
  }

  void wait(Ticket ticket) override {
    const int64_t place = static_cast<int64_t>(ticket) - ended_ - 1;
    if (place >= 0) check(cudaStreamWaitEvent(gpu_.stream(), running_.at(place).end.get(), 0));
  }

  std::unique_ptr<QueueClock> make_clock() override {
    return cuda::make_stream_clock([this] { return stream_.get(); });
  }

 private:
  void poll() {
    ncclResult_t status = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(comm_, &status));
    check_nccl(status);
    for (; !running_.empty(); running_.pop_front(), ++ended_) {
      const cudaError_t state = cudaEventQuery(running_.front().end.get());
      if (state == cudaErrorNotReady) return;
      check(state);
      spare_events_.push_back(std::move(running_.front().end));
    }
  }

  struct Operation {
    std::string_view name;
    int64_t queued_at;  ///< the heartbeat's count of beats when it was queued
    cuda::Event end;
  };

  Ticket start(std::string_view name, FunctionRef<void()> issue) {
    poll();
    gpu_.heartbeat().begin(name, members());  // NCCL's first call between two ranks waits for both
    // A wait is for the event as it stood when the wait was queued, so it can be recorded again at once.
    check(cudaEventRecord(inputs_ready_.get(), gpu_.stream()));
    check(cudaStreamWaitEvent(stream_.get(), inputs_ready_.get(), 0));
    issue();
    if (spare_events_.empty()) spare_events_.push_back(cuda::make_event());
    running_.push_back({name, gpu_.heartbeat().beats(), std::move(spare_events_.back())});
    spare_events_.pop_back();
    check(cudaEventRecord(running_.back().end.get(), stream_.get()));
    return static_cast<Ticket>(ended_ + std::ssize(running_));
  }

  cuda::StreamBackend& gpu_;
  cuda::StreamBackend::Watchers::iterator watcher_;
  cuda::Stream stream_ = cuda::make_stream(cuda::Priority::urgent);
  cuda::Event inputs_ready_ = cuda::make_event();
  std::deque<Operation> running_;  ///< the operations that the host has not yet seen end
  std::vector<cuda::Event> spare_events_;
  int64_t ended_ = 0;
  ncclComm_t comm_ = nullptr;
};

std::unique_ptr<Communicator> connect(Backend& gpu, Communicator& host, Backend& host_memory) {
  // Communicators on one GPU can deadlock unless their kernels start in one order on all ranks. We issue them in one
  // order, from one thread; this has NCCL 2.26 and later keep it across streams.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  setenv("NCCL_NVLS_ENABLE", "0", 0);  // a reduction inside an NVSwitch is not promised to be deterministic
  return std::make_unique<NcclCommunicator>(static_cast<cuda::StreamBackend&>(gpu), host, share_id(host, host_memory));
}

class PlainDeviceMemory : public SystemMemory {
 public:
  void* acquire(int64_t bytes) override {
    void* segment = nullptr;
    check(cudaMalloc(&segment, bytes));
    return segment;
  }
  void release(void* segment, int64_t /*bytes*/) noexcept override {
    cuda::Destroyer<cudaFree>()(static_cast<std::byte*>(segment));
  }
};

std::unique_ptr<SystemMemory> make_device_memory() { return std::make_unique<PlainDeviceMemory>(); }

/// The version of the NCCL library that was loaded, which may be older than the header.
int loaded_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version));
  return version;
}

bool keeps_launch_order() { return loaded_version() >= kFirstVersionWithLaunchOrder; }

std::string versions() {
  const int version = loaded_version();
  return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace
}  // namespace lockstep

extern "C" const lockstep::NcclModule lockstep_nccl_module{lockstep::connect, lockstep::make_device_memory,
                                                           lockstep::keeps_launch_order, lockstep::versions};
