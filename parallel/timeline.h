#pragma once

#include <array>
#include <deque>
#include <exception>
#include <string_view>
#include <vector>

#include "core/backend.h"
#include "parallel/communicator.h"
#include "parallel/pipeline/schedule.h"

namespace lockstep {

/// What a rank's time goes to. Communication counts only while it holds up the computation.
enum class Phase : std::uint8_t {
  data,
  forward,
  backward,
  tensor_comm,
  context_comm,
  expert_comm,
  pipeline_comm,
  gradient_sums,   ///< the gradients' all-reduces and reduce-scatters
  weight_gathers,  ///< ZeRO's all-gathers of the weights
  agreement,       ///< the small collectives at a step's ends, in which ranks wait for the slowest
  optimizer,
  monitors,  ///< this phase and the next two also get the time of any scope nested inside them
  evaluation,
  checkpoint,
  other
};
inline constexpr std::array<std::string_view, 15> kPhaseNames = {
    "data",        "forward",       "backward",      "tensor_comm",    "context_comm",
    "expert_comm", "pipeline_comm", "gradient_sums", "weight_gathers", "agreement",
    "optimizer",   "monitors",      "evaluation",    "checkpoint",     "other"};
using PhaseSeconds = std::array<double, kPhaseNames.size()>;

/// What a trace says of a span. The texts must be string literals.
struct SpanLabel {
  std::string_view name;  ///< empty: the phase's
  std::string_view key;   ///< what `value` is; empty if there is none
  int64_t value = 0;
  std::optional<Action::Kind> action;  ///< if the span is a computation of the pipeline's schedule
};

/// An interval of one rank's time, in `host_seconds`.
struct Span {
  Phase phase = Phase::other;
  SpanLabel label;
  int track = 0;  ///< 0 is the device's queue, where spans nest; the others are communicators', where they do not
  double begin = 0;
  double end = 0;
};

/// Accounts for all of one rank's time, by the device's own clock. Each moment belongs to the innermost open scope's
/// phase, and outside all scopes to `other`. Nothing here is collective, and scopes never wait for the device.
class Timeline {
 public:
  /// Charges to `phase` the ops queued while it lives, and the time that the device stands idle meanwhile.
  class Scope {
   public:
    /// `track` is for a scope that starts one operation on that track's communicator, and nothing else.
    Scope(Timeline& timeline, Phase phase, const SpanLabel& label = {}, int track = 0);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Timeline& timeline_;
    int track_;
    bool is_hidden_;  ///< nested in a phase that gets the time of its inner scopes
  };

  explicit Timeline(Backend& backend);

  /// Gives a communicator a track of its own in recordings, and returns its number.
  int add_track(std::string_view name, Communicator& group);
  std::string_view track_name(int track) const { return track == 0 ? "compute" : tracks_.at(track - 1).name; }

  // `totals`, `start_recording` and `stop_recording` wait for the device, so call them between steps.

  /// Each phase's time since the timeline was made.
  PhaseSeconds totals();
  /// Keeps every span from now on. No scope may be open, here or at the stop.
  void start_recording();
  std::vector<Span> stop_recording();
  /// The number of spans kept so far. It does not wait for the device, and so misses the latest few.
  int64_t recorded() const { return std::ssize(spans_); }

 private:
  /// What happens at one of the clock's marks.
  struct Change {
    enum class Kind : std::uint8_t { enter, leave, none } kind = Kind::none;
    Span span;  ///< the one that is entered
  };
  struct Track {
    std::string_view name;
    Communicator* group;
    std::unique_ptr<QueueClock> clock;  ///< while recording
  };

  void mark(const Change& change);
  bool take_mark();
  void keep(const Span& span);
  void catch_up();
  void restart_clock();

  Backend& backend_;
  std::unique_ptr<QueueClock> clock_;
  std::vector<Track> tracks_;
  std::vector<Phase> scopes_;   ///< the scopes that are open on the host
  std::deque<Change> changes_;  ///< not yet reached by the device
  std::vector<Span> open_;      ///< the spans that are open on the device
  double now_ = 0;              ///< the time of the last mark that the device has reached
  PhaseSeconds totals_{};
  bool is_recording_ = false;
  std::vector<Span> spans_;
  std::exception_ptr failure_;  ///< a device error in a scope's destructor, which the next mark throws
};

}  // namespace lockstep
