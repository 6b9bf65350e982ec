// A trained model wherever it is kept: in a Hugging Face folder, or in a checkpoint, with or without adapters.
#pragma once

#include "training/checkpoint/search.h"
#include "training/config/config.h"
#include "training/weights/model_files.h"

namespace lockstep {

struct StoredModel {
  std::filesystem::path folder;
  std::optional<Checkpoint> checkpoint;
  std::string yaml;  ///< a whole config for the model, without adapters and without its run's objective
  /// The model's weights, with any LoRA adapters merged in.
  std::shared_ptr<const WeightSource> weights;
  std::vector<std::string> weight_files;    ///< the names of the weights' files in `folder`
  std::shared_ptr<const StoredModel> base;  ///< its adapters' base model; null without adapters or with a random base
  std::string fingerprint;                  ///< see `sampled_fingerprint`
  ModelTokenizer tokenizer;
  Attachments originals;  ///< see `originals_in`
  bool has_unused_dropout = false;
  bool is_multimodal = false;  ///< the folder also has a vision tower, which is left out

  std::filesystem::path absolute_folder() const {
    return (std::filesystem::absolute(folder).lexically_normal() / "").parent_path();
  }
  Config config(std::span<const std::string> overrides = {}) const;
  /// The longest sequence that the model was made for, or has been trained on since.
  int64_t context_length() const;
  /// The weights that a run of `spec` with this seed starts from: grown to its vocabulary, and upcycled to its experts.
  std::shared_ptr<const WeightSource> weights_for(const ModelSpec& spec, int64_t seed) const;
  /// Gives a tokenizer to a model that was trained on a dataset which records none.
  void give_tokenizer(const std::string& name);
};

/// Collective over `world`. Opens a Hugging Face folder or hub id, a checkpoint, or a run's newest good checkpoint. If
/// the model has adapters, `base` may say where their base model is now.
StoredModel open_model(const std::string& name, World& world, Log& log, const std::string& base = "");

/// Overrides that take from a saved config what belongs to the job that saved it: its device, layout and ramps.
std::vector<std::string> overrides_without_the_job();

/// Whether `name` is a model's folder or a checkpoint, whose weights should stay the same. Those of a run or a hub id
/// may change.
bool names_fixed_weights(const std::string& name);

/// The `config()` of the model that `open_model` would open. A Hugging Face folder needs only its config.json. `world`
/// must have one rank.
Config config_of_model(const std::string& name, World& world, Log& log);

/// Collective over `world`. Where a model that the checkpoint records may still be: first the run's own copy, at the
/// path `held` beside the checkpoint, and then the `original`. Places that do not exist are left out.
std::vector<std::string> places_of_record(const Checkpoint& checkpoint, const std::filesystem::path& held,
                                          const std::filesystem::path& original, World& world);

/// Collective over `world`. Opens the model that a checkpoint's run began with, which must be unchanged; nothing if the
/// run began with random weights. It is sought beside the checkpoint, where a LoRA run keeps it, then at its recorded
/// folder, then at `init_from`. If `init_from` differs from the checkpoint's, it is sought only there.
std::optional<StoredModel> open_init_source(const Checkpoint& checkpoint, const std::string& init_from, World& world,
                                            Log& log);
/// Draws again, from the recorded seed, the random initial weights of a run that had no such model, and those of any
/// adapters.
std::shared_ptr<const WeightSource> redraw_weights(const Config& config, const InitSource& init_source);

/// The config of the job that saved `checkpoint`, parsed, with the model's keys resolved; `overrides` apply on top.
Config saved_config(const Checkpoint& checkpoint, std::span<const std::string> overrides = {});
InitSource init_source_of(const Checkpoint& checkpoint);

}  // namespace lockstep
