#include "training/plan/plan.h"

#include <algorithm>

#include "core/cpu/instructions.h"
#include "core/error.h"
#include "core/io/model_folder.h"
#include "core/text.h"
#include "data/dataset/open_corpus.h"
#include "data/ingest/input_files.h"
#include "model/inventory.h"
#include "training/checkpoint/retention.h"
#include "training/config/layout.h"
#include "training/config/resolve.h"
#include "training/config/update_rules.h"
#include "training/plan/measurement.h"
#include "training/weights/model_files.h"
#include "training/weights/resume_state.h"
#include "training/weights/teacher.h"

namespace lockstep {
namespace {

constexpr int64_t kPlansSearchEffort = 3'000'000;
/// The search always keeps this many layouts. A shorter list would end it sooner, and could then have another best
/// layout.
constexpr int64_t kFewestSearched = 10;

/// Resolves the model's keys. A source model that cannot be read is not needed, if the config has its shape.
void resolve_model(Config& config, World& world, Log& log) {
  const bool is_branch = !config.run.branch_from.empty();
  const std::string& source = is_branch ? config.run.branch_from : config.model.init_from;
  if (source.empty()) return resolve_all_but_the_layout(config, Purpose::plan);
  std::optional<Config> stored;
  try {
    stored = config_of_model(source, world, log);
  } catch (const std::runtime_error& error) {
    if (!config.is_given("model.num_layers") || !config.is_given("model.vocab_size"))
      config.reject(is_branch ? "run.branch_from" : "model.init_from",
                    fmt::format("cannot be used, and the config lacks its shape: {}", error.what()));
    log.warn_once(fmt::format("the plan has only the config's word for the shape of {}, which is not at hand", source));
  }
  stored ? resolve_with_model(config, *stored) : resolve_all_but_the_layout(config, Purpose::plan);
}

/// Resolves `model.vocab_size` as `train` would, from whatever tokenizer or dataset is available.
void resolve_vocabulary(Config& config, Log& log) {
  if (config.is_given("model.vocab_size")) return;
  const DataConfig& data = config.data;
  std::shared_ptr<const Tokenizer> tokenizer;
  bool is_sure = !data.train.empty();
  try {
    if (!data.tokenizer.empty()) tokenizer = make_tokenizer(data.tokenizer);
  } catch (const InputError& error) {
    config.reject("model.vocab_size",
                  fmt::format("is needed, because data.tokenizer cannot be used: {}", error.what()));
  }
  for (const DatasetEntry& entry : data.train) {
    try {
      if (tokenizer || !is_prepared(entry.path)) continue;
      tokenizer = open_corpus(entry.path, {})->tokenizer();
      is_sure = false;
    } catch (const InputError&) {
      is_sure = false;
    }
  }
  if (!tokenizer && !is_sure)
    log.warn_once("no data at hand tells the vocabulary, so the plan takes that of `bytes`; model.vocab_size sets it");
  config.model.vocab_size = (tokenizer ? tokenizer : make_tokenizer("bytes"))->vocab_size();
}

void resolve_teacher(Config& config, World& world, Log& log) {
  if (config.training.objective != ObjectiveKind::distill) return;
  ModelSpec teacher;
  try {
    teacher = config_of_model(config.distill.teacher, world, log).model;
  } catch (const std::runtime_error& error) {
    config.reject("distill.teacher", fmt::format("cannot be used, and a plan needs its shape: {}", error.what()));
  }
  adopt_teacher(config, teacher);
}

/// Instruction examples are packed, which changes cuDNN's graphs and workspace. A file of records that is not at hand
/// counts if the run fine-tunes a model.
bool is_likely_to_have_examples(const Config& config) {
  return std::ranges::any_of(config.data.train, [&](const DatasetEntry& entry) {
    if (format_by_name(entry.path) > FileFormat::text) return !config.model.init_from.empty();
    try {
      return is_prepared(entry.path) && open_corpus(entry.path, {})->has_responses();
    } catch (const InputError&) {
      return false;  // a plan needs no data
    }
  });
}

Hardware find_hardware(Config& config, const PlanRequest& request, World& world, Log& log) {
  const std::string name = !request.hardware.empty()          ? request.hardware
                           : config.run.device == Device::cpu ? "local"
                                                              : "h100";
  if (name == "local") return measure_this_host(config, request.ranks, world, log);
  Hardware hardware = read_hardware(name);
  if (config.run.device != Device::automatic && config.run.device != hardware.device)
    log.warn_once(fmt::format("the plan is for {}, although run.device names another kind", hardware.name));
  if (hardware.is_gpu()) return hardware;
  if (config.run.threads > 0 && config.run.threads != hardware.threads)
    log.warn_once(fmt::format("the plan is for the profile's {} a rank, not for run.threads",
                              count_of(hardware.threads, "thread")));
  cpu::choose_instruction_set_from_environment();
  return hardware;
}

ModelTokenizer tokenizer_of_the_source(const Config& config, World& world, Log& log) {
  const std::string& source = config.run.branch_from.empty() ? config.model.init_from : config.run.branch_from;
  if (source.empty()) return {};
  const std::filesystem::path folder = find_model_folder(source);
  return is_missing(folder / "config.json") ? open_model(source, world, log).tokenizer : tokenizer_in(folder, source);
}

/// Opens the data, if it is at hand, and settles the run's length. Returns the samples in an epoch, or 0 without data.
int64_t count_an_epoch(Config& config, World& world, Log& log) {
  int64_t samples = 0;
  std::string obstacle = "data.train is not given";
  try {
    if (!config.data.train.empty())
      samples =
          open_unchecked_datasets(config, tokenizer_of_the_source(config, world, log), {}, log).samples_per_epoch();
  } catch (const std::runtime_error& error) {
    obstacle = error.what();
  }
  if (samples == 0 && config.training.train_epochs > 0)
    config.reject("training.train_epochs", "needs the data, to count its samples: " + obstacle);
  return samples;
}

/// Simulating a stage builds the schedules of all stages, so the cost grows with the square of the pipeline's length.
Detail detail_for(const Config& config, Log& log) {
  constexpr int64_t kMostForEveryStage = 1 << 14;
  constexpr int64_t kMost = 1 << 18;
  const int64_t size = config.parallel.pipeline * config.parallel.pipeline * config.parallel.chunks();
  if (size > kMost)
    config.reject(
        "parallel.pipeline",
        fmt::format("is too long to plan: pipeline² × virtual_stages is {}, and the limit is {}", size, kMost));
  if (size <= kMostForEveryStage) return Detail::every_stage;
  log.warn_once("in a pipeline this long, stages with the same layers show the memory of the first of them");
  return Detail::quick;
}

void count_parameters(const Config& config, Plan& plan) {
  const Inventory model = inventory_of(config.model);
  plan.parameters = model.model_parameters;
  plan.active_parameters = model.active_parameters;
  const ElementsByMethod elements = count_by_method(config, model);
  plan.trained_parameters = elements.adamw + elements.muon;
  plan.checkpoint_bytes = elements.stored_values() * size_of(DType::fp32);
  plan.checkpoints_on_disk = most_checkpoints(config);
}

}  // namespace

Plan make_plan(Config config, const PlanRequest& request, World& world, Log& log) {
  resolve_model(config, world, log);
  resolve_vocabulary(config, log);
  const int64_t samples_per_epoch = count_an_epoch(config, world, log);
  if (samples_per_epoch == 0 && !config.is_dpo()) config.data.has_examples = is_likely_to_have_examples(config);
  resolve_teacher(config, world, log);
  std::optional<InputError> fault;
  const auto attempt = [&](void (*check)(Config&, int)) {
    try {
      if (!fault) check(config, request.ranks);
    } catch (const InputError& error) {
      if (request.layouts == 0) throw;
      fault = error;
    }
  };
  attempt(resolve_layout);  // before measuring the host, which takes seconds and needs the microbatch size
  settle_length(config, {.samples_per_epoch = samples_per_epoch});
  Plan plan{.ranks = request.ranks};
  plan.hardware = find_hardware(config, request, world, log);  // GCC 12 frees twice if an initialiser above throws
  place_on(plan.hardware, config);
  attempt(check_layout);

  if (request.layouts > 0) {
    SearchResult result = search_layouts(config, plan.ranks, plan.hardware,
                                         {std::max(request.layouts, kFewestSearched), kPlansSearchEffort});
    if (!result.is_complete) log.warn_once("the search has left out layouts that would take too long to simulate");
    result.layouts.resize(std::min(std::ssize(result.layouts), request.layouts));
    plan.layouts = std::move(result.layouts);
  }
  if (fault && (!plan.layouts || plan.layouts->empty()))
    refuse("{}.\nNor has the search found a layout that fits", fault->what());
  if (fault) log.warn_once(fmt::format("the plan is of the best layout found, because {}", fault->what()));
  plan.subject = fault && plan.layouts ? plan.layouts->front() : FoundLayout{config};
  plan.subject.estimate =
      estimate(plan.subject.config, plan.ranks, plan.hardware, detail_for(plan.subject.config, log));
  plan.totals = totals_of(config);
  plan.full_steps = plan.totals.tokens / static_cast<double>(config.training.global_batch_size *
                                                             sequences_per_sample(config) * config.data.seq_length);
  if (samples_per_epoch > 0)
    plan.epochs = static_cast<double>(plan.totals.samples) / static_cast<double>(samples_per_epoch);
  count_parameters(config, plan);
  return plan;
}

}  // namespace lockstep
