#pragma once

#include "monitoring/sinks.h"
#include "training/control/run_lock.h"
#include "training/control/status.h"
#include "training/origin.h"

namespace lockstep {

std::filesystem::path metrics_path(const std::filesystem::path& run_dir);
std::filesystem::path resolved_config_path(const std::filesystem::path& run_dir);
std::filesystem::path traces_path(const std::filesystem::path& run_dir);
std::filesystem::path fingerprints_path(const std::filesystem::path& run_dir);

/// The files under `run.dir`, but for what is in the checkpoints. Rank 0 writes them. Once training has begun, a
/// failure to write warns and goes on.
class RunFolder {
 public:
  /// Collective. Locks the folder if it is there; a new one is made only when there is something to put in it.
  /// Everything passed must outlive it.
  RunFolder(const Config& config, Job& job, Log& log);

  /// Collective. Whether this step's line lacks its validation loss.
  bool lacks_validation_at(int64_t step) const;

  /// Collective. Makes ready for training. A resume rewinds the metrics; for a new run an earlier one's files move to
  /// previous/N. Rank 0's `more_sinks` get the metrics too.
  void begin(const Origin& origin, const SinkList& more_sinks);
  /// Collective. For a job that ends without training.
  void end_at_once(const Status& status);

  /// Where the metrics go, once it has begun. Sync them before a checkpoint, which must not outlive its step's lines.
  Sinks& sinks() { return sinks_; }
  void record(const Status& status);
  /// A rank that fails alone writes this itself, since it is about to end the others.
  void record_failure(int64_t step, const std::exception& error);

 private:
  void lock();
  void on_first_rank(FunctionRef<void()> work) const;
  void set_aside_lost_steps(int64_t step) const;
  void set_aside_earlier_run();

  const Config& config_;
  Job& job_;
  Log& log_;
  std::filesystem::path path_;
  bool writes_;
  bool has_warned_ = false;
  std::optional<RunLock> lock_;
  Sinks sinks_;
};

/// A run whose gradients have stopped being finite. Starting it again would only repeat that.
class Divergence : public AgreedError {
 public:
  explicit Divergence(const std::string& message) : AgreedError(message, 1) {}
};

}  // namespace lockstep
