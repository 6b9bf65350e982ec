#include <fmt/format.h>
#include <strings.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/io/json.h"
#include "core/text.h"
#include "data/dataset/open_corpus.h"
#include "tools/cli/commands.h"
#include "training/checkpoint/contents.h"
#include "training/checkpoint/retention.h"
#include "training/config/describe.h"
#include "training/config/parse.h"
#include "training/data/batch_text.h"
#include "training/weights/resume_state.h"
#include "training/weights/teacher.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

std::string integrity_of(const Verdict& verdict) { return verdict.damage ? "damaged: " + *verdict.damage : "ok"; }

Json describe_checkpoint(const fs::path& folder, const Verdict& verdict) {
  Json facts = {{"checkpoint", folder.string()}, {"integrity", integrity_of(verdict)}};
  if (!verdict.checkpoint) return facts;
  const Manifest& manifest = verdict.checkpoint->manifest();
  const Config config = saved_config(*verdict.checkpoint);
  int64_t parameters = 0;
  for (const auto& [name, shape] : manifest.shapes) parameters += shape.front() * (shape.size() == 2 ? shape[1] : 1);
  facts.update(
      {{"step", manifest.counters.step},
       {"digest", manifest.digest.empty() ? Json() : Json(manifest.digest)},
       {"consumed_tokens", manifest.counters.consumed_tokens},
       {"parameters", parameters},
       {"precision", values_of(config).at("run.precision")},
       {"bitwise", config.run.bitwise},
       {"tokenizer", manifest.tokenizer.empty() ? Json() : Json(manifest.tokenizer)},
       {"saved_by",
        fmt::format("{}, tensor {} × pipeline {}{}", count_of(manifest.ranks, "rank"), config.parallel.tensor,
                    config.parallel.pipeline,
                    config.parallel.expert > 1 ? fmt::format(", with expert {}", config.parallel.expert) : "")},
       {"files", manifest.files.size()},
       {"bytes", manifest.bytes()}});
  if (config.model.lora)
    facts["adapters"] = fmt::format("of rank {}, for {}", config.model.lora.rank, values_of(config).at("lora.targets"));
  if (const InitSource init_source = init_source_of(*verdict.checkpoint); !init_source.folder.empty())
    facts["began_with"] = init_source.folder;
  if (config.training.objective != ObjectiveKind::cross_entropy)
    facts["objective"] = values_of(config).at("training.objective");
  if (manifest.teacher) facts["teacher"] = manifest.teacher->weights.folder;
  if (manifest.branch) facts["branched_from"] = manifest.branch->folder;
  const Standing standing = standing_or_none(folder);
  if (standing.validation) facts["valid_loss"] = standing.validation->loss;
  if (!standing.divergence.empty()) facts["diverged"] = standing.divergence;
  for (const DataSegment& segment : manifest.data.segments) {
    for (const DataSource& source : segment.sources) {
      facts["data"].push_back(
          fmt::format("from step {}: {} of {} a step, from sample {} of {} ({}){}", segment.first_step,
                      count_of(segment.global_batch_size, "sample"), count_of(segment.seq_length, "token"),
                      source.first_sample, source.dataset.name, source.dataset.fingerprint,
                      segment.sources.size() > 1 ? fmt::format(", with weight {}", source.weight) : ""));
    }
  }
  if (verdict.damage) return facts;
  for (const TensorSummary& tensor : summarize_tensors(*verdict.checkpoint)) {
    facts["tensors"].push_back({{"kind", tensor.kind},
                                {"name", tensor.name},
                                {"shape", tensor.shape},
                                {"min", tensor.min},
                                {"max", tensor.max},
                                {"mean", tensor.mean},
                                {"norm", tensor.norm},
                                {"checksum", tensor.checksum}});
  }
  return facts;
}

/// Verifies the other models that a checkpoint needs. Adapters are of no use without their base, DPO scores new pairs
/// with it, and distillation needs its teacher.
void describe_needed_models(const Checkpoint& checkpoint, Json& facts, World& world, Log& log, bool& is_whole) {
  const auto describe = [&](const char* name, FunctionRef<std::optional<StoredModel>()> open) {
    try {
      const std::optional<StoredModel> model = open();
      facts[name] = model ? model->folder.string() + ": ok" : "drawn from the seed";
    } catch (const AgreedError& error) {
      is_whole = false;
      facts[name] = error.what();
    }
  };
  if (const Config config = saved_config(checkpoint); config.model.lora || config.is_dpo())
    describe("base", [&] { return open_init_source(checkpoint, "", world, log); });
  if (const std::optional<TeacherRecord>& teacher = checkpoint.manifest().teacher) {
    describe("teacher_copy", [&, &record = *teacher] {
      return std::optional(open_recorded_teacher(checkpoint, record, world, log).model);
    });
  }
}

/// Why each of a run's checkpoints stays, under the retention keys of its newest.
Json describe_retention(const CheckpointStore& store, const Checkpoint& newest) {
  Json lines = Json::array();
  for (const RetentionDecision& fate : fates_in(store, saved_config(newest).checkpoint.retention)) {
    lines.push_back(fmt::format(
        "step {}: {}", fate.step,
        fate.reasons.empty() ? "only until the next save" : fmt::format("{}", fmt::join(fate.reasons, "; "))));
  }
  return lines;
}

