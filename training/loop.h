#pragma once

#include <exception>

#include "training/checkpoint/saver.h"
#include "training/control/stop.h"
#include "training/data/run_data.h"
#include "training/library/callback_runner.h"
#include "training/monitors/divergence.h"
#include "training/monitors/early_stopping.h"
#include "training/monitors/monitors.h"
#include "training/monitors/reporter.h"

namespace lockstep {

/// The training loop of one job: steps, evaluations and checkpoints, from step 0 or a checkpoint until the last step or
/// a request to stop. The step's own maths is in `Trainer`.
class Loop {
 public:
  /// Everything that these refer to must outlive the loop.
  struct Parts {
    RankContext& rank;
    Trainer& trainer;
    RunData& data;
    Monitors& monitors;
    RunFolder& folder;
    StopControl& stop;
    CallbackRunner& callbacks;
    Log& log;
  };

  /// Collective over all ranks. The loop keeps none of `resume`'s files open.
  Loop(const Parts& parts, const ResumeState& resume, CheckpointMetadata metadata);

  /// Trains, and has saved its last step when it returns. With `owes_evaluation` it first evaluates at the step that it
  /// resumes from. Collective over all ranks.
  Status run(bool owes_evaluation);

 private:
  bool stops_early() const { return early_stopping_.has_outlasted(config_.training.early_stopping_patience); }
  /// Whether the run has no more steps to take.
  bool is_at_its_end() const { return counters_.step >= config_.training.train_iters || stops_early(); }
  /// Whether the job is to end before its next step, for a stop that the ranks have agreed on or for `failure_`.
  bool is_ending();
  /// Runs `work`. If that throws a RecoverableError, keeps it as `failure_` and returns false.
  bool survives(FunctionRef<void()> work);
  void take_steps();
  void train_step();
  /// This data-parallel replica's microbatches. Nothing past the last step, or in `training.skip_iters`.
  std::optional<std::vector<Batch>> load_microbatches(int64_t step);
  StepResult compute_step(int64_t step);
  void release_memory_of_other_shapes(int64_t step, std::span<const Batch> batches);
  /// What is reported for a step in `training.skip_iters`.
  StepResult skipped_step_result(int64_t step) const;
  std::optional<Validation> evaluate();
  /// Gives the step's loss to the divergence detector. Returns an alert's text if a loss blow-up begins.
  std::optional<std::string> track_divergence(int64_t step, const StepResult& result);
  void check_for_non_finite_gradients(const StepResult& result);
  void check_for_divergence();
  std::optional<double> loss_on_the_batch_of(int64_t step);
  [[noreturn]] void end_as_diverged(const std::string& diagnosis);
  Standing standing() const;
  void record_late_validation_loss();
  void poll_async_save();
  void announce_saves();
  bool will_save_in_background() const;
  bool is_time_to_save() const;
  bool has_a_best_validation_loss() const;
  void save(bool in_background, bool is_only_for_its_score = false);

  const Config& config_;
  World& world_;
  Timeline& timeline_;
  Parts parts_;
  Counters counters_;
  CheckpointMetadata metadata_;
  Conditions conditions_;
  Reporter reporter_;
  Saver saver_;
  DivergenceDetector divergence_;
  EarlyStopping early_stopping_;
  /// The validation loss of the present weights, if they have been evaluated.
  std::optional<ValidationScore> validation_;
  std::multiset<double> saved_validation_losses_;   ///< of the checkpoints so far
  std::optional<std::vector<Batch>> next_batches_;  ///< the next step's microbatches, prefetched
  int64_t longest_batch_ = 0;                       ///< the largest `seq_length` of this job's microbatches
  /// The first RecoverableError. It ends the job once the last completed step is saved.
  std::exception_ptr failure_;
  bool owes_evaluation_ = false;  ///< a stop interrupted the last evaluation
  bool is_finite_ = true;         ///< both the last gradient and the weights are finite
  bool weights_are_finite_ = true;
  bool is_new_branch_;
  int64_t saved_step_;
  Stopwatch since_save_;
};

/// The count of early stopping at the checkpoint that a job resumes from. Collective over `world`.
EarlyStopping early_stopping_at(const ResumeState& resume, World& world);

}  // namespace lockstep
