#include "parallel/pipeline/executor.h"

#include <deque>
#include <map>
#include <tuple>

#include "parallel/timeline.h"

namespace lockstep {
namespace {

using enum Action::Kind;

SpanLabel label_of(const Action& action) {
  const char* half = action.kind == backward_input    ? "backward_input"
                     : action.kind == backward_weight ? "backward_weight"
                                                      : "";
  return {half, "microbatch", action.microbatch, action.kind};
}

class Executor {
 public:
  Executor(StageWork& work, Communicator& pipeline, Timeline& timeline)
      : work_(work), pipeline_(pipeline), timeline_(timeline) {}

  /// Starts one group of sends and receives.
  void post(std::span<const Action> actions) {
    std::vector<Transfer> transfers;
    Group& group = in_flight_.emplace_back();
    ++posted_;
    for (const Action& action : actions) {
      const int peer = action.peer_of(pipeline_.place());
      if (action.is_send()) {
        transfers.push_back(
            {Transfer::Direction::send, peer, group.sent.emplace_back(take(action, action.kind).buffer)});
      } else {
        const Message& message = messages_[key_of(action, action.kind)] = {work_.allocate_message(action), posted_};
        transfers.push_back({Transfer::Direction::receive, peer, message.buffer});
      }
    }
    group.ticket = pipeline_.start_exchange(transfers);
    pipeline_.progress_in_background();
    wait_for(posted_ - kGroupsInFlight);
  }

  /// Runs one forward or backward pass, once the message that it needs has arrived.
  void compute(const Action& action) {
    Message input = take(action, action.kind == forward ? receive_activation : receive_gradient);
    wait_for(input.group);
    const Timeline::Scope scope(timeline_, action.kind == forward ? Phase::forward : Phase::backward, label_of(action));
    Buffer output = work_.compute(action, std::move(input.buffer));
    if (output)
      messages_[key_of(action, action.kind == forward ? send_activation : send_gradient)] = {std::move(output)};
  }

  void finish() { wait_for(posted_); }

 private:
  using Key = std::tuple<Action::Kind, int64_t, int>;
  /// An activation or a gradient that is received and not yet used, or computed and not yet sent.
  struct Message {
    Buffer buffer;
    int64_t group = 0;  ///< the number of the group that receives it, counted from 1; 0 if it was computed here
  };
  /// Transfers that were posted together. It keeps the buffers that it sends alive until it has ended.
  struct Group {
    Communicator::Ticket ticket{};
    std::vector<Buffer> sent;
  };

  static Key key_of(const Action& action, Action::Kind transfer) { return {transfer, action.microbatch, action.chunk}; }

  Message take(const Action& action, Action::Kind transfer) {
    auto entry = messages_.extract(key_of(action, transfer));
    return entry ? std::move(entry.mapped()) : Message();
  }

  void wait_for(int64_t group) {
    for (; posted_ - std::ssize(in_flight_) < group; in_flight_.pop_front()) pipeline_.wait(in_flight_.front().ticket);
  }

  StageWork& work_;
  Communicator& pipeline_;
  Timeline& timeline_;
  std::map<Key, Message> messages_;
  std::deque<Group> in_flight_;
  int64_t posted_ = 0;
};

}  // namespace

void run_schedule(const Schedule& schedule, StageWork& work, Communicator& pipeline, Timeline& timeline) {
  Executor executor(work, pipeline, timeline);
  const Schedule actions = pipeline.overlaps() ? with_early_receives(schedule) : schedule;
  for (std::span<const Action> left = actions; !left.empty();) {
    const std::span<const Action> next = left.front().is_transfer() ? leading_group(left) : left.first(1);
    next.front().is_transfer() ? executor.post(next) : executor.compute(next.front());
    left = left.subspan(next.size());
  }
  executor.finish();
}

}  // namespace lockstep
