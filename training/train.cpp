#include "training/train.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/system/process.h"
#include "core/text.h"
#include "training/config/describe.h"
#include "training/config/length.h"
#include "training/config/schema.h"
#include "training/control/supervisor.h"
#include "training/control/watchdog.h"
#include "training/device/device.h"
#include "training/generation.h"
#include "training/loop.h"
#include "training/objectives/reference.h"
#include "training/weights/frozen_head.h"
#include "training/weights/held_model.h"
#include "training/weights/lineage.h"
#include "training/weights/teacher.h"

namespace lockstep {
namespace {

void check_resume_command(const Config& config, World& world) {
  from_first_rank(world, [&] {
    const std::vector<std::string>& command = config.run.resume_command;
    if (!command.empty() && !find_program(command[0])) {
      config.reject("run.resume_command", fmt::format("starts with '{}', and there is no such program", command[0]));
    }
    return std::string();
  });
}

void log_changes(const Checkpoint& checkpoint, const Config& config, Log& log) {
  for (const std::string& line : changes_since(checkpoint, config)) log.info("changed since the checkpoint: {}", line);
  const std::vector<Range> skipped = saved_config(checkpoint).training.skip_iters;
  for (const Range steps : config.training.skip_iters) {
    if (steps.begin > checkpoint.step() || std::ranges::find(skipped, steps.begin, &Range::begin) != skipped.end())
      continue;
    log.warn_once(
        fmt::format("training.skip_iters names step {}, which this checkpoint has already trained on.\n"
                    "To skip that step, name an earlier checkpoint in run.branch_from, with a new run.dir",
                    steps.begin));
  }
}

/// Checks the fine-tuning examples' chat templates against each other, and against a frozen output head. Collective
/// over all ranks.
void check_examples(const ResumeState& resume, const Datasets& sets, const Config& config, World& world, Log& log) {
  std::vector<ExampleFormat> formats;
  together(world, [&] { formats = example_formats(sets); });
  warn_of_mixed_templates(formats, log);
  // Datasets that the run has already trained on are exempt, so that a resume is never refused for them.
  const DataHistory history = resume.history();
  std::erase_if(formats, [&](const ExampleFormat& format) { return history.has_drawn_from(format.dataset); });
  if (resume.initial) check_frozen_head(config, *resume.initial->weights, formats, world);
}

void load_resume_state(const ResumeState& resume, RankContext& rank, Trainer& trainer, Log& log) {
  if (resume.resumed) {
    trainer.load(*resume.resumed);
    log.info("{} from step {}, which {} saved in {}", resume.is_new_branch ? "branched" : "resumed",
             resume.resumed->step(), count_of(resume.resumed->manifest().ranks, "rank"),
             resume.resumed->folder().string());
    log_changes(*resume.resumed, rank.config, log);
  } else if (resume.initial) {
    log.info("a new run, with the weights of {}", resume.initial->folder.string());
  }
}

class TrainingJob {
 public:
  TrainingJob(Config& config, World& world, Log& log, const SinkList& more_sinks, const Callbacks& callbacks)
      : config_(config),
        world_(world),
        log_(log),
        more_sinks_(more_sinks),
        callbacks_(callbacks),
        watchdog_(world, config.run.distributed_timeout_minutes),
        stop_(config.run, world) {}

