#include "training/weights/held_model.h"

#include <algorithm>

#include "core/error.h"
#include "core/io/model_folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// The files that opening the model reads, beside those of its weights.
std::vector<std::string> companion_files(const StoredModel& model) {
  std::vector<std::string> names;
  if (model.checkpoint) {
    names.emplace_back(kManifestFile);
    for (const ShardFile& file : model.checkpoint->manifest().files) {
      if (file.kind == kAttachmentKind) names.push_back(file.name);
    }
    return names;
  }
  for (const char* name : {"config.json", "generation_config.json", "model.safetensors.index.json"}) {
    if (!is_missing(model.folder / name)) names.emplace_back(name);
  }
  return names;
}

void copy_durably(const fs::path& from, const fs::path& to, Heartbeat& heartbeat) {
  InputFile input(from);
  AtomicFile output(to);
  for (std::string block; !(block = input.read(16 * kMiB)).empty(); heartbeat.pulse()) output.write(block);
  output.commit();
}

/// Whether the model's weight files are never written again, so that a hard link is as safe as a copy. A user's own
/// folder may get other weights under the same names.
bool is_immutable(const StoredModel& model) {
  return model.checkpoint || snapshot_at(model.absolute_folder()) ||
         model.folder.filename() == CheckpointStore::base_name(model.fingerprint);
}

/// Makes a hard link to the file that `from` resolves to: in the Hugging Face cache, a model's files are symbolic
/// links.
bool try_to_link(const fs::path& from, const fs::path& to) {
  std::error_code error;
  const fs::path target = fs::canonical(from, error);
  if (!error) fs::create_hard_link(target, to, error);
  return !error;
}

}  // namespace

void hold_model(const StoredModel& model, const CheckpointStore& store, World& world, Log& log) {
  if (model.base) hold_model(*model.base, store, world, log);
  const fs::path home = store.folder_of_base(model.fingerprint);
  std::error_code absent;
  if (first_rank_finds(world, [&] { return fs::equivalent(model.folder, home, absent); })) return;

  const fs::path draft = store.draft_of_base(model.fingerprint);
  world.heartbeat()->begin("the copying of " + model.folder.string());
  together(world, [&] {
    make_folder(draft);
    for (size_t i = world.rank(); i < model.weight_files.size(); i += world.size()) {
      const fs::path from = model.folder / model.weight_files[i];
      const fs::path to = draft / model.weight_files[i];
      if (!is_immutable(model) || !try_to_link(from, to)) copy_durably(from, to, *world.heartbeat());
    }
  });
  together(world, [&] {
    if (world.rank() != 0) return;
    for (const std::string& name : companion_files(model))
      copy_durably(model.folder / name, draft / name, *world.heartbeat());
    store.commit_base(model.fingerprint);
  });
  log.info("the run holds its own link or copy of {}, as {}", model.folder.string(), home.string());
}

}  // namespace lockstep
