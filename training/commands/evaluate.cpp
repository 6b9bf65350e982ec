#include "training/commands/evaluate.h"

#include <cmath>

#include "core/error.h"
#include "core/system/file.h"
#include "core/text.h"
#include "training/config/parse.h"
#include "training/control/watchdog.h"
#include "training/device/device.h"
#include "training/evaluation.h"
#include "training/monitors/reporter.h"
#include "training/objectives/reference.h"
#include "training/train.h"
#include "training/weights/loading.h"
#include "training/weights/teacher.h"

namespace lockstep {

namespace {

bool names_a_config_file(const std::string& name) {
  std::error_code error;
  const std::string extension = in_lower_case(std::filesystem::path(name).extension());
  return !std::filesystem::is_directory(name, error) &&
         (!is_missing(name) || extension == ".yaml" || extension == ".yml");
}

/// Gives the keys that only training needs a value, where the config has none.
void spare_the_keys_of_training(Config& config, int ranks) {
  const auto spare = [&](const char* key) { return config.origins.emplace(key, config.source).second; };
  spare("data.train");
  if (spare("run.dir")) config.run.dir = "/dev/null";  // which has no checkpoints
  if (spare("optimizer.lr")) config.optimizer.schedule.peak = config.optimizer.schedule.floor;
  if (spare("training.global_batch_size")) config.training.global_batch_size = ranks;
  if (config.training.counts_steps() && spare("training.train_iters")) config.training.train_iters = 1;
}

[[noreturn]] void refuse_dpo(const Config& config, const std::string& subject) {
  config.reject("training.objective",
                fmt::format("is dpo, but {} is not a checkpoint of a DPO run, so it has no reference", subject));
}

/// The config with which to evaluate a stored model. Other validation data than its own is evaluated in full.
Config config_of_subject(const StoredModel& model, const EvaluationRequest& request) {
  constexpr int64_t kUsualLength = 1024;
  std::vector<std::string> all = overrides_without_the_job();
  if (!model.checkpoint)
    all = {"model.init_from=" + request.subject,
           fmt::format("data.seq_length={}", std::min(model.context_length(), kUsualLength))};
  const bool has_other_data = !override_of(request.overrides, "data.valid").empty();
  if (has_other_data)
    all.insert(all.end(), {"data.train=null", "data.split=null", "training.global_batch_size=null",
                           "training.eval_iters=2147483647"});
  // Another objective than the run's leaves its keys behind, and a custom loss is not at hand.
  const bool is_custom = model.checkpoint && saved_config(*model.checkpoint).has_a_custom_loss();
  if (is_custom)
    all.emplace_back(saved_config(*model.checkpoint).is_dpo() ? "dpo.loss_type=null" : "training.objective=null");
  if (const std::string objective = override_of(request.overrides, "training.objective"); !objective.empty()) {
    for (const char* section : {"dpo", "distill"}) {
      if (objective != section) all.push_back(fmt::format("{}=null", section));
    }
  }
  all.insert(all.end(), request.overrides.begin(), request.overrides.end());
  Config config = model.checkpoint ? saved_config(*model.checkpoint, all) : parse_config("", request.subject, all);
  if (config.is_dpo() && !model.checkpoint) refuse_dpo(config, request.subject);
  config.data.scores_the_tail = has_other_data;
  return config;
}

/// The bytes of each id's text. A special token has none.
std::vector<int32_t> bytes_of_tokens(const Tokenizer* tokenizer) {
  std::vector<int32_t> bytes(tokenizer != nullptr ? tokenizer->vocab_size() : 0);
  for (int32_t id = 0; id < std::ssize(bytes); ++id)
    bytes[id] =
        tokenizer->decode(std::array{id, id}).empty() ? 0 : static_cast<int32_t>(tokenizer->spelling(id).size());
  return bytes;
}

/// Collective over `world`. Reads the config into `config`, resolves it, and finds the weights.
ResumeState find_subject(const EvaluationRequest& request, Config& config, World& world, Log& log) {
  std::optional<StoredModel> model;
  if (!first_rank_finds(world, [&] { return names_a_config_file(request.subject); }))
    model = open_model(request.subject, world, log, override_of(request.overrides, "model.init_from"));
  bool has_a_run = false;
  together(world, [&] {
    if (model && !request.checkpoint.empty())
      refuse("--checkpoint goes with a config; name the checkpoint in place of {}", request.subject);
    config = model ? config_of_subject(*model, request) : read_config(request.subject, request.overrides);
    has_a_run = config.is_given("run.dir");
    if (!config.data.has_validation()) config.reject("data.valid", "or data.split must name the data to evaluate on");
    if (config.data.train.empty() && config.data.valid.empty()) config.reject("data.split", "needs data.train");
    spare_the_keys_of_training(config, world.size());
  });
  require_one_config(config, world);
  if (model && model->checkpoint) return resume_state_at(*model->checkpoint, config, world, log);
  if (!request.checkpoint.empty())
    return resume_state_at(find_weights(request.checkpoint, world, log), config, world, log);
  return has_a_run ? find_resume_state(config, Need::weights, world, log)
                   : resume_state_of_a_new_run(config, world, log);
}

}  // namespace

std::vector<Metric> evaluate(const EvaluationRequest& request, World& world, Log& log) {
  Config config;
  const ResumeState resume = find_subject(request, config, world, log);
  const Watchdog watchdog(world, config.run.distributed_timeout_minutes);
  together(world, [&] {
    if (config.is_dpo() && resume.resumed && !saved_config(*resume.resumed).is_dpo())
      refuse_dpo(config, resume.resumed->folder());
    if (!resume.has_weights())
      config.reject("run.dir", fmt::format("is {}, which has no checkpoint to evaluate", config.run.dir));
  });

  RunData data(config, resume.tokenizer, resume.history(), world, log);
  const std::optional<StoredTeacher> teacher = open_teacher(config, data.tokenizer().get(), resume.resumed, world, log);
  const Placement placement = start_device(config, world, log, Work::inference);
  RankContext rank(config, *placement.world, *placement.backend);
  ModelShard model(rank);
  const std::unique_ptr<Objective> objective = make_objective(rank);
  log_model_and_layout(rank, model, log);
  if (teacher) teacher->load_into(*objective, world);
  resume.load_initial_weights(config, model.parameters(), world);
  complete_reference(reference_to_read(resume, config, {}, true), resume, rank, model, data, log);
  const Checkpoint* saved = resume.resumed                                 ? &*resume.resumed
                            : resume.initial && resume.initial->checkpoint ? &*resume.initial->checkpoint
                                                                           : nullptr;
  const std::string folder = resume.resumed ? resume.resumed->folder() : resume.initial ? resume.initial->folder : "";
  const int64_t step = saved != nullptr ? saved->step() : 0;
  if (resume.resumed) load_weights(*resume.resumed, model.parameters(), world);
  world.heartbeat()->enter("evaluation", step);
  const Validation result =
      evaluate_all(
          rank, model, *objective, data, [] { return false; }, bytes_of_tokens(data.tokenizer().get()))
          .value_or(Validation());

  std::vector<Metric> line = result.metrics();
  line.insert(line.begin(), {{"checkpoint", folder}, {"step", step}});
  std::string figures;
  if (!config.is_dpo()) {
    line.push_back({"perplexity", std::exp(result.cross_entropy)});
    figures += fmt::format("perplexity {:.4g} | ", std::exp(result.cross_entropy));
  }
  line.push_back({"targets", result.targets});
  if (std::isfinite(result.bits_per_byte)) {
    line.push_back({"bits_per_byte", result.bits_per_byte});
    figures += fmt::format("{:.4f} bits per byte | ", result.bits_per_byte);
  }
  log.info("{}: step {} | validation loss {:.6f} | {}{}", folder, step, result.loss, figures,
           count_of(result.targets, "target"));
  for (const auto* parts : {&result.by_set, &result.others}) {
    for (const auto& [name, mean] : *parts) log.info("  {}: {:.6f}", name, mean);
  }
  return line;
}

}  // namespace lockstep
