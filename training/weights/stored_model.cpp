#include "training/weights/stored_model.h"

#include <fmt/format.h>

#include "core/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/io/checksum.h"
#include "core/io/model_folder.h"
#include "core/io/text_reader.h"
#include "model/derived_weights.h"
#include "model/hugging_face/config.h"
#include "model/hugging_face/stored_tensors.h"
#include "model/hugging_face/weight_reader.h"
#include "model/inventory.h"
#include "model/lora/targets.h"
#include "training/config/describe.h"
#include "training/config/parse.h"
#include "training/config/resolve.h"
#include "training/weights/identity.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// A whole config for a Hugging Face model. Required keys that say nothing about the model get placeholders.
std::string yaml_for(const hugging_face::Description& description) {
  Config config;
  config.model = {description.spec};
  config.run.dir = "unused";
  config.data.train = {{"unused"}};
  config.data.seq_length = description.spec.max_position_embeddings;
  config.training.train_iters = config.training.global_batch_size = 1;
  config.optimizer.schedule.peak = 0;
  return config_as_yaml(config);
}

bool is_hugging_face_folder(const fs::path& folder) {
  const auto has = [&](const char* file) { return !is_missing(folder / file); };
  std::error_code error;
  if (!fs::is_directory(folder, error)) return false;
  if (has("model.safetensors") || has("model.safetensors.index.json") || has("adapter_config.json")) return true;
  return !CheckpointStore::names_a_checkpoint(folder) && !has("checkpoints") &&
         (has("config.json") || snapshot_at(folder));
}

StoredModel read_hugging_face_model(const std::string& name, const fs::path& folder) {
  if (!is_missing(folder / "adapter_config.json"))
    refuse("{} has a peft adapter, which Lockstep does not read; name the run that trained it, or a merged model",
           folder.string());
  StoredModel model{.folder = folder, .tokenizer = tokenizer_in(folder, name)};
  model.originals = originals_in(folder, model.tokenizer.tokenizer != nullptr);
  const std::string& text = model.originals.at(fmt::format("{}config.json", kOriginalPrefix));

  const hugging_face::Description description = hugging_face::read_config(text, (folder / "config.json").string());
  model.yaml = yaml_for(description);
  model.has_unused_dropout = description.has_dropout;
  model.is_multimodal = description.is_multimodal;
  const ModelSpec spec = model.config().model;
  model.weights = hugging_face::open_weights(folder, spec, inventory_of(spec).shapes());
  for (const std::string& file : hugging_face::shard_names(folder)) model.weight_files.push_back(file);
  model.fingerprint = sampled_fingerprint(*model.weights);
  return model;
}

StoredModel model_in(const Checkpoint& checkpoint, const std::string& base_name, World& world, Log& log) {
  StoredModel model{.folder = checkpoint.folder(), .checkpoint = checkpoint, .weights = weights_in(checkpoint)};
  for (const ShardFile& file : checkpoint.manifest().files) {
    if (file.kind == kWeightsKind) model.weight_files.push_back(file.name);
  }
  Config config;
  together(world, [&] {
    config = saved_config(checkpoint);
    if (!config.model.lora && !base_name.empty())
      refuse("model.init_from has no effect: {} has no adapters", model.folder.string());
    model.fingerprint = sampled_fingerprint(*model.weights);
    model.tokenizer = tokenizer_of(checkpoint);
    model.originals = originals_of(checkpoint);
  });
  if (config.model.lora) {
    const InitSource init_source = init_source_of(checkpoint);
    const std::optional<StoredModel> base =
        open_init_source(checkpoint, base_name.empty() ? config.model.init_from : base_name, world, log);
    if (base) model.base = std::make_shared<StoredModel>(*base);
    const ModelSpec spec = config.model;
    if (merging_unties(spec)) config.model.untie_embeddings_and_output_weights = true;
    config.model.lora = {};
    Config unadapted = saved_config(checkpoint);
    unadapted.model.lora = {};
    model.weights = merged_weights(
        spec, base ? grown_weights(base->weights, spec.vocab_size) : redraw_weights(unadapted, init_source),
        model.weights, make_cpu_backend(1));
    model.fingerprint =
        Checksum::of(fmt::format("{} {} {}", model.fingerprint, init_source.fingerprint, init_source.seed));
  }
  config.training.objective = ObjectiveKind::cross_entropy;  // whoever uses the model needs no teacher or custom loss
  model.yaml = config_as_yaml(config);
  return model;
}

/// Collective over `world`. The places to look for the init source, in order. The recorded folder comes before
/// `init_from`, because a run that `init_from` names may have trained further, and a hub id may have a new revision.
std::vector<std::string> places_of_init_source(const Checkpoint& checkpoint, const InitSource& init_source,
                                               const std::string& init_from, World& world) {
  if (!init_from.empty() && init_from != saved_config(checkpoint).model.init_from) return {init_from};
  std::vector<std::string> places =
      places_of_record(checkpoint, CheckpointStore::base_name(init_source.fingerprint), init_source.folder, world);
  if (!init_from.empty() || places.empty()) places.push_back(init_from.empty() ? init_source.folder : init_from);
  return places;
}

}  // namespace

std::vector<std::string> places_of_record(const Checkpoint& checkpoint, const fs::path& held, const fs::path& original,
                                          World& world) {
  const fs::path store = ((checkpoint.folder() / "..").lexically_normal() / "").parent_path();
  std::vector<std::string> places;
  // The checkpoint may be a link into its store, or the store may hold a link to it.
  for (const fs::path& place : {store / held, checkpoint.folder() / ".." / held, original}) {
    const bool is_new = first_rank_finds(world, [&] {
      std::error_code error;
      return !is_missing(place) && (places.empty() || !fs::equivalent(place, places.back(), error));
    });
    if (is_new) places.push_back(place);
  }
  return places;
}

