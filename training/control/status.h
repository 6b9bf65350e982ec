// status.json: what a run is doing, for people, scripts and the supervisor.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/integer.h"

namespace lockstep {

enum class RunState : std::uint8_t { running, stopped, finished, failed };

/// Why a job ended. If several causes hold at once, the earliest in this list is reported.
enum class Cause : std::uint8_t {
  none,
  folder_moved,
  kill_switch,
  sigterm,
  sigint,
  sighup,
  sigusr1,
  sigusr2,
  sigxcpu,
  time_limit,
  callback,
  exit_interval,
  train_iters,
  early_stopping,
  diverged,
  hang,
  error
};

/// The cause's name in status.json. `cause` must not be `none`.
std::string name_of(Cause cause);

/// Whether the stop was meant to be followed by another job.
inline bool asks_for_resume(Cause cause) { return cause == Cause::sigusr1 || cause == Cause::time_limit; }

struct Status {
  RunState state = RunState::running;
  int64_t step = 0;
  Cause cause = Cause::none;
  std::string reason;
};

inline Status finished_at(int64_t step) {
  return {RunState::finished, step, Cause::train_iters, "reached training.train_iters"};
}

std::filesystem::path status_path(const std::filesystem::path& run_dir);
void write_status(const std::filesystem::path& run_dir, const Status& status);
/// Returns nothing if status.json is missing or cannot be read.
std::optional<Status> read_status(const std::filesystem::path& run_dir);

}  // namespace lockstep