  Status run() {
    require_one_config(config_, world_);
    check_resume_command(config_, world_);
    RunFolder folder(config_, world_, log_);
    ResumeState resume = find_resume_state(config_, Need::everything, world_, log_);
    if (config_.monitoring.log_on_each_node) log_.print_on_every_host();  // only now is its default resolved
    const int64_t step = resume.counters().step;
    const std::string length_key = length_key_of(config_);
    if (resume.resumed && !config_.training.counts_steps()) open_data(resume);  // which tells where the run ends
    const EarlyStopping waiting = early_stopping_at(resume, world_);
    const bool has_stopped_early =
        step < config_.training.train_iters && waiting.has_outlasted(config_.training.early_stopping_patience);
    if (resume.resumed && step >= config_.training.train_iters)
      require_finished_at(*resume.resumed, resume.is_new_branch, folder);
    const bool owes_evaluation =
        resume.continues() && is_evaluation_due(config_, step) && folder.lacks_validation_at(step);

    Status status;
    if (resume.resumed && step >= config_.training.train_iters && !owes_evaluation) {
      log_changes(*resume.resumed, config_, log_);
      log_.info(
          "the run in {} has already finished, at step {}.\n"
          "Raise {} to go on, or choose another run.dir",
          config_.run.dir, step, length_key);
      folder.end_at_once(status = finished_at(step));
    } else if (has_stopped_early) {
      log_.info(
          "the run in {} has already stopped early, at step {}: {}.\nRaise training.early_stopping_patience to go on, "
          "or choose another run.dir",
          config_.run.dir, step, waiting.reason());
      folder.end_at_once(status = {RunState::finished, step, Cause::early_stopping, waiting.reason()});
    } else if (stop_.poll()) {
      folder.end_at_once(status = {RunState::stopped, step, stop_.cause(), stop_.reason()});
    } else {
      status = set_up_and_train(std::move(resume), folder, owes_evaluation);
    }
    if (status.state == RunState::stopped) {
      log_.info(
          "stopped at step {}: {}. {}", status.step, status.reason,
          status.cause == Cause::kill_switch ? "Remove it, and the same command resumes" : "The same command resumes");
    }
    world_.barrier();  // the watchdog covers this barrier, but not the one in MPI_Finalize
    return status;
  }

 private:
  /// For a checkpoint at or past `training.train_iters`: marks the run as finished there, or throws if the run has
  /// diverged or the config is at fault.
  void require_finished_at(const Checkpoint& last, bool is_new_branch, RunFolder& folder) {
    const int64_t wanted = config_.training.train_iters;
    const std::string divergence = from_first_rank(world_, [&] {
      Standing standing = standing_or_none(last.folder());
      if (!is_new_branch && !standing.divergence.empty())
        return divergence_message(standing, CheckpointStore(config_.run.dir));
      if (is_new_branch || (wanted < last.step() && !standing.finished)) {
        config_.reject(
            "training.train_iters",
            fmt::format("is {}, but {} is already at step {}.\n"
                        "Raise training.train_iters to go on.\n"
                        "To end at an earlier step, name an earlier checkpoint in run.branch_from, with a new run.dir",
                        wanted, last.folder().string(), last.step()));
      }
      if (!std::exchange(standing.finished, true)) write_standing(last.folder(), standing);
      return std::string();
    });
    if (divergence.empty()) return;
    folder.end_at_once({RunState::failed, last.step(), Cause::diverged, divergence});
    throw Divergence(divergence);
  }

  RunData& open_data(const ResumeState& resume) {
    if (data_) return *data_;
    const Counters start = resume.counters();
    world_.heartbeat()->enter("start-up", start.step);
    return data_.emplace(config_, resume.tokenizer, world_, log_, resume.history(), start.step, start.consumed_tokens);
  }

  /// Adapters need their base for good, and DPO needs its reference for any pair that a later job meets.
  void hold_first_model(const ResumeState& resume) {
    if (!config_.model.lora && (!config_.is_dpo() || resume.continues())) return;
    if (const std::optional<StoredModel> model = resume.first_model(config_, world_, log_))
      hold_model(*model, CheckpointStore(config_.run.dir), world_, log_);
  }

  /// Returns false if the job was told to stop first.
  bool score_reference(const ResumeState& resume, const InitSource& first_weights, RankContext& rank, ModelShard& model,
                       RunData& data) {
    const auto should_stop = [&] {
      stop_.note_progress();
      return stop_.poll();
    };
    return complete_reference({.steps = {resume.counters().step + 1, config_.training.train_iters + 1},
                               .validates = true,
                               .file = reference_path(CheckpointStore(config_.run.dir), config_, first_weights),
                               .appends = true,
                               .should_stop = should_stop},
                              resume, rank, model, data, log_);
  }

