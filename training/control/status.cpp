#include "training/control/status.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/io/json.h"
#include "core/system/file.h"

namespace lockstep {

// NOLINTBEGIN(readability-identifier-naming): the macro's own variables
NLOHMANN_JSON_SERIALIZE_ENUM(RunState, {{RunState::running, "running"},
                                        {RunState::stopped, "stopped"},
                                        {RunState::finished, "finished"},
                                        {RunState::failed, "failed"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Cause, {{Cause::none, nullptr},
                                     {Cause::folder_moved, "folder_moved"},
                                     {Cause::kill_switch, "kill_switch"},
                                     {Cause::sigterm, "SIGTERM"},
                                     {Cause::sigint, "SIGINT"},
                                     {Cause::sighup, "SIGHUP"},
                                     {Cause::sigusr1, "SIGUSR1"},
                                     {Cause::sigusr2, "SIGUSR2"},
                                     {Cause::sigxcpu, "SIGXCPU"},
                                     {Cause::time_limit, "time_limit"},
                                     {Cause::callback, "callback"},
                                     {Cause::exit_interval, "exit_interval"},
                                     {Cause::train_iters, "train_iters"},
                                     {Cause::early_stopping, "early_stopping"},
                                     {Cause::diverged, "diverged"},
                                     {Cause::hang, "hang"},
                                     {Cause::error, "error"}})
// NOLINTEND(readability-identifier-naming)

std::string name_of(Cause cause) { return nlohmann::json(cause).get<std::string>(); }

std::filesystem::path status_path(const std::filesystem::path& run_dir) { return run_dir / "status.json"; }

void write_status(const std::filesystem::path& run_dir, const Status& status) {
  const nlohmann::ordered_json json = {
      {"state", status.state}, {"step", status.step}, {"reason", status.reason}, {"cause", status.cause}};
  const std::string text = dump_json(json) + "\n";
  try {
    write_file_atomically(status_path(run_dir), text);
  } catch (const std::runtime_error&) {
    // On a full disk, overwriting the old file in place may be the only way to record the final status.
    if (status.state == RunState::running || !(std::ofstream(status_path(run_dir)) << text << std::flush)) throw;
  }
}

std::optional<Status> read_status(const std::filesystem::path& run_dir) try {
  const nlohmann::json json = nlohmann::json::parse(read_file(status_path(run_dir)));
  return Status{json.at("state"), json.at("step"), json.at("cause"), json.at("reason")};
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace lockstep
