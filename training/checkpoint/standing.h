// A checkpoint's "standing" is what the retention policy goes by: its validation loss, and whether the run had finished
// or diverged there. It has a small file of its own in the checkpoint's folder, because an evaluation or the end of the
// run may come after the save, and the checkpoint's other files never change.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/integer.h"

namespace lockstep {

inline constexpr const char* kStandingFile = "standing.json";

struct ValidationScore {
  double loss = 0;
  /// A checksum of the validation samples and their sets' weights. Only losses with the same basis are comparable.
  std::string basis;
};

struct Standing {
  bool finished = false;  ///< the run reached `training.train_iters` or stopped early here, without diverging
  std::optional<ValidationScore> validation;
  /// Saved only for `checkpoint.keep_best`, when no save was due, so it does not count towards `checkpoint.keep`.
  bool is_only_for_its_score = false;
  /// The last step whose weights are known to be good. Set only while the loss is in doubt, or has not yet recovered
  /// from a rise.
  std::optional<int64_t> sound_step;
  std::string divergence;  ///< what is wrong and its likely cause; empty unless the loss is far too high
};

void write_standing(const std::filesystem::path& checkpoint, const Standing& standing);
/// A checkpoint without the file has the standing that its manifest implies. Failures are InputErrors.
Standing read_standing(const std::filesystem::path& checkpoint);
/// Like `read_standing`, but returns a default `Standing` if the file is damaged or cannot be read.
Standing standing_or_none(const std::filesystem::path& checkpoint);

}  // namespace lockstep
