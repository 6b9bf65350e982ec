#include "training/commands/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/io/model_folder.h"
#include "data/tokenizer/rewrite.h"
#include "model/derived_weights.h"
#include "model/hugging_face/config.h"
#include "training/commands/export_folder.h"
#include "training/config/describe.h"
#include "training/config/schema.h"
#include "training/weights/identity.h"
#include "training/weights/stored_model.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void write_tokenizer(const fs::path& folder, const StoredModel& model, Log& log) {
  const Tokenizer* tokenizer = model.tokenizer.tokenizer.get();
  const TokenizerFiles files =
      tokenizer != nullptr ? self_contained_files(*tokenizer) : tokenizer_files_among(model.originals);
  if (files.empty())
    log.warn_once("the export has no tokenizer: the model and its data record none; data.tokenizer=NAME gives it one");
  for (const auto& [name, contents] : files) {
    make_folder((folder / name).parent_path());
    write_file_atomically(folder / name, contents);
  }
}

hugging_face::SpecialTokens special_tokens_of(const StoredModel& model) {
  const Tokenizer* tokenizer = model.tokenizer.tokenizer.get();
  return {tokenizer != nullptr ? tokenizer->bos_tokens() : std::vector<int32_t>(),
          stop_ids_of(model.originals, tokenizer, model.config())};
}

void write_model(const fs::path& folder, const StoredModel& model, const hugging_face::WeightFormat& format, Log& log) {
  ModelSpec spec = model.config().model;
  const std::string original = original_file(model.originals, "config.json");
  spec.max_position_embeddings = model.context_length();
  const std::string own = std::exchange(spec.family, hugging_face::family_to_export(spec, original));
  if (spec.family != own) log.info("the export's model_type is {}, which can express this model's keys", spec.family);
  write_file_atomically(folder / "config.json",
                        hugging_face::write_config(spec, format.dtype, original, special_tokens_of(model)));
  hugging_face::write_weights(folder, spec, *model.weights, format);
}

/// The path at which peft is to find the adapters' base model: the user's original folder while that still has the same
/// weights, and otherwise `base`, the run's own copy. A hub snapshot never changes, and peft can download it again.
fs::path base_for_peft(const StoredModel& base, const InitSource& record, const ExportRequest& request, World& world,
                       Log& log) {
  if (!request.base.empty() && request.base != record.name) return base.absolute_folder();
  try {
    if (snapshot_at(record.folder) || has_the_weights_of(record, open_model(record.folder, world, log), world))
      return record.folder;
  } catch (const AgreedError&) {
    log.info("{} is no longer a model, so the adapter names {} as its base", record.folder, base.folder.string());
  }
  return base.absolute_folder();
}

/// peft and transformers give an adapted model its base's generation_config.json, and not the adapter's.
void warn_of_new_stop_ids(const StoredModel& model, const fs::path& output, Log& log) {
  const std::vector<int32_t> known = stop_ids_in_transformers(model.originals);
  std::vector<int32_t> ids = special_tokens_of(model).ends;
  std::erase_if(ids, [&](int32_t id) { return std::ranges::count(known, id) > 0; });
  if (ids.empty() || known.empty()) return;
  log.warn_once(
      fmt::format("peft takes the stop ids from the base, which lacks {}.\n"
                  "Give `generate` the GenerationConfig in {}, or export with --merge-lora",
                  fmt::join(ids, " and "), output.string()));
}

/// Writes a peft adapter. peft builds the base model from the base's own config, so a run that changed that is refused.
void write_adapter(const fs::path& folder, const Checkpoint& checkpoint, const ExportRequest& request, World& world,
                   Log& log) {
  const Config trained = saved_config(checkpoint);
  const std::optional<StoredModel> base = open_init_source(checkpoint, request.base, world, log);
  if (!base)
    refuse("the adapters of {} are for a randomly initialised base, which peft cannot load; use --merge-lora",
           checkpoint.folder().string());
  if (base->is_multimodal)
    refuse("the adapters' base also sees images, so peft would look for them under other names; use --merge-lora");
  ConfigValues own = values_of(trained);
  ConfigValues theirs = values_of(base->config());
  Config unused;
  for (const Key& key : keys_of(unused)) {
    const std::string name(key.name);
    const bool changes_the_output = key.is(kTunable) && name != "model.padding_idx";  // it only masks a gradient
    if (changes_the_output && own[name] != theirs[name])
      refuse("the run changed its base's {}, which a peft adapter cannot record; use --merge-lora", name);
  }
  const fs::path base_folder = base_for_peft(*base, init_source_of(checkpoint), request, world, log);
  if (base->checkpoint)
    log.warn_once(fmt::format("the adapters' base is the checkpoint {}; export that too, for peft to load",
                              base_folder.string()));
  // peft can resize its base, but cannot know the rows that were added.
  const std::shared_ptr<const WeightSource> grown = grown_weights(base->weights, trained.model.vocab_size);
  std::vector<std::string> resized;
  for (const auto& [name, shape] : grown->shapes()) {
    if (shape != base->weights->shapes().at(name)) resized.push_back(name);
  }
  hugging_face::write_adapter(folder, trained.model, *joined_weights(weights_in(checkpoint), grown, resized),
                              request.format.dtype, base_folder);
}

}  // namespace

void export_model(const ExportRequest& request, World& world, Log& log) {
  const ExportFolder staging(request.output);
  StoredModel model = open_model(request.model, world, log, request.base);
  if (!request.tokenizer.empty()) model.give_tokenizer(request.tokenizer);
  const Config trained = model.checkpoint ? saved_config(*model.checkpoint) : Config();
  if (request.merges_adapters && !trained.model.lora)
    refuse("--merge-lora has no effect: {} has no adapters", model.folder.string());

  const bool is_adapter = trained.model.lora && !request.merges_adapters;
  write_tokenizer(staging.path(), model, log);
  write_file_atomically(
      staging.path() / kGenerationFile,
      hugging_face::write_generation_config(original_file(model.originals, kGenerationFile), special_tokens_of(model)));
  if (is_adapter && model.checkpoint) {
    write_adapter(staging.path(), *model.checkpoint, request, world, log);
    warn_of_new_stop_ids(model, request.output, log);
  } else {
    write_model(staging.path(), model, request.format, log);
  }
  const int64_t bytes = staging.publish(is_adapter ? "adapter_config.json" : "config.json");
  log.info("exported {} to {}: {} in {}, {}", model.folder.string(), request.output.string(),
           is_adapter           ? "a peft adapter"
           : trained.model.lora ? "the merged model"
                                : "the model",
           name_of(request.format.dtype), format_bytes(bytes));
}

}  // namespace lockstep