bool names_fixed_weights(const std::string& name) {
  return !is_missing(name) && (is_hugging_face_folder(name) || CheckpointStore::names_a_checkpoint(name));
}

Config StoredModel::config(std::span<const std::string> overrides) const {
  return parse_config(yaml, folder.string(), overrides);
}

int64_t StoredModel::context_length() const {
  const Config own = config();
  if (own.model.has_learned_positions()) return own.model.max_position_embeddings;
  const std::string original = original_file(originals, "config.json");
  return std::max(own.data.seq_length,
                  original.empty()
                      ? 0
                      : hugging_face::read_config(original, "the original config.json").spec.max_position_embeddings);
}

std::shared_ptr<const WeightSource> StoredModel::weights_for(const ModelSpec& spec, int64_t seed) const {
  return starting_weights(weights, spec, init_key(seed), make_cpu_backend(1));
}

void StoredModel::give_tokenizer(const std::string& name) {
  const std::shared_ptr<const Tokenizer> given = make_tokenizer(name);
  if (tokenizer.tokenizer && tokenizer.tokenizer->fingerprint() != given->fingerprint())
    refuse("data.tokenizer is {}, but {} was trained with the other ids of {}", name, folder.string(),
           tokenizer.tokenizer->name());
  if (const int64_t rows = config().model.vocab_size; given->vocab_size() > rows)
    refuse("data.tokenizer is {}, which has {} ids, but {} has a vocabulary of {}", name, given->vocab_size(),
           folder.string(), rows);
  tokenizer = {given};
}

std::vector<std::string> overrides_without_the_job() {
  std::vector<std::string> overrides;
  for (const char* key : {"run.device", "run.threads", "parallel", "training.micro_batch_size",
                          "training.rampup_batch_size", "training.seq_length_warmup"})
    overrides.push_back(fmt::format("{}=null", key));
  return overrides;
}

StoredModel open_model(const std::string& name, World& world, Log& log, const std::string& base) {
  fs::path folder;
  together(world, [&] { folder = find_model_folder(name); });
  const bool is_theirs = first_rank_finds(world, [&] { return is_hugging_face_folder(folder); });
  if (!is_theirs) return model_in(find_weights(folder, world, log), base, world, log);

  StoredModel model;
  together(world, [&] {
    if (!base.empty()) refuse("model.init_from has no effect: {} has no adapters", name);
    model = read_hugging_face_model(name, folder);
  });
  require_same_everywhere(world, model.fingerprint + model.yaml, "the model " + name);
  return model;
}

Config config_of_model(const std::string& name, World& world, Log& log) {
  const fs::path folder = find_model_folder(name);
  if (!is_hugging_face_folder(folder)) return open_model(name, world, log).config();
  const fs::path path = folder / "config.json";
  return parse_config(yaml_for(hugging_face::read_config(read_text_file(plain_file(path), kMiB), path.string())),
                      folder.string(), {});
}

std::optional<StoredModel> open_init_source(const Checkpoint& checkpoint, const std::string& init_from, World& world,
                                            Log& log) {
  const InitSource init_source = init_source_of(checkpoint);
  const auto refusal = [&](const std::string& problem) {
    return AgreedError(
        fmt::format("the checkpoint {} needs the model that its run began with, {}: {}", checkpoint.folder().string(),
                    init_source.name.empty() ? "whose weights were drawn" : init_source.name, problem),
        2);
  };
  if (init_source.folder.empty()) {
    if (!init_from.empty() && init_from != saved_config(checkpoint).model.init_from)
      throw refusal("remove model.init_from");
    return std::nullopt;
  }
  std::string problem;
  for (const std::string& name : places_of_init_source(checkpoint, init_source, init_from, world)) {
    try {
      StoredModel model = open_model(name, world, log);
      if (init_source.fingerprint.empty() || has_the_weights_of(init_source, model, world)) return model;
      problem = fmt::format("{} has other weights.\nmodel.init_from can name a true copy", model.folder.string());
    } catch (const AgreedError& error) {
      if (problem.empty()) problem = fmt::format("{}.\nIf it has moved, model.init_from says where to", error.what());
    }
  }
  throw refusal(problem);
}

std::shared_ptr<const WeightSource> redraw_weights(const Config& config, const InitSource& init_source) {
  ModelSpec spec = config.model;
  spec.init_method_std = init_source.deviation;
  spec.embedding_init_method_std = init_source.embedding_deviation;
  spec.residual_init_method_std = init_source.residual_deviation;
  spec.head_init_method_std = init_source.head_deviation;
  return drawn_weights(spec, init_key(init_source.seed), make_cpu_backend(1));
}

Config saved_config(const Checkpoint& checkpoint, std::span<const std::string> overrides) {
  Config config = parse_config(checkpoint.manifest().config, checkpoint.folder().string(), overrides);
  apply_family(config);  // for keys that did not exist when it was saved
  return config;
}

InitSource init_source_of(const Checkpoint& checkpoint) {
  if (const std::optional<InitSource>& recorded = checkpoint.manifest().init_source) return *recorded;
  const ModelConfig model = saved_config(checkpoint).model;
  return {model.init_from, model.init_from, "", checkpoint.manifest().data.segments.at(0).seed, model.init_method_std};
}

}  // namespace lockstep
