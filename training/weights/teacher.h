// Finds, checks and loads the model that `distill.teacher` names.
#pragma once

#include "training/objectives/objective.h"
#include "training/weights/stored_model.h"

namespace lockstep {

struct StoredTeacher {
  StoredModel model;
  TeacherRecord record;  ///< it has checksums and a key only if a checkpoint had them

  /// Collective over `world`.
  void load_into(Objective& objective, World& world) const;
  /// Collective over `world`. Puts a link or a copy into the run's `store`, and returns the record for its checkpoints.
  TeacherRecord hold(const CheckpointStore& store, World& world, Log& log) const;
};

/// Collective over `world`. Opens the very teacher that the checkpoint records: the run's own copy, or else the
/// original. Throws an AgreedError with the first fault that it has found.
StoredTeacher open_recorded_teacher(const Checkpoint& checkpoint, const TeacherRecord& record, World& world, Log& log);

/// Gives the config the teacher's model, and refuses one that has another vocabulary size or too few positions.
void adopt_teacher(Config& config, const ModelSpec& teacher);

/// Collective over `world`. Nothing unless the objective is distillation. Opens the teacher, adopts it, and checks the
/// layout for it. `tokenizer` is the student's, or null. If the checkpoint `resumed` has a teacher of the same name,
/// that very one is opened.
std::optional<StoredTeacher> open_teacher(Config& config, const Tokenizer* tokenizer,
                                          const std::optional<Checkpoint>& resumed, World& world, Log& log);

}  // namespace lockstep
