#pragma once

#include <filesystem>
#include <vector>

#include "parallel/world.h"
#include "training/checkpoint/manifest.h"

namespace lockstep {

inline constexpr const char* kManifestFile = "manifest.json";

/// Reads a checkpoint's manifest. Failures are InputErrors, whose messages speak of "its manifest.json".
Manifest read_manifest(const std::filesystem::path& checkpoint);

/// A checkpoint could not be written where it should go. The state that it was to hold is intact.
class SaveError : public AgreedError {
 public:
  explicit SaveError(const std::string& message) : AgreedError(message, 1) {}
};

/// A run's `checkpoints` folder. A checkpoint is written in a temporary folder, its "draft", and is renamed to step-N
/// once it is complete. It is renamed again before it is deleted. So a step-N that does not verify was damaged after
/// the save.
class CheckpointStore {
 public:
  explicit CheckpointStore(const std::filesystem::path& run_dir) : path_(run_dir / "checkpoints") {}

  const std::filesystem::path& path() const { return path_; }
  /// The steps that have a checkpoint, newest first.
  std::vector<int64_t> steps() const;
  std::filesystem::path folder_of(int64_t step) const;
  /// The temporary folder in which a checkpoint is written. `job` is part of its name, so that surviving ranks of a
  /// killed job cannot write into it.
  std::filesystem::path draft_of(int64_t step, const std::string& job) const;

  /// Checks that this host sees every file in the draft, writes the manifest, and renames the draft to step-N.
  void commit(const std::filesystem::path& draft, const Manifest& manifest) const;
  /// Refuses, with the reason, a checkpoint that is a symbolic link or holds a file that no save wrote.
  void require_all_ours(int64_t step) const;
  void remove(int64_t step) const;
  /// Makes the folder, refuses one that cannot be written, and removes what a killed job left of saves and deletions.
  void prepare() const;
  /// Whether a checkpoint was ever committed here, even if all have been deleted since.
  bool has_had_one() const;
  /// Renames a damaged checkpoint, so that it is kept but never read or pruned. Returns its new path.
  std::filesystem::path set_aside(int64_t step) const;

  /// Where a LoRA or DPO run keeps the model that it began with, and the temporary folder in which that is put
  /// together. `commit_base` replaces an earlier copy.
  std::filesystem::path folder_of_base(const std::string& fingerprint) const { return path_ / base_name(fingerprint); }
  std::filesystem::path draft_of_base(const std::string& fingerprint) const;
  void commit_base(const std::string& fingerprint) const;
  static std::string base_name(const std::string& fingerprint) { return "base-" + fingerprint; }
  /// The store inside this one whose `folder_of_base` holds the teacher with this key. Each has its own, because models
  /// with one fingerprint can still differ.
  CheckpointStore of_teacher(const std::string& key) const;
  static std::filesystem::path teacher_name(const std::string& key) { return "teacher-" + key; }
  /// Where a DPO run keeps the log-probabilities of the reference that has this key.
  std::filesystem::path file_of_reference(const std::string& key) const {
    return path_ / ("reference-" + key + ".txt");
  }

  static bool names_a_checkpoint(const std::filesystem::path& folder);

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep
