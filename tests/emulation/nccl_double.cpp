// The part of NCCL that the product uses, defined against its real header, over MPI.
//
// An operation blocks its process until every peer has joined, sends are never buffered, and all of a process's
// operations run in the order issued. So a job that finishes here has one issue order across its communicators.
// Before version 2.26 it is the caller who must keep that order.
#include "tests/emulation/nccl_double.h"

#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <set>
#include <utility>
#include <vector>

#include "core/cuda/runtime.h"
#include "core/dtype.h"
#include "core/system/stopwatch.h"
#include "parallel/mpi/mpi_handles.h"
#include "tests/emulation/machine.h"

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's header names it
  int rank = 0;
  int tag = 0;
  std::vector<int> processes;
};

namespace {

using namespace lockstep;
using namespace lockstep::emulation;

struct Message {
  bool sends;
  void* data;
  int64_t bytes;
  int process;
  int tag;
};

struct Id {
  int root_process;
  int tag;
};

struct Group {
  int depth = 0;
  cudaStream_t stream = nullptr;
  ncclComm_t comm = nullptr;
  std::vector<Message> messages;
};
Group group;

void deliver(const std::vector<Message>& messages) {
  std::vector<MPI_Request> requests(messages.size());
  std::vector<MPI_Status> statuses(messages.size());
  for (size_t i = 0; i < messages.size(); ++i) {
    const auto& [sends, data, bytes, process, tag] = messages[i];
    if (sends) {
      MPI_Issend(data, static_cast<int>(bytes), MPI_BYTE, process, tag, MPI_COMM_WORLD, &requests[i]);
    } else {
      MPI_Irecv(data, static_cast<int>(bytes), MPI_BYTE, process, tag, MPI_COMM_WORLD, &requests[i]);
    }
  }
  const Stopwatch watch;
  poll_until([&] {
    require_rule(watch.seconds() < 120, "every operation needs its match on the peers, in the same order");
    int done = 0;
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, statuses.data());
    return done != 0;
  });
  for (size_t i = 0; i < messages.size(); ++i) {
    int bytes = 0;
    if (!messages[i].sends) MPI_Get_count(&statuses[i], MPI_BYTE, &bytes);
    require_rule(messages[i].sends || bytes == messages[i].bytes, "both sides must pass the same count");
  }
}

/// Every member's `bytes` at `own`, one after another.
std::vector<std::byte> gather(const ncclComm& comm, const void* own, int64_t bytes) {
  std::vector<std::byte> all(comm.processes.size() * bytes);
  std::vector<Message> messages;
  std::byte* next = all.data();
  for (const int process : comm.processes) {
    messages.push_back({true, const_cast<void*>(own), bytes, process, comm.tag});
    messages.push_back({false, std::exchange(next, next + bytes), bytes, process, comm.tag});
  }
  deliver(messages);
  return all;
}

ncclResult_t issue(cudaStream_t stream, std::function<void()> work) {
  if (!nccl_double().cuda_failure.empty()) return ncclUnhandledCudaError;
  static const cuda::Event previous = cuda::make_event();
  static int64_t issued = 0;
  static int64_t latest_run = 0;
  if (machine().nccl_version >= NCCL_VERSION(2, 26, 0)) cudaStreamWaitEvent(stream, previous.get(), 0);
  enqueue(stream, [number = ++issued, work = std::move(work)] {
    require_rule(std::exchange(latest_run, number) < number, "communicators' kernels must start in one order");
    work();
  });
  cudaEventRecord(previous.get(), stream);
  return ncclSuccess;
}

/// The planted fault: the last member, and no other, gets one wrong bit in each result.
void plant_fault(const ncclComm& comm, void* result, int64_t bytes) {
  if (machine().fault != Fault::wrong_collectives || comm.rank + 1 < std::ssize(comm.processes) || bytes == 0) return;
  static_cast<std::byte*>(result)[bytes - 1] ^= std::byte{1};
}

int64_t bytes_of(size_t count, ncclDataType_t type) {
  if (type == ncclUint64) return static_cast<int64_t>(count) * 8;
  require_rule(type == ncclUint8 || type == ncclBfloat16 || type == ncclFloat16 || type == ncclFloat32,
               "only five types are emulated");
  return static_cast<int64_t>(count) * (type == ncclFloat32 ? 4 : type == ncclUint8 ? 1 : 2);
}

/// Rounds at every hop, as a ring does.
template <class T>
void sum_parts(const std::vector<std::byte>& parts, void* out, size_t count) {
  const auto* terms = reinterpret_cast<const T*>(parts.data());
  auto* sums = static_cast<T*>(out);
  std::copy_n(terms, count, sums);
  for (size_t i = count; i < parts.size() / sizeof(T); ++i) {
    using Sum = std::conditional_t<std::is_integral_v<T>, T, float>;
    sums[i % count] = static_cast<T>(static_cast<Sum>(sums[i % count]) + static_cast<Sum>(terms[i]));
  }
}

auto summer_of(ncclDataType_t type) {
  if (type == ncclUint64) return sum_parts<uint64_t>;
  return type == ncclFloat32 ? sum_parts<float> : type == ncclBfloat16 ? sum_parts<BFloat16> : sum_parts<Float16>;
}

