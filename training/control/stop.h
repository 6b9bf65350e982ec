#pragma once

#include <functional>

#include "core/system/stopwatch.h"
#include "parallel/world.h"
#include "training/config/config.h"
#include "training/control/status.h"

namespace lockstep {

/// Installs the signal handlers for a graceful stop. Call it first of all: until then SIGUSR1, SIGTERM and SIGINT end
/// the process. Unless they are ignored or handled already, it also catches SIGHUP, SIGUSR2 and SIGXCPU, and SIGXFSZ so
/// that a write beyond `ulimit -f` only fails.
void catch_stop_signals();

std::filesystem::path kill_switch_path(const RunConfig& run);
bool has_kill_switch(const RunConfig& run);

/// Decides when to save and stop. Whatever any one rank sees (the kill switch file, a signal or the time limit) is
/// all-reduced, so that all ranks stop at the same step.
class StopControl {
 public:
  /// The time limit counts from now. `run` and `world` must outlive this object.
  StopControl(const RunConfig& run, World& world) : run_(run), world_(world) {}

  /// From now on the job also stops when `has_moved` returns true on rank 0.
  void watch_folder(std::function<bool()> has_moved) { has_folder_moved_ = std::move(has_moved); }

  /// Checks every cause, and returns whether the job is to stop. Once true, it stays true. Collective over all ranks.
  bool poll();
  /// Like `poll`, for the end of a step, where `run.exit_interval` is checked too.
  bool poll_after(int64_t step) { return agree(run_.exit_interval > 0 && step % run_.exit_interval == 0); }
  /// Call it after each step. The time limit can stop the job only after the first call, or a job that starts slowly
  /// would be resumed for ever without training.
  void note_progress() { has_stepped_ = true; }
  /// Stops the job for a callback. Every rank must call it, with the same reason.
  void request(const std::string& reason);

  Cause cause() const { return cause_; }
  std::string reason() const;

 private:
  bool agree(bool at_exit_interval);

  const RunConfig& run_;
  World& world_;
  std::function<bool()> has_folder_moved_;
  Stopwatch since_start_;
  std::optional<Stopwatch> since_look_;
  bool has_stepped_ = false;
  Cause cause_ = Cause::none;
  std::string requested_for_;
};

}  // namespace lockstep
