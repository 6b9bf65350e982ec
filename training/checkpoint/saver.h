#pragma once

#include <functional>
#include <future>
#include <set>

#include "monitoring/log.h"
#include "training/checkpoint/retention.h"
#include "training/checkpoint/shards.h"
#include "training/trainer.h"

namespace lockstep {

/// Writes a trainer's distributed checkpoints. Every rank writes and syncs its own files in a temporary folder. Once
/// all have succeeded, rank 0 commits the checkpoint by renaming that folder, and only then prunes old ones. Every
/// method is collective over all ranks. A failure on any rank is thrown on all, and costs no earlier checkpoint.
///
/// In an asynchronous save, background threads do the I/O and never communicate: the ranks agree in `poll`, on their
/// main threads.
class Saver {
 public:
  struct Request {
    Manifest manifest;  ///< the saver adds the files, the shapes, the digest and the trainer's named state
    bool in_background = false;
    Standing standing;
    std::shared_ptr<const Attachments> attachments;
    /// Optional, and called on all ranks together. The checkpoint is committed only once this returns true. With
    /// `waits`, it must block until it can return true.
    std::function<bool(bool waits)> may_commit;
    WholeTensors initial;  ///< this rank's tensors of `kInitialKind`
  };

  /// Everything passed by reference must outlive the saver.
  Saver(CheckpointStore store, const Retention& retention, RankContext& rank, Trainer& trainer, Log& log);

  /// Optional. Allocates the host snapshot for asynchronous saves, and faults its pages in on a thread while training
  /// goes on, so that the first save pauses no longer than the others.
  void expect_background_saves() { has_snapshot_memory(); }

  /// Saves the trainer's state. It first waits for an earlier save, and fails if replicated state differs between
  /// ranks. An asynchronous save returns once the state is copied to host memory; if there is no room for that copy, it
  /// warns and blocks.
  void save(Request request);
  /// Advances an asynchronous save, without waiting for the disk. Call it after every step.
  void poll();
  /// Waits until the save in flight, if there is one, is committed.
  void finish();
  /// Abandons any save in flight, and from now on saves in `store`. Returns whether `store` already has `step`.
  bool relocate(CheckpointStore store, int64_t step);

  /// The steps that have been committed since this was last asked, with their folders.
  std::vector<std::pair<int64_t, std::filesystem::path>> take_committed() { return std::exchange(committed_, {}); }

  /// The size of the last completed checkpoint. Only rank 0 knows it.
  int64_t bytes_written() const { return request_.manifest.bytes(); }

 private:
  enum class Phase : std::uint8_t { idle, writing, committing };

  bool may_end_phase(bool waits) const;
  bool has_snapshot_memory();
  void take_snapshot();
  void write_own_files();
  void commit();
  void end_phase();
  void gather_files();
  void prune();
  void report() const;
  void report_pruning();

  CheckpointStore store_;
  Retention retention_;
  Trainer& trainer_;
  World& world_;
  Backend& backend_;
  Log& log_;
  std::string job_name_;
  std::vector<StateBuffer> buffers_;
  std::vector<ShardPlan> plans_;  ///< one for each buffer; the first is the weights'
  std::unique_ptr<Backend> host_memory_;
  std::optional<bool> can_snapshot_;
  /// The host copy of the state: all the fp32 elements that this rank writes, kind by kind. It is kept between saves,
  /// because page faults on fresh memory would lengthen every pause.
  Buffer snapshot_;
  std::future<void> faulting_in_;
  std::set<std::string> warned_of_;
  std::vector<std::pair<int64_t, std::filesystem::path>> committed_;

  // The save in flight. `task_` owns these members until it has ended.
  Request request_;
  std::filesystem::path draft_;
  Manifest own_;
  std::vector<int64_t> deleted_;
  std::vector<std::string> warnings_;
  double seconds_ = 0;
  double paused_seconds_ = 0;
  Phase phase_ = Phase::idle;
  std::future<void> task_;  ///< declared last, so that it is joined before the other members are destroyed
};

}  // namespace lockstep