  Status set_up_and_train(ResumeState resume, RunFolder& folder, bool owes_evaluation) {
    RunData& data = open_data(resume);
    together(world_, [&] { check_sample_request(config_, data.tokenizer().get()); });
    if (!resume.resumed && resume.initial && resume.initial->checkpoint)
      warn_of_a_replay(*resume.initial->checkpoint, data.history(), log_);
    check_examples(resume, data.sets(), config_, world_, log_);
    std::optional<StoredTeacher> teacher = open_teacher(config_, data.tokenizer().get(), resume.resumed, world_, log_);
    const Placement placement = start_device(config_, world_, log_);
    folder.begin(resume, more_sinks_);
    watchdog_.use_folder(folder.path());
    stop_.watch_folder([&folder] { return folder.is_displaced(); });

    try {
      hold_first_model(resume);
      CheckpointMetadata metadata = resume.checkpoint_metadata(config_, data.sets(), world_);
      if (teacher) metadata.teacher = teacher->hold(CheckpointStore(config_.run.dir), world_, log_);
      RankContext rank(config_, *placement.world, *placement.backend);
      Trainer trainer(rank, Trainer::Weights::to_be_loaded);
      log_model_and_layout(rank, trainer.model(), log_);
      if (teacher) teacher->load_into(trainer.objective(), world_);
      teacher.reset();
      resume.load_initial_weights(config_, trainer.parameters(), world_);
      if (!score_reference(resume, metadata.init_source, rank, trainer.model(), data)) {
        const Status status{RunState::stopped, resume.counters().step, stop_.cause(), stop_.reason()};
        folder.record(status);
        return status;
      }
      load_resume_state(resume, rank, trainer, log_);
      Monitors monitors(rank, trainer, data, resume, folder, stop_, log_);
      CallbackRunner callbacks(callbacks_, rank, trainer.model(), data,
                               stop_ids_of(*metadata.attachments, data.tokenizer().get(), config_));
      Loop loop({rank, trainer, data, monitors, folder, stop_, callbacks, log_}, resume, std::move(metadata));
      resume = {};  // close the checkpoint's files, which would keep their disk space after they are pruned
      Status status = loop.run(owes_evaluation);
      folder.record(status);
      if (status.state == RunState::finished && config_.sample.tokens > 0) {
        log_.info("greedy sample:\n{}", greedy_sample(rank, trainer.model(), *data.tokenizer()));
      }
      return status;
    } catch (const std::exception& error) {
      folder.record_failure(world_.heartbeat()->read().step, error);
      throw;
    }
  }

  Config& config_;
  World& world_;
  Log& log_;
  const SinkList& more_sinks_;
  const Callbacks& callbacks_;
  Watchdog watchdog_;
  StopControl stop_;
  std::optional<RunData> data_;
};

}  // namespace

JobOutcome train(Config config, World& world, Log& log, const SinkList& more_sinks, const Callbacks& callbacks) {
  const Status status = TrainingJob(config, world, log, more_sinks, callbacks).run();
  const bool resumes = world.rank() == 0 && asks_for_resume(status.cause) && !is_supervised(config.run);
  return {status, resumes ? config.run.resume_command : std::vector<std::string>()};
}

void require_one_config(const Config& config, World& world) {
  ConfigValues values = values_of(config);
  Config unused;
  for (const Key& key : keys_of(unused)) {
    const auto value = values.find(key.name);
    if (value == values.end()) continue;
    if (key.is(kHostPath)) value->second = "given";
    if (key.is(kPerHost)) values.erase(value);
  }
  std::string text;
  for (const auto& [name, value] : values) text += fmt::format("{} {} {}\n", name, value, config.is_given(name));
  require_same_everywhere(world, text, "the config " + config.source);
}

}  // namespace lockstep
