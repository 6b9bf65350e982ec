#include "training/control/stop.h"

#include <algorithm>
#include <array>
#include <csignal>

#include "core/error.h"
#include "core/system/signals.h"

namespace lockstep {

void catch_stop_signals() {
  catch_signals({SIGUSR1, SIGTERM, SIGINT});
  catch_signals_left_at_default({SIGHUP, SIGUSR2, SIGXCPU, SIGXFSZ});
}

std::filesystem::path kill_switch_path(const RunConfig& run) {
  return run.kill_switch_path.empty() ? std::filesystem::path(run.dir) / "STOP"
                                      : std::filesystem::path(run.kill_switch_path);
}

bool has_kill_switch(const RunConfig& run) {
  std::error_code error;
  return std::filesystem::exists(kill_switch_path(run), error);
}

bool StopControl::poll() { return agree(false); }

void StopControl::request(const std::string& reason) {
  if (cause_ == Cause::none || cause_ > Cause::callback) cause_ = Cause::callback;
  requested_for_ = reason;
}

bool StopControl::agree(bool at_exit_interval) {
  // Ranks other than 0 look for the kill switch at most once a second: thousands of ranks looking at every step would
  // burden a shared file system.
  const bool looks = world_.rank() == 0 || !since_look_ || since_look_->seconds() > 1;
  if (looks) since_look_.emplace();
  const double minutes = run_.exit_duration_in_mins;

  std::array<double, static_cast<size_t>(Cause::exit_interval) + 1> votes{};
  const auto vote = [&](Cause cause, bool holds) { votes.at(static_cast<size_t>(cause)) += holds ? 1 : 0; };
  vote(cause_, cause_ != Cause::none);
  vote(Cause::folder_moved, world_.rank() == 0 && has_folder_moved_ && has_folder_moved_());
  vote(Cause::kill_switch, looks && has_kill_switch(run_));
  vote(Cause::sigterm, has_caught(SIGTERM));
  vote(Cause::sigint, has_caught(SIGINT));
  vote(Cause::sighup, has_caught(SIGHUP));
  vote(Cause::sigusr1, has_caught(SIGUSR1));
  vote(Cause::sigusr2, has_caught(SIGUSR2));
  vote(Cause::sigxcpu, has_caught(SIGXCPU));
  vote(Cause::time_limit, has_stepped_ && minutes > 0 && since_start_.seconds() >= 60 * minutes);
  vote(Cause::exit_interval, at_exit_interval);
  world_.sum(votes);

  const auto* first = std::ranges::find_if(votes, [](double count) { return count > 0; });
  if (first != votes.end()) cause_ = static_cast<Cause>(first - votes.begin());
  return cause_ != Cause::none;
}

std::string StopControl::reason() const {
  switch (cause_) {
    case Cause::folder_moved:
      return fmt::format("{} was moved away and back", run_.dir);
    case Cause::kill_switch:
      return fmt::format("the kill switch {} exists", kill_switch_path(run_).string());
    case Cause::sigterm:
    case Cause::sigint:
    case Cause::sighup:
    case Cause::sigusr1:
    case Cause::sigusr2:
    case Cause::sigxcpu:
      return "received the signal " + name_of(cause_);
    case Cause::time_limit:
      return fmt::format("reached the time limit, run.exit_duration_in_mins = {}", run_.exit_duration_in_mins);
    case Cause::callback:
      return requested_for_;
    case Cause::exit_interval:
      return fmt::format("reached a multiple of run.exit_interval = {}", run_.exit_interval);
    default:
      return {};
  }
}

}  // namespace lockstep
