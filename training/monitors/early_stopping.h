#pragma once

#include <string>

#include "optim/state.h"

namespace lockstep {

/// Counts the evaluations since the lowest validation loss, for `training.early_stopping_patience`. It always counts,
/// so that a resume may set the key.
class EarlyStopping {
 public:
  /// `saved` is a checkpoint's state, or empty.
  explicit EarlyStopping(const NamedState& saved);

  /// Takes an evaluation's loss, unless it has that step's already. Losses of another `basis` do not compare, and are
  /// forgotten.
  void add(int64_t step, double loss, const std::string& basis);
  /// Whether a patience, which is 0 for none, has run out.
  bool has_outlasted(int64_t patience) const { return patience > 0 && state_.waited >= static_cast<double>(patience); }
  /// Why the run ends, for the log and status.json.
  std::string reason() const;
  NamedState state() const;

 private:
  /// All are doubles, as a checkpoint stores them.
  struct State {
    double basis = 0;
    double last_step = 0;
    double best_step = 0;
    double best_loss = 0;
    double waited = 0;
  } state_;
};

}  // namespace lockstep
