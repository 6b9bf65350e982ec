#include "training/loop.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "training/config/describe.h"
#include "training/evaluation.h"

namespace lockstep {

Loop::Loop(const Parts& parts, const Counters& counters, Provenance provenance)
    : config_(parts.trainer.model().config()),
      job_(parts.trainer.model().job()),
      timeline_(parts.trainer.model().timeline()),
      parts_(parts),
      counters_(counters),
      provenance_(std::move(provenance)),
      reporter_(parts.trainer, parts.data, parts.folder, parts.log, counters_),
      saver_(CheckpointStore(config_.run.dir), config_.checkpoint.keep, parts.trainer, parts.log),
      saved_step_(counters.step) {}

Status Loop::run(bool owes_evaluation) {
  const int64_t last_step = config_.training.train_iters;
  if (const std::optional<Validation> loss = owes_evaluation ? evaluate() : std::nullopt)
    reporter_.after_late_evaluation(*loss);

  try {
    take_steps();
  } catch (const Divergence&) {  // all ranks throw it, and its last steps are those most worth a look
    parts_.monitors.finish_drift();
    reporter_.after_last_save();
    throw;
  }
  parts_.monitors.finish_drift();
  if (counters_.step > saved_step_) save(false);
  reporter_.after_last_save();
  if (bad_data_) std::rethrow_exception(bad_data_);

  parts_.stop.poll();  // a kill switch that came during the save cancels a resume
  if (counters_.step < last_step || owes_evaluation_) {
    return {RunState::stopped, counters_.step, parts_.stop.cause(), parts_.stop.reason()};
  }
  reporter_.after_last_step();
  return finished_at(counters_.step);
}

void Loop::take_steps() {
  const int64_t last_step = config_.training.train_iters;
  for (bool stops = parts_.stop.poll(); !stops && counters_.step < last_step;) {
    reporter_.before_step();
    const Timeline::Scope scope(timeline_, Phase::other, {"step", "step", counters_.step + 1});
    train_step();
    tend_saves();
    stops = parts_.stop.poll_after(counters_.step) || bad_data_;
    if (!stops && counters_.step < last_step && is_healthy_ && is_time_to_save()) save(config_.checkpoint.async_save);
  }
}

void Loop::train_step() {
  Trainer& trainer = parts_.trainer;
  const int64_t step = counters_.step + 1;
  const auto batches_of = [&](int64_t number) -> std::optional<std::vector<Batch>> {
    const auto skips = [&](Range steps) { return steps.contains(number); };
    if (number > config_.training.train_iters || std::ranges::any_of(config_.training.skip_iters, skips)) return {};
    const Timeline::Scope scope(timeline_, Phase::agreement);
    return parts_.data.training_batches(trainer.model().batch_share(parts_.data.shape_of(number)), number, &timeline_);
  };
  job_.heartbeat()->enter("training", step);

  if (step > 1 && parts_.data.shape_of(step) != parts_.data.shape_of(step - 1))
    trainer.model().backend().release_unused_memory();
  const Stopwatch watch;
  StepResult result = step_over(step);
  if (const auto batches = next_batches_ ? std::exchange(next_batches_, {}) : batches_of(step)) {
    const BatchTotals totals = trainer.compute_gradients(*batches, step, parts_.monitors.begin_step(step));
    try {
      next_batches_ = batches_of(step + 1);  // while a GPU works
    } catch (const AgreedError&) {
      bad_data_ = std::current_exception();
    }
    reporter_.add(parts_.monitors.before_update(step));
    result = trainer.apply_update(totals, step);
    reporter_.add(parts_.monitors.after_update(step, result, *batches));
  }
  const double seconds = watch.seconds();

  counters_.step = step;
  counters_.consumed_tokens += static_cast<int64_t>(result.batch.tokens);
  counters_.skipped_steps += result.applied ? 0 : 1;
  parts_.stop.note_progress();
  reporter_.after_step(result, seconds, is_evaluation_due(config_, step) ? evaluate() : std::nullopt);
  if (!result.stepped_over && !result.scale_was_too_high) check_for_divergence(result);
}

StepResult Loop::step_over(int64_t step) const {
  const BatchShape shape = parts_.data.shape_of(step);
  return {.batch = {static_cast<double>(shape.samples), static_cast<double>(shape.samples * shape.seq_length)},
          .loss = NAN,
          .lr = config_.optimizer.schedule.at(step),
          .stepped_over = true,
          .loss_scale = NAN,
          .grad_norm = NAN,
          .param_norm = NAN};
}

std::optional<Validation> Loop::evaluate() {
  job_.heartbeat()->enter("evaluation", counters_.step);
  const Timeline::Scope scope(timeline_, Phase::evaluation);
  std::optional<Validation> total = evaluate_all(parts_.trainer.model(), parts_.data, [&] {
    saver_.poll();
    return parts_.stop.poll();
  });
  owes_evaluation_ = !total;
  return total;
}

/// Once the gradients have stopped being finite the weights no longer change, so it cannot be waited out.
void Loop::check_for_divergence(const StepResult& result) {
  int64_t& in_a_row = counters_.non_finite_steps;
  in_a_row = std::isfinite(result.grad_norm) ? 0 : in_a_row + 1;
  is_healthy_ = in_a_row == 0 && std::isfinite(result.param_norm);
  const bool ends_that_way =
      counters_.step == config_.training.train_iters && in_a_row > 1;  // a short run may never reach the limit
  if (in_a_row < config_.optimizer.max_skipped_steps && !ends_that_way) return;
  saver_.finish();
  const std::string way_back = saved_step_ == 0 ? ""
                                                : fmt::format(
                                                      ". The next job resumes from step {}; if the trouble began "
                                                      "before that, move that checkpoint away first",
                                                      saved_step_);
  throw Divergence(
      fmt::format("the gradient has not been finite for {} steps in a row, up to step {}: the run has "
                  "diverged. Lower optimizer.lr, or warm up for longer{}{}",
                  in_a_row, counters_.step,
                  config_.run.precision == Precision::fp16 ? ", or lower optimizer.min_loss_scale" : "", way_back));
}

void Loop::tend_saves() {
  const Timeline::Scope scope(timeline_, Phase::checkpoint);
  if (will_save_in_background()) saver_.expect_background_saves();  // once a step has taken its own memory
  saver_.poll();
}

bool Loop::will_save_in_background() const {
  const CheckpointConfig& checkpoint = config_.checkpoint;
  const bool reaches_an_interval =
      (config_.training.train_iters - 1) / checkpoint.save_interval > saved_step_ / checkpoint.save_interval;
  return checkpoint.async_save && (reaches_an_interval || checkpoint.save_interval_in_mins > 0);
}

bool Loop::is_time_to_save() const {
  const CheckpointConfig& checkpoint = config_.checkpoint;
  if (counters_.step % checkpoint.save_interval == 0) return true;
  if (checkpoint.save_interval_in_mins == 0) return false;
  std::array votes = {since_save_.seconds() >= 60 * checkpoint.save_interval_in_mins ? 1.0 : 0.0};
  job_.sum(votes);
  return votes[0] > 0;
}

void Loop::save(bool in_background) {
  if (!in_background) parts_.monitors.finish_drift();
  job_.heartbeat()->enter("saving", counters_.step);
  const Timeline::Scope scope(timeline_, Phase::checkpoint);
  // A checkpoint must not outlive the lines up to its step.
  const auto lines_are_safe = [this, step = counters_.step](bool waits) {
    if (waits && parts_.monitors.holds_a_line_up_to(step)) parts_.monitors.finish_drift();
    if (parts_.monitors.holds_a_line_up_to(step)) return false;
    parts_.folder.sinks().sync();
    return true;
  };
  saver_.save({.manifest = {.counters = counters_,
                            .state = parts_.monitors.state(),
                            .data = parts_.data.history().up_to(counters_.step),
                            .config = config_as_yaml(config_),
                            .tokenizer = provenance_.tokenizer,
                            .beginning = provenance_.beginning},
               .in_background = in_background,
               .prunes = is_healthy_,  // a diverging run must not push out the checkpoints that could rescue it
               .attachments = provenance_.attachments,
               .may_commit = lines_are_safe,
               .initial = parts_.monitors.first_values()});
  saved_step_ = counters_.step;
  since_save_ = {};
}

}  // namespace lockstep
