#include "training/loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "core/text.h"
#include "training/checkpoint/conditions.h"
#include "training/config/describe.h"
#include "training/evaluation.h"
#include "training/monitors/loss_basis.h"

namespace lockstep {

Loop::Loop(const Parts& parts, const ResumeState& resume, CheckpointMetadata metadata)
    : config_(parts.rank.config),
      world_(parts.rank.world),
      timeline_(parts.rank.timeline),
      parts_(parts),
      counters_(resume.counters()),
      metadata_(std::move(metadata)),
      conditions_(conditions_of_job(config_, parts.rank.backend, resume.resumed, parts.log)),
      reporter_(parts.rank, parts.data, parts.folder, parts.log, counters_, parts.monitors.peak_flops()),
      saver_(CheckpointStore(config_.run.dir), config_.checkpoint.retention, parts.rank, parts.trainer, parts.log),
      divergence_({.guess = loss_of_a_guess(config_),
                   .patience = config_.training.divergence_patience,
                   .task = basis_of_training_loss(config_, parts.data),
                   .has_untrained_weights = !resume.has_weights()},
                  resume.resumed ? resume.resumed->manifest().state : NamedState()),
      early_stopping_(early_stopping_at(resume, world_)),
      is_new_branch_(resume.is_new_branch),
      saved_step_(counters_.step) {
  std::istringstream scores(from_first_rank(world_, [&] {
    const std::string basis = basis_of_validation_loss(config_, parts.data);
    return fmt::format("{}", fmt::join(validation_losses_in(CheckpointStore(config_.run.dir), basis), " "));
  }));
  for (double score = 0; scores >> score;) saved_validation_losses_.insert(score);
}

EarlyStopping early_stopping_at(const ResumeState& resume, World& world) {
  if (!resume.resumed || resume.is_new_branch) return EarlyStopping({});
  EarlyStopping count(resume.resumed->manifest().state);
  // An evaluation that a later job made up for is only in the checkpoint's standing.
  std::istringstream late(from_first_rank(world, [&] {
    const std::optional<ValidationScore> score = standing_or_none(resume.resumed->folder()).validation;
    return score ? fmt::format("{} {}", score->loss, score->basis) : "";
  }));
  if (ValidationScore score; late >> score.loss >> score.basis && score.basis.size() >= 12)
    count.add(resume.resumed->step(), score.loss, score.basis);
  return count;
}

Status Loop::run(bool owes_evaluation) try {
  if (is_new_branch_) save(false);  // from here on the branch needs nothing of its parent run
  if (const std::optional<Validation> loss = owes_evaluation ? evaluate() : std::nullopt) {
    reporter_.add(parts_.callbacks.take_metrics());
    reporter_.after_late_evaluation(*loss);
    record_late_validation_loss();
  }

  try {
    take_steps();
  } catch (const Divergence&) {  // every rank throws it; flush the last steps' metrics, which matter most
    parts_.monitors.finish_drift();
    reporter_.after_last_save();
    throw;
  }
  parts_.monitors.finish_drift();
  if (counters_.step > saved_step_) save(false);
  saver_.finish();  // a job that has taken no step since a save in the background
  announce_saves();
  for (const Metric& metric : parts_.callbacks.take_metrics())  // no line of metrics follows
    parts_.log.info("{}: {}", metric.name, metric.number().value_or(NAN));
  parts_.folder.require_in_place();
  reporter_.after_last_save();
  if (failure_) std::rethrow_exception(failure_);

  parts_.stop.poll();  // a kill switch that came during the save cancels a resume
  if (!is_at_its_end() || owes_evaluation_) {
    return {RunState::stopped, counters_.step, parts_.stop.cause(), parts_.stop.reason()};
  }
  const bool is_early = counters_.step < config_.training.train_iters;
  if (is_early) parts_.log.info("stopping early: {}", early_stopping_.reason());
  reporter_.after_last_step();
  return is_early ? Status{RunState::finished, counters_.step, Cause::early_stopping, early_stopping_.reason()}
                  : finished_at(counters_.step);
} catch (const SaveError&) {
  parts_.folder.end_if_displaced(counters_.step, [&](const std::filesystem::path& run_dir) {
    if (!saver_.relocate(CheckpointStore(run_dir), counters_.step) && counters_.step > 0) save(false);
  });
  throw;
}

bool Loop::is_ending() {
  if (const std::optional<std::string>& reason = parts_.callbacks.stop_reason()) parts_.stop.request(*reason);
  return failure_ || parts_.stop.cause() != Cause::none;
}

bool Loop::survives(FunctionRef<void()> work) try {
  work();
  return true;
} catch (const RecoverableError&) {
  if (!failure_) failure_ = std::current_exception();
  return false;
}

void Loop::take_steps() {
  parts_.stop.poll();
  while (!is_ending() && !is_at_its_end()) {
    reporter_.before_step();
    const Timeline::Scope scope(timeline_, Phase::other, {"step", "step", counters_.step + 1});
    train_step();
    poll_async_save();
    parts_.stop.poll_after(counters_.step);
    if (is_ending() || is_at_its_end() || !is_finite_) continue;
    const bool is_due = is_time_to_save();
    if (is_due || has_a_best_validation_loss()) save(config_.checkpoint.async_save, !is_due);
  }
}

void Loop::train_step() {
  CallbackRunner& callbacks = parts_.callbacks;
  const int64_t step = counters_.step + 1;
  if (!survives([&] { callbacks.before_step(step); }) || callbacks.stop_reason()) return;
  world_.heartbeat()->enter("training", step);
  const Stopwatch watch;
  StepResult result;
  if (!survives([&] { result = compute_step(step); })) return;
  const double seconds = watch.seconds();

  // Count the step, evaluate if that is due, log, and check for divergence.
  counters_.step = step;
  counters_.consumed_tokens += static_cast<int64_t>(result.batch.tokens);
  // A sequence's last token is only a label.
  if (config_.is_dpo() && !result.skipped_by_config)
    counters_.num_tokens += static_cast<int64_t>(result.batch.real_tokens + result.batch.real_sequences);
  counters_.skipped_steps += result.applied ? 0 : 1;
  parts_.stop.note_progress();
  const bool is_well = survives([&] { callbacks.after_step(step, [&] { return reporter_.metrics_of(result); }); });
  const std::optional<Validation> validation = is_well && is_evaluation_due(config_, step) ? evaluate() : std::nullopt;
  reporter_.add(callbacks.take_metrics());
  reporter_.after_step(result, seconds, validation);
  if (!result.skipped_by_config && !result.scale_was_too_high) check_for_non_finite_gradients(result);
  check_for_divergence();
}

std::optional<std::vector<Batch>> Loop::load_microbatches(int64_t step) {
  if (step > config_.training.train_iters || is_skipped(config_, step)) return std::nullopt;
  const Timeline::Scope scope(timeline_, Phase::agreement);
  return parts_.data.training_batches(parts_.rank.batch_share(parts_.data.shape_of(step)), step, &timeline_);
}

StepResult Loop::compute_step(int64_t step) {
  Trainer& trainer = parts_.trainer;
  // Get the batch, which the previous step has usually prefetched. Without one, the step is skipped.
  const std::optional<std::vector<Batch>> batches =
      next_batches_ ? std::exchange(next_batches_, {}) : load_microbatches(step);
  if (!batches) return skipped_step_result(step);
  release_memory_of_other_shapes(step, *batches);

  // Forward and backward passes over the microbatches, and the all-reduce of the gradients.
  const BatchTotals totals = trainer.compute_gradients(*batches, step, parts_.monitors.begin_step(step));
  if (trainer.has_repeated_its_passes())
    parts_.log.info("step {} ran twice, to suit the fixed-point sums to the size of its gradients", step);
  // Prefetch on the host while a GPU works. Custom data may be made by the next step's callback.
  if (!parts_.data.is_custom()) survives([&] { next_batches_ = load_microbatches(step + 1); });
  reporter_.add(parts_.monitors.before_update(step));
  // Gradient clipping and the optimizer's update.
  StepResult result = trainer.apply_update(totals, step);
  validation_.reset();
  reporter_.add(parts_.monitors.after_update(step, result, *batches, track_divergence(step, result)));
  return result;
}

/// The pool's segments suit the shapes so far. Shorter batches fit into them, but longer ones would only add to them.
void Loop::release_memory_of_other_shapes(int64_t step, std::span<const Batch> batches) {
  const int64_t length = batches.front().seq_length;
  const bool is_longer = longest_batch_ > 0 && length > longest_batch_;
  longest_batch_ = std::max(longest_batch_, length);
  if (is_longer || (step > 1 && parts_.data.shape_of(step) != parts_.data.shape_of(step - 1)))
    parts_.rank.backend.release_unused_memory();
}

StepResult Loop::skipped_step_result(int64_t step) const {
  const BatchShape shape = parts_.data.shape_of(step);
  const int64_t sequences = shape.samples * sequences_per_sample(config_);
  return {.batch = {static_cast<double>(sequences), static_cast<double>(sequences * shape.seq_length)},
          .loss = NAN,
          .lr = config_.optimizer.schedule.at(step),
          .skipped_by_config = true,
          .loss_scale = NAN,
          .grad_norm = NAN,
          .param_norm = NAN};
}

std::optional<Validation> Loop::evaluate() {
  world_.heartbeat()->enter("evaluation", counters_.step);
  const auto should_stop = [&] {
    saver_.poll();
    return parts_.stop.poll();
  };
  std::optional<Validation> total;
  survives([&] {
    const Timeline::Scope scope(timeline_, Phase::evaluation);
    total = evaluate_all(parts_.rank, parts_.trainer.model(), parts_.trainer.objective(), parts_.data, should_stop);
  });
  owes_evaluation_ = !total;
  if (!total) return std::nullopt;
  if (std::isfinite(total->loss)) validation_ = {total->loss, basis_of_validation_loss(config_, parts_.data)};
  if (validation_) early_stopping_.add(counters_.step, validation_->loss, validation_->basis);
  survives([&] { parts_.callbacks.after_evaluation(counters_.step, total->metrics()); });
  return total;
}

/// Adds the validation loss to the checkpoint that this job resumed from. The previous job was stopped during that
/// evaluation, and saved without it.
void Loop::record_late_validation_loss() {
  if (validation_) saved_validation_losses_.insert(validation_->loss);
  if (world_.rank() != 0) return;
  const std::filesystem::path folder = CheckpointStore(config_.run.dir).folder_of(counters_.step);
  try {
    Standing saved = read_standing(folder);
    saved.validation = validation_;
    saved.finished = saved.finished || stops_early();
    write_standing(folder, saved);
  } catch (const std::runtime_error& error) {
    parts_.log.warn_once(fmt::format("{} does not record its validation loss: {}", folder.string(), error.what()));
  }
}

std::optional<std::string> Loop::track_divergence(int64_t step, const StepResult& result) {
  if (result.batch.targets == 0 || result.scale_was_too_high || config_.has_a_custom_loss()) return std::nullopt;
  return divergence_.add({step, result.loss, result.lr, result.grad_norm, result.param_norm});
}

/// Ends the run after `optimizer.max_skipped_steps` non-finite gradients in a row. Such steps skip the update, so the
/// weights no longer change and more steps would not help.
void Loop::check_for_non_finite_gradients(const StepResult& result) {
  int64_t& in_a_row = counters_.non_finite_steps;
  in_a_row = std::isfinite(result.grad_norm) ? 0 : in_a_row + 1;
  weights_are_finite_ = std::isfinite(result.param_norm);
  is_finite_ = in_a_row == 0 && weights_are_finite_;
  // A short run may never reach the limit. One last skipped step is forgiven, unless no step ever made an update.
  const int64_t forgiven = counters_.skipped_steps < counters_.step ? 1 : 0;
  const bool ends_non_finite = counters_.step == config_.training.train_iters && in_a_row > forgiven;
  if (in_a_row < config_.optimizer.max_skipped_steps && !ends_non_finite) return;
  end_as_diverged(
      fmt::format("the gradient has not been finite for {} in a row, up to step {}.\nLower optimizer.lr, or warm up "
                  "for longer{}",
                  count_of(in_a_row, "step"), counters_.step,
                  config_.run.precision == Precision::fp16 ? ", or lower optimizer.min_loss_scale" : ""));
}

void Loop::check_for_divergence() {
  const bool is_last = is_at_its_end();
  if (is_last && !weights_are_finite_)
    end_as_diverged("the weights are not finite. The likely cause is the learning rate; lower optimizer.lr");
  if (!divergence_.has_lasted() && !(is_last && divergence_.is_in_doubt())) return;
  if (!divergence_.settle(counters_.step, loss_on_the_batch_of(divergence_.usual_step()))) return;
  if (is_finite_) save(false);  // so that the user can still choose to resume from here
  end_as_diverged(divergence_.diagnosis());
}

/// The loss of the present weights on an earlier step's training batch. Nothing if that batch can no longer be loaded.
std::optional<double> Loop::loss_on_the_batch_of(int64_t step) {
  if (step == 0 || !parts_.data.can_draw(step)) return std::nullopt;
  const Timeline::Scope scope(timeline_, Phase::evaluation);
  std::vector<Batch> batches;
  try {
    batches = parts_.data.training_batches(parts_.rank.batch_share(parts_.data.shape_of(step)), step);
  } catch (const AgreedError&) {
    return std::nullopt;
  }
  const auto lacks_its_reference = [&](const DrawnSample& pair) {
    return parts_.data.reference().find(pair) == nullptr;
  };
  if (config_.is_dpo() && std::ranges::any_of(parts_.data.draws_of(step), lacks_its_reference)) return std::nullopt;
  return evaluate_batch(parts_.rank, parts_.trainer.model(), parts_.trainer.objective(), batches).mean();
}

void Loop::end_as_diverged(const std::string& diagnosis) {
  saver_.finish();
  announce_saves();
  const Standing now{.sound_step = divergence_.sound_step(), .divergence = diagnosis};
  throw Divergence(from_first_rank(world_, [&] { return divergence_message(now, CheckpointStore(config_.run.dir)); }));
}

Standing Loop::standing() const {
  const std::string divergence = weights_are_finite_ ? divergence_.diagnosis() : "the weights are not finite";
  return {.finished = is_at_its_end() && divergence.empty(),
          .validation = validation_,
          .sound_step = divergence_.sound_step(),
          .divergence = divergence};
}

void Loop::poll_async_save() {
  const Timeline::Scope scope(timeline_, Phase::checkpoint);
  // The snapshot is allocated only here, after a step has taken its own memory.
  if (will_save_in_background()) saver_.expect_background_saves();
  saver_.poll();
  announce_saves();
}

void Loop::announce_saves() {
  for (const auto& save : saver_.take_committed())
    survives([&] { parts_.callbacks.after_save(counters_.step, save.first, save.second.string()); });
}

bool Loop::will_save_in_background() const {
  const CheckpointConfig& checkpoint = config_.checkpoint;
  const auto reaches_a_multiple_of = [&](int64_t interval) {
    return interval > 0 && (config_.training.train_iters - 1) / interval > saved_step_ / interval;
  };
  return checkpoint.async_save &&
         (reaches_a_multiple_of(checkpoint.save_interval) || reaches_a_multiple_of(checkpoint.retention.every) ||
          checkpoint.save_interval_in_mins > 0);
}

bool Loop::is_time_to_save() const {
  const CheckpointConfig& checkpoint = config_.checkpoint;
  if (counters_.step % checkpoint.save_interval == 0 || checkpoint.retention.is_milestone(counters_.step)) return true;
  if (checkpoint.save_interval_in_mins == 0) return false;
  std::array votes = {since_save_.seconds() >= 60 * checkpoint.save_interval_in_mins ? 1.0 : 0.0};
  world_.sum(votes);
  return votes[0] > 0;
}

/// Whether the present validation loss earns a save under `checkpoint.keep_best`. Only a run that repeats its data can
/// overfit. Any other run sets a new best at nearly every evaluation, and would pay for a save each time,
/// unless it asks to stop early.
bool Loop::has_a_best_validation_loss() const {
  if (!validation_) return false;
  const int64_t better =
      std::distance(saved_validation_losses_.begin(), saved_validation_losses_.upper_bound(validation_->loss));
  return better < config_.checkpoint.retention.best &&
         (config_.training.early_stopping_patience > 0 || parts_.data.has_repeated_by(config_.training.train_iters));
}

void Loop::save(bool in_background, bool is_only_for_its_score) {
  parts_.folder.require_in_place();
  if (!in_background) parts_.monitors.finish_drift();
  if (parts_.callbacks.awaits_saves()) {  // before this save can prune the last one
    saver_.finish();
    announce_saves();
  }
  world_.heartbeat()->enter("saving", counters_.step);
  const Timeline::Scope scope(timeline_, Phase::checkpoint);
  // The metrics up to the checkpoint's step must be on disk before the checkpoint is, or a crash would leave a gap.
  const auto metrics_are_synced = [this, step = counters_.step](bool waits) {
    if (waits && parts_.monitors.holds_a_line_up_to(step)) parts_.monitors.finish_drift();
    if (parts_.monitors.holds_a_line_up_to(step)) return false;
    parts_.folder.sinks().sync();
    parts_.folder.require_in_place();
    return true;
  };
  Standing now = standing();
  now.is_only_for_its_score = is_only_for_its_score;
  if (validation_) saved_validation_losses_.insert(validation_->loss);
  NamedState state = parts_.monitors.state();
  state.merge(divergence_.state());
  state.merge(early_stopping_.state());
  saver_.save({.manifest = {.counters = counters_,
                            .state = std::move(state),
                            .data = parts_.data.history().up_to(counters_.step),
                            .config = config_as_yaml(config_),
                            .tokenizer = metadata_.tokenizer,
                            .init_source = metadata_.init_source,
                            .branch = metadata_.branch,
                            .teacher = metadata_.teacher,
                            .conditions = conditions_},
               .in_background = in_background,
               .standing = now,
               .attachments = metadata_.attachments,
               .may_commit = metrics_are_synced,
               .initial = parts_.monitors.initial_weights()});
  saved_step_ = counters_.step;
  if (!is_only_for_its_score) since_save_ = {};
  announce_saves();
}

}  // namespace lockstep
