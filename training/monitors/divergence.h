// Tells a run that has diverged from one that has only met a loss spike or harder data.
#pragma once

#include <optional>
#include <string>

#include "training/checkpoint/manifest.h"

namespace lockstep {

/// Follows the training loss. Every rank gives it the same numbers, and so gets the same answers.
///
/// The run's *level* is the lowest that the running mean of its loss has been, and *guessing* is the loss of a model
/// that has learnt nothing: ln(vocabulary) for cross entropy, and ln 2 for DPO. A loss is *high* if it is a margin
/// above the level, or far worse than guessing. Five high losses in a row begin a *blow-up*, which ends when the loss
/// is halfway back. Before a blow-up may end a run, the caller evaluates the present weights on a batch that the run
/// once did well on: if they still do well, it was the data that became harder.
class DivergenceDetector {
 public:
  struct Setting {
    double guess = 0;
    int64_t patience = 0;  ///< the steps that a blow-up may last without healing
    /// A checksum of whatever decides how hard the batches are (loss_basis.h). When it changes, the level is learnt
    /// afresh.
    std::string task;
    bool has_untrained_weights = false;
  };

  struct Step {
    int64_t number = 0;
    double loss = 0;  ///< of the weights before the update
    double lr = 0;
    double grad_norm = 0;
    double param_norm = 0;  ///< after the update
  };

  /// `saved` is a checkpoint's state, or empty.
  DivergenceDetector(Setting setting, const NamedState& saved);
  NamedState state() const;

  /// Records a step. Returns the text of an alert if the step confirms a blow-up, or if a task's first loss is far
  /// worse than guessing. The text has line feeds where the log should break it.
  std::optional<std::string> add(const Step& step);

  bool has_blown_up() const { return state_.onset > 0; }
  /// Whether the blow-up has gone on for `patience` steps without healing.
  bool has_lasted() const { return has_lasted_; }
  /// Whether the last loss or the last update leaves room for doubt about the weights.
  bool is_in_doubt() const;
  /// The last step whose loss was close to the level; 0 if there is none.
  int64_t usual_step() const { return static_cast<int64_t>(state_.usual_step); }
  /// Decides whether the run has diverged, and returns true if so. `loss_on_usual_batch` is the present weights' loss
  /// on the batch of `usual_step()`, if that batch can still be drawn.
  bool settle(int64_t step, std::optional<double> loss_on_usual_batch);

  /// The last step whose weights are known to be good. Nothing if there is no doubt, and any blow-up has healed in
  /// full.
  std::optional<int64_t> sound_step() const;
  /// What is wrong and its likely cause, on one line. Empty unless the run is in a blow-up.
  std::string diagnosis() const;

 private:
  /// Checkpoints store these members, in this order. All are finite.
  struct State {
    double task = 0;
    double count = 0;    ///< the number of losses in `mean`
    double mean = 0;     ///< the running mean of about 50 losses that were not high
    double level = 0;    ///< the lowest that `mean` has been since it covered 50 losses
    double scatter = 0;  ///< the mean distance between successive losses
    double recent = 0;   ///< the running mean of about 4 losses, each capped at the limit for a high loss
    double last_loss = 0;
    double first_loss = 0;  ///< the first loss of trained weights on this task, which caps the level; else 0
    double usual_step = 0;
    double usual_loss = 0;
    double usual_recent = 0;
    double usual_lr = 0;
    double high_steps = 0;  ///< the number of high losses in a row
    double onset = 0;       ///< the blow-up's first step; 0 if there is no blow-up
    double window_steps = 0;
    double window_excess = 0;
    double last_window_excess = 0;
    double setback_step = 0;  ///< `usual_step` at the earliest blow-up that has not healed in full
    double setback_loss = 0;  ///< `recent` at that step, or the level if that was lower
    double lr = 0;
    double lr_jump_step = 0;
    double lr_before_jump = 0;
    double lr_after_jump = 0;
    double param_norm = 0;
    double update_is_suspect = 0;
  };

  double least_margin() const;
  double margin() const;
  double ceiling() const;
  std::optional<std::string> begin_task(double loss);
  void learn(const Step& step);
  void follow_blow_up(const Step& step);
  void begin_blow_up(int64_t onset);
  void note_update(const Step& step);
  std::string likely_cause() const;

  Setting setting_;
  State state_;
  bool has_lasted_ = false;
};

}  // namespace lockstep
