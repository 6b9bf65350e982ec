#include "parallel/mpi/mpi_communicator.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "parallel/world.h"

namespace lockstep {
namespace {

using Direction = Transfer::Direction;

constexpr int64_t kLongestMessage = kGiB;  // MPI's counts are ints

/// The bytes that a reduction sends to each member in one round. A piece of 1 MiB in all is summed while it is still in
/// cache; large groups need more, or the messages get too short.
int64_t slice_bytes(int members) { return round_up(std::max<int64_t>(kMiB / members, 32768), 64); }

/// out = the sum of `terms`, in fp32 and in their order. There are at least two terms, and one of them may be `out`.
template <class T>
void sum_in_order(std::span<const Tensor> terms, const Tensor& out) {
  constexpr int64_t kBlock = 256;
  constexpr int64_t kLine = 64 / sizeof(T);
  std::array<float, kBlock> sums{};
  for (int64_t first = 0; first < out.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, out.size() - first);
    T* const totals = out.data<T>() + first;
    for (int64_t i = 0; i < kBlock; i += kLine) __builtin_prefetch(totals + 4 * kBlock + i);  // the rest is in cache
    const T* values = terms.front().data<T>() + first;
    for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<float>(values[i]);
    for (const Tensor& term : terms.subspan(1, terms.size() - 2)) {
      values = term.data<T>() + first;
      for (int64_t i = 0; i < count; ++i) sums[i] += static_cast<float>(values[i]);
    }
    values = terms.back().data<T>() + first;
    for (int64_t i = 0; i < count; ++i) totals[i] = static_cast<T>(sums[i] + static_cast<float>(values[i]));
  }
}

/// own += each of the other terms, modulo 2⁶⁴. `own` is one of `terms`.
void sum_integers(std::span<const Tensor> terms, const Tensor& own) {
  auto* totals = own.data<uint64_t>();
  for (const Tensor& term : terms) {
    const auto* values = term.data<uint64_t>();
    for (int64_t i = 0, count = term == own ? 0 : own.size(); i < count; ++i) totals[i] += values[i];
  }
}

bool can_sum(const Tensor& tensor) { return is_real(tensor.dtype()) || tensor.dtype() == DType::int64; }

}  // namespace

/// A mark is an operation without messages, which reads the time when its turn comes, on whichever thread that is.
class MpiCommunicator::Clock : public QueueClock {
 public:
  explicit Clock(MpiCommunicator& group) : group_(group) {}

  void mark() override {
    group_.enqueue({"a mark", 1, [times = times_](int64_t /*round*/) { times->mark(); }});
  }
  std::optional<double> take() override {
    const auto lock = group_.progress_.lock();
    return times_->take();
  }

 private:
  MpiCommunicator& group_;
  std::shared_ptr<QueueClock> times_ = make_host_clock();
};

int64_t MpiCommunicator::staging_bytes(int members) { return members * slice_bytes(members); }

MpiCommunicator::MpiCommunicator(MpiComm comm, std::string members, Backend& backend, MpiProgress& progress)
    : Communicator(comm.place(), std::move(members)),
      comm_(std::move(comm)),
      progress_(progress),
      heartbeat_(backend.heartbeat()),
      staging_(backend.allocate(kCommunicatorMemory, DType::byte, size(), slice_bytes(size()))) {
  const auto lock = progress_.lock();
  progress_.add(*this);
}

MpiCommunicator::~MpiCommunicator() {
  const auto lock = progress_.lock();
  progress_.remove(*this);
  const MpiComm freed = std::move(comm_);
}

Communicator::Ticket MpiCommunicator::start_all_reduce(const Tensor& tensor) {
  require(can_sum(tensor), "cannot sum {}", tensor.describe());
  // Piece by piece, a reduce-scatter in one round and an all-gather in the next.
  const int64_t piece_size = staging_.bytes() / size_of(tensor.dtype());
  return enqueue({"an all-reduce", 2 * ceil_div(tensor.size(), piece_size),
                  [this, whole = tensor.flat(), piece_size](int64_t round) {
                    const int64_t first = round / 2 * piece_size;
                    const Tensor piece = whole.slice_cols(first, std::min(piece_size, whole.size() - first));
                    if (round % 2 == 0) {
                      post_scatter([&](int member) { return slice(piece, member); });
                    } else {
                      sum_own_slice(slice(piece, rank()));
                      post_gather(piece);
                    }
                  }});
}

Communicator::Ticket MpiCommunicator::start_reduce_scatter(const Tensor& tensor) {
  require(can_sum(tensor) && tensor.size() % size() == 0, "cannot sum {} in {} parts", tensor.describe(), size());
  const Tensor parts = tensor.view(0, size(), tensor.size() / size());
  const int64_t width = staging_.cols() / size_of(tensor.dtype());
  const int64_t pieces = ceil_div(parts.cols(), width);
  return enqueue({"a reduce-scatter", pieces + 1, [this, parts, width, pieces](int64_t round) {
                    const auto slice_of = [&](int64_t piece, int member) {
                      return parts.slice_rows(member, 1).slice_cols(piece * width,
                                                                    std::min(width, parts.cols() - piece * width));
                    };
                    if (round > 0) sum_own_slice(slice_of(round - 1, rank()));
                    if (round < pieces) post_scatter([&](int member) { return slice_of(round, member); });
                  }});
}

