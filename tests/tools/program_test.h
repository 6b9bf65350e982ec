// Tests of the program itself, as a user runs it.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/files.h"

namespace lockstep::test {

inline const std::string kTrain = "lockstep train a.yaml ";  // NOLINT(readability-identifier-naming): a constant

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

/// Works in a new folder that has `a.yaml`, a config for a few small steps, and its data, `text.txt`.
class ProgramTest : public testing::Test {
 protected:
  ProgramTest();

  /// A shell command, in which `lockstep` is the program and `mpirun` the launcher. `await COMMAND` repeats one until
  /// it succeeds, and `faulty COMMAND` runs one under tests/support/faults.cpp.
  Outcome shell(const std::string& command) const;
  /// Expects it to succeed.
  Outcome succeed(const std::string& command) const;
  /// Expects exit status 2 and a single error message, which contains `message`.
  void expect_refusal(const std::string& command, const std::string& message) const;

  std::vector<nlohmann::json> metrics(const std::string& run = "run") const;
  /// Without the rates and times, which vary, and the memory reports, of which each job makes its own.
  std::vector<nlohmann::json> exact_metrics(const std::string& run = "run") const;
  nlohmann::json status() const { return nlohmann::json::parse(read_bytes(folder.path("run/status.json"))); }
  /// What `inspect` says of a checkpoint's tensors, checksums included: those of one kind, or all.
  nlohmann::json tensors(const std::string& path, const std::string& kind = "") const;
  /// The names in run/checkpoints, a line each.
  std::string checkpoints() const { return succeed("ls run/checkpoints").out; }

  TemporaryFolder folder;
};

}  // namespace lockstep::test