ncclResult_t add_message(bool sends, void* data, int64_t bytes, int peer, ncclComm_t comm, cudaStream_t stream) {
  require_device_memory(data, bytes);
  require_rule(peer >= 0 && peer < std::ssize(comm->processes), "a peer must be a rank of the communicator");
  ncclGroupStart();
  if (sends) nccl_double().patterns.insert("send to process " + std::to_string(comm->processes[peer]));
  group.stream = stream;
  group.comm = comm;
  group.messages.push_back({sends, data, bytes, comm->processes[peer], comm->tag});
  return ncclGroupEnd();
}

}  // namespace

NcclDouble& lockstep::emulation::nccl_double() {
  static NcclDouble instance;
  return instance;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error" : "an emulated error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return nccl_double().cuda_failure.c_str(); }

ncclResult_t ncclGetVersion(int* version) {
  *version = machine().nccl_version;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  int processes = 0;
  Id own{};
  MPI_Comm_size(MPI_COMM_WORLD, &processes);
  MPI_Comm_rank(MPI_COMM_WORLD, &own.root_process);
  own.tag = 100 + made++ * processes + own.root_process;
  std::memcpy(id->internal, &own, sizeof(own));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId unique_id, int rank) {
  Id id{};
  std::memcpy(&id, unique_id.internal, sizeof(id));
  int process = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &process);
  std::vector<int> processes(ranks);
  if (process == id.root_process) {
    processes.at(rank) = process;
    for (int joined = 1; joined < ranks; ++joined) {
      std::array<int, 2> member{};
      deliver({{false, member.data(), sizeof(member), MPI_ANY_SOURCE, id.tag}});
      processes.at(member[0]) = member[1];
    }
    for (const int member : processes) {
      if (member != process) deliver({{true, processes.data(), ranks * int64_t{sizeof(int)}, member, id.tag}});
    }
  } else {
    std::array member = {rank, process};
    deliver({{true, member.data(), sizeof(member), id.root_process, id.tag}});
    deliver({{false, processes.data(), ranks * int64_t{sizeof(int)}, id.root_process, id.tag}});
  }
  *comm = new ncclComm{rank, id.tag, processes};

  const auto gpu = static_cast<std::byte>(machine().current_gpu);
  const std::vector<std::byte> gpus = gather(**comm, &gpu, 1);
  require_rule(std::ssize(std::set(gpus.begin(), gpus.end())) == ranks,
               "each rank of a communicator needs a GPU of its own");
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) {
  *error = machine().network_is_down ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  require_rule(op == ncclSum && type != ncclUint8, "only sums of floats are emulated");
  require_device_memory(in, bytes_of(count, type));
  require_device_memory(out, bytes_of(count, type));
  nccl_double().patterns.insert("all-reduce");
  return issue(stream, [=, members = *comm] {
    summer_of(type)(gather(members, in, bytes_of(count, type)), out, count);
    plant_fault(members, out, bytes_of(count, type));
  });
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  const int64_t part = bytes_of(count, type);
  const int64_t whole = part * std::ssize(comm->processes);
  require_rule(op == ncclSum && type != ncclUint8, "only sums of floats are emulated");
  require_device_memory(in, whole);
  require_device_memory(out, part);
  const int64_t offset = static_cast<std::byte*>(out) - static_cast<const std::byte*>(in);
  require_rule(offset <= -part || offset >= whole || offset == comm->rank * part,
               "in place, a rank's output must be its own part of the input");
  nccl_double().patterns.insert("reduce-scatter");
  return issue(stream, [=, members = *comm] {
    std::vector<std::byte> sums(whole);
    summer_of(type)(gather(members, in, whole), sums.data(), count * members.processes.size());
    std::memcpy(out, sums.data() + members.rank * part, part);
    plant_fault(members, out, part);
  });
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const int64_t part = bytes_of(count, type);
  const int64_t whole = part * std::ssize(comm->processes);
  require_device_memory(in, part);
  require_device_memory(out, whole);
  const int64_t offset = static_cast<const std::byte*>(in) - static_cast<std::byte*>(out);
  require_rule(offset <= -part || offset >= whole || offset == comm->rank * part,
               "in place, a rank's input must be its own part of the output");
  nccl_double().patterns.insert("all-gather");
  return issue(stream, [=, members = *comm] {
    std::ranges::copy(gather(members, in, part), static_cast<std::byte*>(out));
    plant_fault(members, out, whole);
  });
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_message(true, const_cast<void*>(data), bytes_of(count, type), peer, comm, stream);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return add_message(false, data, bytes_of(count, type), peer, comm, stream);
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require_rule(group.depth > 0, "a group must be started before it is ended");
  if (--group.depth > 0 || group.messages.empty()) return ncclSuccess;
  return issue(group.stream, [messages = std::exchange(group.messages, {}), members = *group.comm] {
    deliver(messages);
    for (const Message& message : messages) {
      if (!message.sends) plant_fault(members, message.data, message.bytes);
    }
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
