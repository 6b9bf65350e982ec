#include "training/weights/resume_state.h"

#include <algorithm>

#include "core/error.h"
#include "training/config/describe.h"
#include "training/config/parse.h"
#include "training/config/resolve.h"
#include "training/config/schema.h"
#include "training/config/update_rules.h"
#include "training/weights/identity.h"
#include "training/weights/lineage.h"
#include "training/weights/loading.h"

namespace lockstep {
namespace {

std::string value_in(const ConfigValues& values, std::string_view name) {
  const auto value = values.find(name);
  if (value == values.end()) return "null";
  return value->second;
}

/// Gives the chosen keys the stored values, unless the user has given them.
void adopt(Config& config, const Config& stored, FunctionRef<bool(const Key&)> is_chosen) {
  const ConfigValues saved = values_of(stored);
  for (const Key& key : keys_of(config)) {
    const auto value = saved.find(key.name);
    if (!is_chosen(key) || config.is_given(key.name) || value == saved.end()) continue;
    if (key.name.starts_with("model.rope_") && config.is_given("model.rope_scaling_factor") &&
        config.model.rotary_scaling.factor == 1)
      continue;
    if (key.name == "model.moe_router_enable_expert_bias" && config.model.moe.router_bias_update_rate > 0) continue;
    if (key.field.read(parse_value(value->second))) config.origins.emplace(key.name, stored.source);
  }
  // The user may have turned off what an adopted key belongs to, such as the window of a pattern of layers.
  for (const Key& key : keys_of(config)) {
    const auto origin = config.origins.find(key.name);
    if (key.is(kTunable) && !key.applicability.holds && origin != config.origins.end() &&
        origin->second == stored.source)
      config.origins.erase(origin);
  }
}

/// A new run may give a dense model experts, each of which starts as a copy of its layer's MLP.
void check_upcycling(const Config& config, const Config& stored) {
  const MoeSpec& moe = config.model.moe;
  if (!moe || stored.model.moe) return;
  if (moe.ffn_hidden_size > 0 && moe.ffn_hidden_size != stored.model.ffn_hidden_size) {
    config.reject(
        "model.moe_ffn_hidden_size",
        fmt::format("is {}, but each expert starts as a copy of an MLP of {}, whose width is {}; remove the key",
                    moe.ffn_hidden_size, stored.source, stored.model.ffn_hidden_size));
  }
  if (config.model.lora)
    config.reject(
        "lora.rank",
        fmt::format("would freeze the new routers that model.num_experts gives the dense {}; remove one of the two",
                    stored.source));
}

void refuse_another_model(const Config& config, const Config& stored, bool is_resume) {
  const ConfigValues now = values_of(config);
  const ConfigValues saved = values_of(stored);
  Config unused;
  for (const Key& key : keys_of(unused)) {  // in the manual's order, where a cause comes before what derives from it
    // Under adapters, a resume draws the frozen weights again.
    const bool matters_to_adapters =
        key.is(kAdapterShape) || (config.model.lora && key.name == "model.init_method_std" && now.contains(key.name) &&
                                  saved.contains(key.name));
    const bool is_fixed =
        is_resume ? key.is(kArchitecture) || matters_to_adapters : key.is(kArchitecture) && !key.is(kTunable);
    const std::string value = value_in(now, key.name);
    const std::string before = value_in(saved, key.name);
    const bool is_upcycled =
        !is_resume && !stored.model.moe && (key.name == "model.num_experts" || key.name.starts_with("model.moe_"));
    if (!is_fixed || is_upcycled || value == before) continue;
    config.reject(
        key.name,
        fmt::format("is {}, but the {} {} has {}, and a model cannot change its shape or its maths.\n{}", value,
                    CheckpointStore::names_a_checkpoint(stored.source) ? "checkpoint" : "model", stored.source, before,
                    is_resume ? "Put it back, or to train a new run, choose another run.dir" : "Remove the key"));
  }
}

/// Collective over `world`. Returns what `open` does, and reports its failure as a fault of the config key `key`.
template <class Open>
auto open_for_key(const Config& config, std::string_view key, World& world, const Open& open) {
  try {
    return open();
  } catch (const AgreedError& error) {
    together(world, [&] { config.reject(key, std::string("cannot be used: ") + error.what()); });
    throw;
  }
}

StoredModel find_initial_weights(const Config& config, World& world, Log& log) {
  const bool is_branch = !config.run.branch_from.empty();
  const std::string& name = is_branch ? config.run.branch_from : config.model.init_from;
  StoredModel model = open_for_key(config, is_branch ? "run.branch_from" : "model.init_from", world,
                                   [&] { return open_model(name, world, log); });
  if (model.is_multimodal) log.info("{} also sees images; this run takes only its language model", name);
  if (model.has_unused_dropout && !config.is_given("model.hidden_dropout") &&
      !config.is_given("model.attention_dropout")) {
    log.info(
        "the config of {} has dropout; this run has none unless model.hidden_dropout or model.attention_dropout asks "
        "for it",
        name);
  }
  return model;
}

bool names_a_source(const Config& config) { return !config.model.init_from.empty() || !config.run.branch_from.empty(); }

/// Whether the model's architecture keys come from elsewhere: from a source that the config names, or from the run's
/// own checkpoints.
bool borrows_its_shape(const Config& config, World& world) {
  if (config.run.dir.empty()) return false;
  const bool has_a_shape = config.is_given("model.num_layers") && config.is_given("model.hidden_size") &&
                           config.is_given("model.num_attention_heads");
  return names_a_source(config) ||
         (!has_a_shape && first_rank_finds(world, [&] { return !CheckpointStore(config.run.dir).steps().empty(); }));
}

/// Resolves the config before any checkpoint is read. A resume may yet turn the precision `auto` into fp16, so fp16's
/// keys are then no error.
void resolve_early(Config& config, int ranks) {
  try {
    resolve(config, ranks);
  } catch (const InputError&) {
    if (config.run.precision != Precision::automatic || CheckpointStore(config.run.dir).steps().empty()) throw;
    Config trial = config;
    trial.run.precision = Precision::fp16;
    resolve(trial, ranks);
  }
}

/// Collective over `world`. Resolves `config` with the keys that the checkpoint or the initial model supplies, refuses
/// another architecture, and fills in the tokenizer and any LoRA base of `resume`.
void resolve_with(ResumeState& resume, Config& config, int ranks, World& world, Log& log) {
  together(world, [&] {
    const Config stored = resume.resumed   ? saved_config(*resume.resumed)
                          : resume.initial ? resume.initial->config()
                                           : Config();
    if (resume.resumed) adopt(config, stored, [](const Key& key) { return key.is(kInherited); });
    adopt(config, stored, [&](const Key& key) {
      if (key.is(kAdapterShape)) return resume.resumed && !config.run.branch_from.empty();
      return names_a_source(config) ? key.is(kArchitecture) || key.is(kFromTheModel) : key.name == "model.vocab_size";
    });
    if (resume.resumed && !config.data.add_tokens.empty())
      config.model.vocab_size = stored.model.vocab_size;  // it has grown
    if (resume.resumed && config.run.precision == Precision::automatic) config.run.precision = stored.run.precision;
    if (!resume.resumed) check_upcycling(config, stored);
    resolve(config, ranks);
    refuse_another_model(config, stored, resume.resumed.has_value());
    resume.tokenizer = resume.resumed   ? tokenizer_to_resume_with(*resume.resumed)
                       : resume.initial ? resume.initial->tokenizer
                                        : ModelTokenizer();
  });
  if (resume.resumed && config.model.lora)
    resume.initial = open_init_source(*resume.resumed, config.model.init_from, world, log);
}

}  // namespace

ResumeState find_resume_state(Config& config, Need need, World& world, Log& log, std::optional<int> ranks) {
  // Verifying a checkpoint may take minutes, so a config that is complete by itself is checked first.
  if (!borrows_its_shape(config, world)) together(world, [&] { resolve_early(config, ranks.value_or(world.size())); });

  Search search = find_newest_checkpoint(CheckpointStore(config.run.dir), need, world, log);
  ResumeState resume{.resumed = std::move(search.found), .damaged = std::move(search.damaged)};
  if (resume.resumed) {
    confirm_branch_point(*resume.resumed, config, world);
  } else if (!config.run.branch_from.empty()) {
    resume.resumed = open_for_key(config, "run.branch_from", world,
                                  [&] { return find_weights(config.run.branch_from, world, log, need); });
    resume.is_new_branch = true;
  } else if (!config.model.init_from.empty()) {
    resume.initial = find_initial_weights(config, world, log);
  }
  if (resume.resumed) resume.init_source = confirm_init_source(*resume.resumed, config, world, log);
  if (resume.has_weights()) resolve_with(resume, config, ranks.value_or(world.size()), world, log);
  if (resume.resumed && need == Need::everything)
    together(world, [&] { refuse_another_method(config, saved_config(*resume.resumed), resume.is_new_branch); });
  return resume;
}

ResumeState resume_state_at(Checkpoint checkpoint, Config& config, World& world, Log& log) {
  const InitSource init_source = init_source_of(checkpoint);
  ResumeState resume{.resumed = std::move(checkpoint), .init_source = init_source};
  resolve_with(resume, config, world.size(), world, log);
  return resume;
}

ResumeState resume_state_of_a_new_run(Config& config, World& world, Log& log) {
  ResumeState resume;
  if (names_a_source(config)) {
    resume.initial = find_initial_weights(config, world, log);
    resolve_with(resume, config, world.size(), world, log);
  } else {
    together(world, [&] { resolve(config, world.size()); });
  }
  return resume;
}

void resolve_with_model(Config& config, const Config& stored) {
  adopt(config, stored, [](const Key& key) { return key.is(kArchitecture) || key.is(kFromTheModel); });
  check_upcycling(config, stored);
  resolve_all_but_the_layout(config, Purpose::plan);
  refuse_another_model(config, stored, false);
}

CheckpointMetadata ResumeState::checkpoint_metadata(const Config& config, const Datasets& sets, World& world) const {
  InitSource record = resumed ? init_source
                              : InitSource{.name = config.model.init_from,
                                           .folder = initial ? initial->absolute_folder() : "",
                                           .seed = config.run.seed,
                                           .deviation = config.model.init_method_std,
                                           .embedding_deviation = config.model.embedding_init_method_std,
                                           .residual_deviation = config.model.residual_init_method_std,
                                           .head_deviation = config.model.head_init_method_std};
  if (initial) identify(*initial, record, world);
  std::optional<BranchPoint> branch = resumed ? resumed->manifest().branch : std::nullopt;
  if (resumed && is_new_branch) {
    branch = BranchPoint{std::filesystem::absolute(resumed->folder()).lexically_normal(), resumed->step(),
                         resumed->manifest().state_checksum()};
  }
  Attachments originals = resumed ? originals_of(*resumed) : initial ? initial->originals : Attachments();
  ModelFiles files = files_to_keep(std::move(originals), tokenizer, sets, config);
  return {files.tokenizer, record, branch, std::make_shared<Attachments>(std::move(files.attachments))};
}

void ResumeState::load_initial_weights(const Config& config, ParameterTable& table, World& world) const {
  const RandomKey key = init_key(resumed ? init_source.seed : config.run.seed);
  if (!resumed && (config.model.lora || !initial)) table.draw_weights(key);
  if (initial) {
    load_weights(*initial->weights_for(config.model, config.run.seed), table, world,
                 resumed ? Loaded::frozen : Loaded::all_but_adapters);
  } else {
    table.draw_frozen_weights(key);
  }
}

std::optional<StoredModel> ResumeState::first_model(const Config& config, World& world, Log& log) const {
  return initial || !resumed ? initial : open_init_source(*resumed, config.model.init_from, world, log);
}

void ResumeState::load_first_weights(const Config& config, ParameterTable& table, World& world, Log& log) const {
  if (!resumed) return;
  if (config.model.lora) table.draw_weights(init_key(init_source.seed));
  const std::optional<StoredModel> model = first_model(config, world, log);
  load_weights(*(model ? model->weights_for(config.model, init_source.seed) : redraw_weights(config, init_source)),
               table, world);
}

std::vector<std::string> changes_since(const Checkpoint& checkpoint, const Config& config) {
  const ConfigValues now = values_of(config);
  const ConfigValues saved = values_of(saved_config(checkpoint));
  std::vector<std::string> lines;
  Config unused;
  for (const Key& key : keys_of(unused)) {
    const std::string before = value_in(saved, key.name);
    const std::string after = value_in(now, key.name);
    const bool is_unresolved = after == "auto" || (after == "null" && key.name == "data.eod_token");
    // A key that starts or stops to apply at its default has not been changed by anyone.
    const bool is_implied =
        (before == "null" || after == "null") && key.field.write() == (before == "null" ? after : before);
    if (before == after || is_unresolved || is_implied) continue;
    const bool is_spent = key.is(kOnlyAtStart) && ((before != "null" && after != "null") || key.section() == "model");
    lines.push_back(
        fmt::format("{}: {} -> {}{}", key.name, before, after, is_spent ? " (it matters only to a new run)" : ""));
  }
  return lines;
}

}  // namespace lockstep
