#include "training/export.h"

#include <algorithm>

#include "core/error.h"
#include "model/hugging_face/config.h"
#include "training/config/describe.h"
#include "training/stored_model.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// A folder inside the output, whose files move up when they are all whole. So the output may be a mount point.
class Staging {
 public:
  explicit Staging(const fs::path& output) : output_(output), path_(output / ".partial"), is_new_(is_missing(output)) {
    make_folder(output);
    for (const fs::directory_entry& entry : fs::directory_iterator(output)) {
      if (entry.path() != path_)
        refuse("{} is not empty, and nothing is ever overwritten; name a new folder", output.string());
    }
    fs::remove_all(path_);  // from an export that was killed
    make_folder(path_);
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
    if (is_new_) fs::remove(output_, ignored);  // only if it is empty
  }

  const fs::path& path() const { return path_; }

  /// Loaders look for `last` first. Returns the bytes of all.
  int64_t publish(const std::string& last) const {
    std::vector<fs::path> names;
    int64_t bytes = 0;
    for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
      if (entry.path().filename() != last) names.push_back(entry.path().filename());
      bytes += static_cast<int64_t>(entry.file_size());
    }
    names.emplace_back(last);
    for (const fs::path& name : names) rename_durably(path_ / name, output_ / name);
    return bytes;
  }

 private:
  fs::path output_;
  fs::path path_;
  bool is_new_;
};

void write_tokenizer(const fs::path& folder, const ModelTokenizer& model, Log& log) {
  if (!model.tokenizer) {
    log.warn_once(fmt::format("the export has no tokenizer: {}",
                              model.problem.empty() ? "the model and its data record none" : model.problem));
    return;
  }
  for (const auto& [name, contents] : model.tokenizer->files()) write_file_atomically(folder / name, contents);
}

void write_model(const fs::path& folder, const StoredModel& model, const hugging_face::WeightFormat& format) {
  const Config config = model.config();
  hugging_face::Description description{model_spec(config), config.model.norm_epsilon};
  const auto original_of = [&](std::string_view name) {
    const auto file = model.originals.find(fmt::format("{}{}", kOriginalPrefix, name));
    return file == model.originals.end() ? std::string() : file->second;
  };
  const std::string original = original_of("config.json");
  hugging_face::SpecialTokens tokens;
  if (const auto& tokenizer = model.tokenizer.tokenizer) tokens = {tokenizer->begin_tokens(), tokenizer->stop_tokens()};
  if (const auto end = static_cast<int32_t>(config.data.eod_token);
      end >= 0 && std::ranges::count(tokens.ends, end) == 0)
    tokens.ends.push_back(end);
  write_file_atomically(folder / "generation_config.json",
                        hugging_face::write_generation_config(original_of("generation_config.json"), tokens));
  if (description.spec.positions == PositionKind::rope) {
    const int64_t made_for =
        original.empty() ? 0 : hugging_face::read_config(original, "the original config.json").spec.max_positions;
    description.spec.max_positions = std::max(made_for, config.data.seq_length);
  }
  write_file_atomically(folder / "config.json",
                        hugging_face::write_config(description, format.dtype, original, tokens));
  hugging_face::write_weights(folder, description.spec, *model.weights, format);
}

/// peft builds the base from the base's own config, so the run must have left that as it was.
void write_adapter(const fs::path& folder, const Checkpoint& checkpoint, const ExportRequest& request, Job& job,
                   Log& log) {
  const Config trained = saved_config(checkpoint);
  const std::optional<StoredModel> base = open_beginning(checkpoint, request.base, job, log);
  if (!base)
    refuse("the adapters of {} are for weights that were drawn, which peft cannot know; use --merge-lora",
           checkpoint.folder().string());
  ConfigValues own = values_of(trained);
  ConfigValues theirs = values_of(base->config());
  for (const char* key :
       {"model.norm_epsilon", "model.sliding_window", "model.rotary_base", "model.rope_scaling_factor",
        "model.rope_original_length", "model.rope_low_freq_factor", "model.rope_high_freq_factor"}) {
    if (own[key] != theirs[key])
      refuse("the run changed its base's {}, which an adapter cannot say; use --merge-lora", key);
  }
  if (base->checkpoint)
    log.warn_once(fmt::format("the adapters' base is the checkpoint {}; export that too, for peft to load",
                              base->folder.string()));
  hugging_face::write_adapter(folder, model_spec(trained), *weights_in(checkpoint), request.format.dtype,
                              base->absolute_folder());
}

}  // namespace

void export_model(const ExportRequest& request, Job& job, Log& log) {
  const Staging staging(request.output);
  const StoredModel model = open_model(request.model, job, log, request.base);
  const Config trained = model.checkpoint ? saved_config(*model.checkpoint) : Config();
  if (request.merges_adapters && !trained.lora)
    refuse("--merge-lora has no effect: {} has no adapters", model.folder.string());

  const bool is_adapter = trained.lora && !request.merges_adapters;
  write_tokenizer(staging.path(), model.tokenizer, log);
  if (is_adapter && model.checkpoint) {
    write_adapter(staging.path(), *model.checkpoint, request, job, log);
  } else {
    write_model(staging.path(), model, request.format);
  }
  const int64_t bytes = staging.publish(is_adapter ? "adapter_config.json" : "config.json");
  log.info("exported {} to {}: {} in {}, {}", model.folder.string(), request.output.string(),
           is_adapter     ? "a peft adapter"
           : trained.lora ? "the merged model"
                          : "the model",
           name_of(request.format.dtype), format_bytes(bytes));
}

}  // namespace lockstep
