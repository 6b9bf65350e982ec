// Finds, checks and loads the model that `distill.teacher` names.
#pragma once

#include "training/objectives/objective.h"
#include "training/weights/stored_model.h"

namespace lockstep {

struct StoredTeacher {
  StoredModel model;
  InitSource record;  ///< for checkpoints; it has checksums only if a checkpoint had them

  /// Collective over `world`.
  void load_into(Objective& objective, World& world) const;
};

/// Gives the config the teacher's model, and refuses one that has another vocabulary size or too few positions.
void adopt_teacher(Config& config, const ModelSpec& teacher);

/// Collective over `world`. Nothing unless the objective is distillation. Opens the teacher, adopts it, and checks the
/// layout for it. `tokenizer` is the student's, or null. If the checkpoint `resumed` has a teacher of the same name,
/// that very one is opened, from the run's own copy if there is one.
std::optional<StoredTeacher> open_teacher(Config& config, const Tokenizer* tokenizer,
                                          const std::optional<Checkpoint>& resumed, World& world, Log& log);

}  // namespace lockstep
