#include "training/commands/replay.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "training/checkpoint/conditions.h"
#include "training/checkpoint/digest.h"
#include "training/control/watchdog.h"
#include "training/data/run_data.h"
#include "training/device/device.h"
#include "training/monitors/reporter.h"
#include "training/objectives/reference.h"
#include "training/train.h"
#include "training/weights/teacher.h"

namespace lockstep {
namespace {

/// The checkpoints at the two ends of a replay.
struct ReplayEnds {
  std::optional<Checkpoint> first;  ///< absent for the run's beginning
  Checkpoint last;

  int64_t first_step() const { return first ? first->step() : 0; }
};

/// The first and the last step of the replay, as text for the other ranks.
std::string choose_steps(const ReplayRequest& request, const CheckpointStore& store) {
  if (CheckpointStore::names_a_checkpoint(request.run))
    refuse("--replay takes a run's folder, and {} is a checkpoint; --from chooses the step to start at", request.run);
  std::vector<int64_t> steps = store.steps();
  if (steps.empty()) refuse("--replay takes a run's folder, and {} has no checkpoint", request.run);
  steps.push_back(0);
  const auto first = std::find(steps.begin() + 1, steps.end(), request.from_step.value_or(steps[1]));
  if (first == steps.end()) {
    refuse("{} has no checkpoint of step {} with a later one; --from can be {}", request.run,
           request.from_step.value_or(0), fmt::join(steps.rbegin(), steps.rend() - 1, ", "));
  }
  return fmt::format("{} {}", *first, *(first - 1));
}

ReplayEnds find_ends(const ReplayRequest& request, World& world, Log& log) {
  const CheckpointStore store = store_at(request.run);
  int64_t first = 0;
  int64_t last = 0;
  std::istringstream(from_first_rank(world, [&] { return choose_steps(request, store); })) >> first >> last;
  const auto open = [&](int64_t step) { return find_weights(store.folder_of(step), world, log, Need::everything); };
  ReplayEnds ends{first > 0 ? std::optional(open(first)) : std::nullopt, open(last)};
  together(world, [&] {
    if (const std::optional<BranchPoint>& branch = ends.last.manifest().branch; branch && first < branch->step)
      refuse("{} was branched off at step {}; replay the steps before that in its parent run", request.run,
             branch->step);
  });
  return ends;
}

/// Whether a key decides where and in what parts the steps are computed, and not what they compute.
bool is_about_the_layout(std::string_view key) {
  return key.starts_with("parallel.") || key.starts_with("training.recompute") || key == "training.micro_batch_size" ||
         key == "run.threads" || key == "run.share_gpus" || key == "run.cuda_graphs" ||
         key == "run.distributed_timeout_minutes";
}

/// The run's config with the request's overrides. On another number of ranks, or with any `parallel` key, the saved
/// layout is dropped.
Config config_to_replay(const ReplayRequest& request, const Checkpoint& last, int ranks) {
  const bool has_own_layout =
      ranks != last.manifest().ranks ||
      std::ranges::any_of(request.overrides, [](const std::string& text) { return text.starts_with("parallel"); });
  // Other data is found out below, step by step; other validation data does no harm.
  std::vector<std::string> overrides = {"run.threads=null", "checkpoint.accept_new_data=true"};
  if (has_own_layout) overrides.insert(overrides.end(), {"parallel=null", "training.micro_batch_size=null"});
  for (const std::string& assignment : request.overrides) {
    const std::string key = assignment.substr(0, assignment.find('='));
    const bool names_a_place = key == "run.device" || key == "data.train" || key == "data.valid" ||
                               key == "model.init_from" || key == "distill.teacher";
    if (!is_about_the_layout(key) && !names_a_place) {
      refuse(
          "command line: '{}' has no place in a replay, which takes the layout, run.device, and the paths in "
          "data.train, "
          "data.valid, model.init_from and distill.teacher",
          assignment);
    }
    overrides.push_back(assignment);
  }
  return saved_config(last, overrides);
}

/// Known reasons why the bits may differ without any fault, a line each.
std::string innocent_causes(const ReplayEnds& ends, const RankContext& rank) {
  const Conditions& run = ends.last.manifest().conditions;
  if (run.arithmetic.empty())
    return "\nThe run was saved by an earlier version of Lockstep, which may round differently";
  std::string causes;
  if (!rank.config.run.bitwise)
    causes += "\nThe run is not run.bitwise, so only its own layout on the same hardware repeats its bits";
  if (const std::string own = arithmetic_of(rank.config, rank.backend); own != run.arithmetic)
    causes += fmt::format("\nThe run had the arithmetic of {}, and this replay has that of {}", run.arithmetic, own);
  if (run.since_step > ends.first_step())
    causes += fmt::format("\nOnly the steps after {} can be replayed, because a resume there changed {}",
                          run.since_step, run.change);
  return causes;
}

void judge_replay(const StateChecksums& replayed, const StateChecksums& saved, const ReplayEnds& ends,
                  const RankContext& rank, Log& log) {
  const std::string steps = fmt::format("steps {} to {}", ends.first_step() + 1, ends.last.step());
  std::vector<std::string> unequal;
  for (size_t i = 0; i < saved.entries.size(); ++i) {
    if (replayed.entries[i] != saved.entries[i]) unequal.push_back(saved.entries[i].name);
  }
  if (unequal.empty())
    return log.info("replayed {}: every bit agrees with the checkpoint; digest {}", steps, saved.digest());
  const std::string causes = innocent_causes(ends, rank);
  throw AgreedError(
      fmt::format("the replay of {} ends with digest {}, and {} has {}.\nThe bits differ in {} of {} tensors, first in "
                  "the {}{}",
                  steps, replayed.digest(), ends.last.folder().string(), saved.digest(), unequal.size(),
                  saved.entries.size(), unequal.front(),
                  causes.empty()
                      ? "\nEither the run or this replay has computed wrongly. Replay on other hardware to tell which"
                      : causes),
      1);
}

}  // namespace

void replay(const ReplayRequest& request, World& world, Log& log) {
  const ReplayEnds ends = find_ends(request, world, log);
  Config config;
  together(world, [&] { config = config_to_replay(request, ends.last, world.size()); });
  const Watchdog watchdog(world, config.run.distributed_timeout_minutes);
  require_one_config(config, world);
  ResumeState resume = resume_state_at(ends.last, config, world, log);
  RunData data(config, resume.tokenizer, world, log, resume.history(), ends.last.step());
  together(world, [&] {
    for (int64_t step = ends.first_step() + 1; step <= ends.last.step(); ++step) {
      if (!data.can_draw(step))
        refuse("step {} drew from other data, or with another length or seed, than this replay has", step);
    }
  });
  const std::optional<StoredTeacher> teacher = open_teacher(config, data.tokenizer().get(), ends.last, world, log);
  const Placement placement = start_device(config, world, log);
  RankContext rank(config, *placement.world, *placement.backend);
  Trainer trainer(rank, Trainer::Weights::to_be_loaded);
  log_model_and_layout(rank, trainer.model(), log);
  if (teacher) teacher->load_into(trainer.objective(), world);
  const ReferenceRequest reference =
      reference_to_read(resume, config, {ends.first_step() + 1, ends.last.step() + 1}, false);
  if (!ends.first) {  // as the run itself began
    if (!resume.initial) resume.initial = open_init_source(ends.last, config.model.init_from, world, log);
    resume.resumed.reset();
  }
  resume.load_initial_weights(config, trainer.parameters(), world);
  complete_reference(reference, resume, rank, trainer.model(), data, log);
  if (ends.first) trainer.load(*ends.first);

  log.info("replaying steps {} to {}", ends.first_step() + 1, ends.last.step());
  for (int64_t step = ends.first_step() + 1; step <= ends.last.step(); ++step) {
    world.heartbeat()->enter("replaying", step);
    if (is_skipped(config, step)) continue;
    const StepResult result = trainer.step(data.training_batches(rank.batch_share(data.shape_of(step)), step), step);
    if (step % config.monitoring.log_interval == 0) log.info("step {} | loss {:.4f}", step, result.loss);
  }
  const StateChecksums replayed = checksum_state(trainer, world);
  trainer.load(ends.last);
  judge_replay(replayed, checksum_state(trainer, world), ends, rank, log);
}

}  // namespace lockstep
