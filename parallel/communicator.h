#pragma once

#include <span>

#include "core/queue_clock.h"
#include "core/tensor.h"
#include "parallel/grid.h"

namespace lockstep {

/// One side of a point-to-point message.
struct Transfer {
  enum class Direction : std::uint8_t { send, receive };
  Direction direction;
  int peer;  ///< its rank in the communicator
  Tensor tensor;
};

/// The collectives that a group will run. NCCL sets buffers aside for each pattern and pair of ranks at its first use.
struct GroupUse {
  enum class Exchange : std::uint8_t {
    none,
    neighbours,  ///< with the previous and the next member
    ring,        ///< the same, and between the last and the first
    all_to_all,
  };
  bool all_reduce = false;
  bool reduce_scatter = false;
  bool all_gather = false;
  bool sums_integers = false;  ///< its reductions also take int64
  Exchange exchange = Exchange::none;
  int64_t typical_bytes = 0;  ///< the usual size of a tensor in the group's collectives
};

/// A process group: asynchronous collectives and point-to-point messages on contiguous device tensors.
///
/// Every member must start the same collectives in the same order. Each begins after the ops queued so far and overlaps
/// later ones; its tensors must stay alive and untouched until `wait`. They finish in the order started.
class Communicator {
 public:
  /// The handle of a started operation, for `wait`.
  enum class Ticket : int64_t {};

  virtual ~Communicator() = default;

  Axis place() const { return place_; }
  int rank() const { return place_.rank; }
  int size() const { return place_.size; }
  /// The group's ranks as text for messages, in the world's numbering: "ranks 0 and 4".
  const std::string& members() const { return members_; }

  /// In-place all-reduce (sum) of a real or int64 tensor. Every member gets the same bits, and so does every run.
  virtual Ticket start_all_reduce(const Tensor& tensor) = 0;
  /// In-place reduce-scatter. `tensor` is size() equal parts: rank r gets the sum of part r, and its other parts become
  /// undefined.
  virtual Ticket start_reduce_scatter(const Tensor& tensor) = 0;
  /// In-place all-gather. `tensor` is size() equal parts, of which rank r has filled part r. Fills the others.
  virtual Ticket start_all_gather(const Tensor& tensor) = 0;
  /// Posts sends and receives as one batch, for pipeline messages or an all-to-all. Between two ranks, messages match
  /// in order; a send ends only once it is received.
  virtual Ticket start_exchange(std::span<const Transfer> transfers) = 0;

  /// Makes later ops see the result of this operation and of all earlier ones. On a GPU the host does not block.
  virtual void wait(Ticket ticket) = 0;
  /// A hint that the caller will compute before it waits, so the transport should make progress in the background.
  virtual void progress_in_background() {}
  /// Whether operations are asynchronous. False if every operation has ended when its start returns.
  virtual bool overlaps() const { return true; }
  /// A clock for timing this communicator's operations, which form a queue of their own. Nothing may be in flight.
  virtual std::unique_ptr<QueueClock> make_clock() { return make_host_clock(); }

  void all_gather(const Tensor& tensor) { wait(start_all_gather(tensor)); }

 protected:
  explicit Communicator(Axis place, std::string members = {}) : place_(place), members_(std::move(members)) {}

 private:
  Axis place_;
  std::string members_;
};

}  // namespace lockstep
