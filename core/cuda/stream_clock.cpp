#include "core/cuda/stream_clock.h"

#include <deque>
#include <utility>
#include <vector>

namespace lockstep::cuda {
namespace {

class StreamClock : public QueueClock {
 public:
  explicit StreamClock(StreamSource stream) : stream_(std::move(stream)), last_(record()) {
    check(cudaStreamSynchronize(stream_()));
    last_seconds_ = host_seconds();
  }

  void mark() override { marks_.push_back(record()); }

  std::optional<double> take() override {
    if (marks_.empty()) return std::nullopt;
    const cudaError_t state = cudaEventQuery(marks_.front().get());
    if (state == cudaErrorNotReady) return std::nullopt;
    check(state);
    // From mark to mark, since a float could not hold the time from the first one precisely.
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, last_.get(), marks_.front().get()));
    spare_.push_back(std::exchange(last_, std::move(marks_.front())));
    marks_.pop_front();
    return last_seconds_ += milliseconds / 1e3;
  }

  void wait() override { check(cudaStreamSynchronize(stream_())); }

 private:
  Event record() {
    if (spare_.empty()) {
      cudaEvent_t timed = nullptr;
      check(cudaEventCreateWithFlags(&timed, cudaEventDefault));
      spare_.emplace_back(timed);
    }
    Event event = std::move(spare_.back());
    spare_.pop_back();
    check(cudaEventRecord(event.get(), stream_()));
    return event;
  }

  StreamSource stream_;
  std::vector<Event> spare_;
  std::deque<Event> marks_;
  Event last_;  ///< the last one taken
  double last_seconds_ = 0;
};

}  // namespace

std::unique_ptr<QueueClock> make_stream_clock(StreamSource stream) {
  return std::make_unique<StreamClock>(std::move(stream));
}

}  // namespace lockstep::cuda