Communicator::Ticket MpiCommunicator::start_all_gather(const Tensor& tensor) {
  require(tensor.size() % size() == 0, "{} is not {} equal parts", tensor.describe(), size());
  return enqueue({"an all-gather", 1, [this, whole = tensor.flat()](int64_t /*round*/) { post_gather(whole); }});
}

Communicator::Ticket MpiCommunicator::start_exchange(std::span<const Transfer> transfers) {
  // Synchronous sends make a schedule behave alike at every message size, and as it would with NCCL.
  return enqueue(
      {"a send or receive", 1, [this, all = std::vector(transfers.begin(), transfers.end())](int64_t /*round*/) {
         for (const Transfer& transfer : all) post(transfer, true);
       }});
}

void MpiCommunicator::wait(Ticket ticket) {
  // One `poll_until` for each round, so that a long operation that is making progress never backs off into sleeping.
  for (int64_t rounds = -1; !has_ended(ticket);) {
    poll_until([&] {
      const auto lock = progress_.lock();
      progress_.advance_all();
      if (finished_ >= static_cast<int64_t>(ticket)) return true;
      if (std::exchange(rounds, rounds_posted_) == rounds_posted_) return false;
      heartbeat_.begin(queue_.front().name, members());
      return true;
    });
  }
  heartbeat_.begin({});
}

void MpiCommunicator::progress_in_background() {
  const auto lock = progress_.lock();
  if (!queue_.empty()) progress_.hand_over();
}

std::unique_ptr<QueueClock> MpiCommunicator::make_clock() { return std::make_unique<Clock>(*this); }

bool MpiCommunicator::has_ended(Ticket ticket) const {
  const auto lock = progress_.lock();
  return finished_ >= static_cast<int64_t>(ticket);
}

bool MpiCommunicator::advance() {
  while (!queue_.empty()) {
    int arrived = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &arrived, MPI_STATUSES_IGNORE);
    if (arrived == 0) return true;
    requests_.clear();
    if (round_ < queue_.front().rounds) {
      queue_.front().post(round_++);
      ++rounds_posted_;
    } else {
      queue_.pop_front();
      round_ = 0;
      ++finished_;
    }
  }
  return false;
}

Communicator::Ticket MpiCommunicator::enqueue(Operation operation) {
  const auto lock = progress_.lock();
  queue_.push_back(std::move(operation));
  const auto ticket = static_cast<Ticket>(finished_ + std::ssize(queue_));
  advance();
  return ticket;
}

void MpiCommunicator::post(const Transfer& transfer, bool synchronous) {
  const Tensor tensor = transfer.tensor.flat();
  for (int64_t first = 0; first < tensor.bytes(); first += kLongestMessage) {
    const auto count = static_cast<int>(std::min(kLongestMessage, tensor.bytes() - first));
    MPI_Request* request = &requests_.emplace_back();
    if (transfer.direction == Direction::receive) {
      MPI_Irecv(tensor.data() + first, count, MPI_BYTE, transfer.peer, 0, comm_.get(), request);
    } else {
      const auto send = synchronous ? MPI_Issend : MPI_Isend;
      send(tensor.data() + first, count, MPI_BYTE, transfer.peer, 0, comm_.get(), request);
    }
  }
}

// In `post_scatter` and `post_gather` each rank starts with a different peer, so that no rank is everybody's first.

void MpiCommunicator::post_scatter(Piece piece) {
  for (int distance = 1; distance < size(); ++distance) {
    const int peer = (rank() + distance) % size();
    post({Direction::receive, peer, staged(piece(rank()), peer)});
    post({Direction::send, peer, piece(peer)});
  }
}

void MpiCommunicator::post_gather(const Tensor& whole) {
  for (int distance = 1; distance < size(); ++distance) {
    const int peer = (rank() + distance) % size();
    post({Direction::receive, peer, slice(whole, peer)});
    post({Direction::send, peer, slice(whole, rank())});
  }
}

void MpiCommunicator::sum_own_slice(const Tensor& own) const {
  std::vector<Tensor> terms(size(), own);
  for (int member = 0; member < size(); ++member) {
    if (member != rank()) terms[member] = staged(own, member);
  }
  if (own.dtype() == DType::int64) return sum_integers(terms, own);
  (own.dtype() == DType::fp32   ? sum_in_order<float>
   : own.dtype() == DType::bf16 ? sum_in_order<BFloat16>
                                : sum_in_order<Float16>)(terms, own);
}

Tensor MpiCommunicator::slice(const Tensor& whole, int member) const {
  const Range part = even_part(whole.size(), size(), member);
  return whole.slice_cols(part.begin, part.size());
}

Tensor MpiCommunicator::staged(const Tensor& own, int member) const {
  return {staging_.data(member), own.dtype(), 1, own.size()};
}

}  // namespace lockstep