/// Describes the newest checkpoint at `path` in full, and the integrity of the older ones.
Json describe_checkpoints(const fs::path& path, World& world, Log& log, bool& is_whole) {
  std::vector<fs::path> folders;
  if (CheckpointStore::names_a_checkpoint(path)) {
    folders.push_back(path);
  } else {
    const CheckpointStore store = store_at(path);
    for (const int64_t step : store.steps()) folders.push_back(store.folder_of(step));
  }
  if (folders.empty()) refuse("{} is neither a checkpoint nor a run that has one", path.string());
  Json facts;
  std::optional<Checkpoint> newest;
  for (const fs::path& folder : folders) {
    const Verdict verdict = examine_checkpoint(folder, Need::everything, world);
    if (verdict.damage && is_missing(folder) && !fs::is_symlink(folder)) continue;  // a live job has pruned it
    is_whole = is_whole && !verdict.damage;
    if (!newest) newest = verdict.checkpoint;
    if (facts.is_null()) {
      facts = describe_checkpoint(folder, verdict);
    } else {
      facts["older"].push_back(fmt::format("{}: {}", folder.string(), integrity_of(verdict)));
      const std::optional<Checkpoint>& older = verdict.checkpoint;
      if (older && !verdict.damage && !older->manifest().digest.empty())
        facts["older_digest"].push_back(fmt::format("step {}: {}", older->step(), older->manifest().digest));
    }
  }
  if (facts.is_null() && !is_missing(path)) return describe_checkpoints(path, world, log, is_whole);
  if (newest && newest->folder() != path) facts["kept"] = describe_retention(store_at(path), *newest);
  if (newest) describe_needed_models(*newest, facts, world, log, is_whole);
  return facts;
}

Json describe_dataset(const std::string& path) {
  const std::unique_ptr<Corpus> corpus = open_corpus(path, {"", DataConfig().text_key});
  return {{"dataset", path},
          {"kind", noun_for(corpus->kind())},
          {"documents", corpus->documents()},
          {"empty_documents", corpus->empty_documents()},
          {"tokens", corpus->tokens()},
          {"tokenizer", corpus->tokenizer() != nullptr ? Json(corpus->tokenizer()->name()) : Json()},
          {"fingerprint", fingerprint(*corpus)}};
}

/// The resolved config, or with --step that step's batch. The config is resolved for the fewest ranks that its layout
/// takes.
std::string describe_config(const InspectArguments& arguments, World& world, Log& log) {
  Config config = read_config(arguments.path, arguments.overrides);
  const ResumeState resume =
      find_resume_state(config, Need::nothing, world, log, static_cast<int>(config.parallel.fewest_ranks()));
  if (arguments.step == 0) return printable(config_as_yaml(config));
  RunData data(config, resume.tokenizer, world, log, resume.history(), resume.counters().step,
               resume.counters().consumed_tokens);
  if (!data.can_draw(arguments.step))
    refuse("step {} of {} drew from other data, or with another length or seed, than this config has", arguments.step,
           config.run.dir);
  return describe_batch(data, config, arguments.step, arguments.json);
}

std::string as_text(const Json& facts) {
  const auto plain = [](const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); };
  const auto number = [](const Json& value) { return value.is_number() ? value.get<double>() : NAN; };
  std::string text;
  for (const auto& [name, value] : facts.items()) {
    if (name == "tensors") continue;
    for (const Json& item : value.is_array() ? value : Json::array({value}))
      text += fmt::format("{}: {}\n", name, plain(item));
  }
  if (!facts.contains("tensors")) return text;
  text += fmt::format("\n{:<11}{:<50}{:<16}{:>12}{:>12}{:>12}{:>12}  checksum\n", "kind", "name", "shape", "min", "max",
                      "mean", "norm");
  for (const Json& row : facts["tensors"]) {
    text += fmt::format("{:<11}{:<50}{:<16}{:>12.4g}{:>12.4g}{:>12.4g}{:>12.6g}  {}\n", plain(row["kind"]),
                        plain(row["name"]), plain(row["shape"]), number(row["min"]), number(row["max"]),
                        number(row["mean"]), number(row["norm"]), plain(row["checksum"]));
  }
  return text;
}

}  // namespace

int inspect_command(const InspectArguments& arguments) {
  const auto inspect = [&](World& world, Log& log) {
    const std::string extension = fs::path(arguments.path).extension();
    const bool is_config = strcasecmp(extension.c_str(), ".yaml") == 0 || strcasecmp(extension.c_str(), ".yml") == 0;
    together(world, [&] {
      if (world.size() > 1) refuse("inspect runs alone, without mpirun");
      if (!is_config && !arguments.overrides.empty()) refuse("overrides apply only to a config, a file named *.yaml");
      if (!is_config && arguments.step > 0) refuse("--step applies only to a config, a file named *.yaml");
      if (is_config && arguments.json && arguments.step == 0)
        refuse("--json applies only to a checkpoint, a dataset or --step");
    });
    if (is_config) {
      fmt::print("{}", describe_config(arguments, world, log));
      return;
    }
    bool is_whole = true;
    std::error_code error;
    const Json facts = fs::is_directory(arguments.path, error)
                           ? describe_checkpoints(arguments.path, world, log, is_whole)
                           : describe_dataset(arguments.path);
    fmt::print("{}", arguments.json ? dump_json(facts) + "\n" : printable(as_text(facts)));
    if (!is_whole) refuse("{} has a damaged checkpoint", arguments.path);
  };
  return run_as_job(inspect, Log::Stream::standard_error);
}

}  // namespace lockstep
