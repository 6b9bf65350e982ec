// Where a job takes its weights from, and what that means for its config.
#pragma once

#include "training/weights/stored_model.h"

namespace lockstep {

/// What every checkpoint of a run records beside the training state.
struct CheckpointMetadata {
  std::string tokenizer;
  InitSource init_source;
  std::optional<BranchPoint> branch;
  std::shared_ptr<const Attachments> attachments;
  std::optional<TeacherRecord> teacher;
};

/// What a job starts from: a checkpoint to resume, a stored model, both (under LoRA), or neither (random weights).
struct ResumeState {
  std::optional<Checkpoint> resumed;   ///< the run's own newest good checkpoint, or else `run.branch_from`
  std::optional<StoredModel> initial;  ///< `model.init_from`, until the run has a checkpoint; under adapters, always
  std::vector<int64_t> damaged;        ///< the steps of the run's later checkpoints, which are damaged
  ModelTokenizer tokenizer;
  InitSource init_source;      ///< the weights that the run of `resumed` began with
  bool is_new_branch = false;  ///< `resumed` is another run's

  /// Whether the run has a checkpoint of its own.
  bool continues() const { return resumed && !is_new_branch; }
  bool has_weights() const { return resumed || initial; }
  Counters counters() const { return resumed ? resumed->manifest().counters : Counters(); }
  DataHistory history() const { return resumed ? resumed->manifest().data : DataHistory(); }
  /// Collective over `world`. The metadata for this job's checkpoints. It may read all initial weights for their
  /// checksum.
  CheckpointMetadata checkpoint_metadata(const Config& config, const Datasets& sets, World& world) const;

  /// Collective over `world`. Loads or draws every weight that does not come from the checkpoint `resumed`.
  void load_initial_weights(const Config& config, ParameterTable& table, World& world) const;
  /// Collective over `world`. After `load_initial_weights`, gives the table the weights that the run had before its
  /// first step, whatever checkpoint it resumes from.
  void load_first_weights(const Config& config, ParameterTable& table, World& world, Log& log) const;
  /// Collective over `world`. The stored model that the run began with; nothing if its weights were drawn.
  std::optional<StoredModel> first_model(const Config& config, World& world, Log& log) const;
};

/// Collective over `world`. Finds the checkpoint or model to start from, and resolves the parsed `config` with the keys
/// that it supplies. A config for another model is refused. The layout is resolved for `ranks`, by default the world's
/// size.
ResumeState find_resume_state(Config& config, Need need, World& world, Log& log,
                              std::optional<int> ranks = std::nullopt);
/// Like `find_resume_state`, as if `checkpoint` were the run's own newest. Collective over `world`.
ResumeState resume_state_at(Checkpoint checkpoint, Config& config, World& world, Log& log);

/// Like `find_resume_state`, as if the run had no checkpoint. From `run.branch_from` it takes only the weights.
/// Collective over `world`.
ResumeState resume_state_of_a_new_run(Config& config, World& world, Log& log);

/// For a plan: gives a parsed config the model of `stored`, as `model.init_from` would, and resolves all but its
/// layout.
void resolve_with_model(Config& config, const Config& stored);

/// A line for each key whose value is not what the checkpoint has.
std::vector<std::string> changes_since(const Checkpoint& checkpoint, const Config& config);

}  // namespace lockstep
