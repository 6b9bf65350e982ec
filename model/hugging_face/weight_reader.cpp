#include "model/hugging_face/weight_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "core/error.h"
#include "core/io/json.h"
#include "core/io/model_folder.h"
#include "core/io/safetensors.h"
#include "core/io/text_reader.h"
#include "model/hugging_face/names.h"

namespace lockstep::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";
constexpr size_t kMostShards = 512;  // each shard's file is held open

[[noreturn]] void refuse_missing(const fs::path& folder, const std::string& file) {
  const std::string command = download_command(folder);
  const bool is_pickled =
      !is_missing(folder / "pytorch_model.bin") || !is_missing(folder / "pytorch_model.bin.index.json");
  refuse("{} has no {}{}", folder.string(), file,
         !command.empty() ? ". Download it: " + command
         : is_pickled     ? ". Lockstep does not read PyTorch's pickles; save the model again with transformers"
                          : "");
}

/// Old files hold the causal mask and the rotary frequencies. They are ignored, as transformers too recomputes them.
bool is_a_derived_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attention.bias") || name.ends_with(".masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

bool is_for_images(const std::string& name) {
  return name.find("vision_tower.") != std::string::npos || name.find("multi_modal_projector.") != std::string::npos;
}

/// The names that a tensor may be stored under. A model that was saved without its output head lacks the first part,
/// such as "model.", and a multimodal one has its language model under a prefix.
std::vector<std::string> spellings_of(const std::string& name) {
  const std::string rest = name.substr(name.find('.') + 1);
  if (rest == "weight") return {name, kHead, "language_model." + name};
  return {name, rest, "language_model." + name, "model.language_model." + rest};
}

class Weights : public WeightSource {
 public:
  Weights(const fs::path& folder, const ModelSpec& spec, Shapes shapes) : folder_(folder), shapes_(std::move(shapes)) {
    for (const std::string& name : shard_names(folder)) add_file(name);
    std::set<std::string> used;
    for (const auto& [name, shape] : shapes_) {
      std::vector<Location> candidates = {locate_stored(spec, name)};
      if (name == kEmbedding && spec.ties_embeddings()) candidates.push_back(locate_stored(spec, kHead));
      for (Location location : candidates) {
        const std::vector<std::string> spellings = spellings_of(location.module);
        const auto stored =
            std::ranges::find_if(spellings, [&](const std::string& one) { return homes_.contains(one); });
        if (stored == spellings.end()) continue;
        location.module = *stored;
        check(location, shape);
        used.insert(location.module);
        places_[name].push_back(location);
      }
      if (!places_.contains(name)) refuse("{} has no tensor {}", folder.string(), candidates.front().module);
    }
    for (const auto& [name, file] : homes_) {
      if (!used.contains(name) && !is_a_derived_buffer(name) && !(spec.family == "gemma3_text" && is_for_images(name)))
        refuse("{} has the tensor {}, for which the model of its config.json has no place", file->path().string(),
               name);
    }
  }

  const Shapes& shapes() const override { return shapes_; }

  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    const std::vector<Location>& places = places_.at(tensor);
    std::vector<float> values = read_at(places.front(), shapes_.at(tensor).size() == 1, rows, cols);
    if (places.size() > 1 && read_at(places.back(), false, rows, cols) != values) {
      refuse("{}: {} and {} differ, but config.json has tie_word_embeddings true", folder_.string(),
             places.front().module, kHead);
    }
    return values;
  }

 private:
  void add_file(const std::string& name) {
    if (is_missing(folder_ / name)) refuse_missing(folder_, name);
    const SafetensorsFile& file = files_.emplace_back(folder_ / name);
    for (const auto& [tensor, stored] : file.tensors()) {
      const auto [home, is_new] = homes_.emplace(tensor, &file);
      if (!is_new) refuse("the tensor {} is both in {} and in {}", tensor, home->second->path().string(), name);
    }
  }

  void check(const Location& location, std::vector<int64_t> shape) const {
    const SafetensorsFile& file = *homes_.at(location.module);
    file.real_type_of(location.module);
    if (location.all_outputs > 0) shape.front() = location.all_outputs;
    if (location.is_transposed) std::ranges::reverse(shape);
    const std::vector<int64_t>& stored = file.tensors().at(location.module).shape;
    if (stored == shape) return;
    refuse("{}: the tensor {} is [{}], but config.json makes it [{}]", file.path().string(), location.module,
           fmt::join(stored, ", "), fmt::join(shape, ", "));
  }

  std::vector<float> read_at(const Location& location, bool is_vector, Range rows, Range cols) const {
    const SafetensorsFile& file = *homes_.at(location.module);
    Range& outputs = is_vector ? cols : rows;
    if (location.is_transposed) {
      outputs = {location.stored_output(outputs.begin), location.stored_output(outputs.end)};
      return transposed(file.read(location.module, cols, rows), cols.size());
    }
    std::vector<float> values;
    for (Range left = outputs; left.size() > 0; left.begin += outputs.size()) {
      const int64_t end =
          location.interleave > 0 ? std::min(round_up(left.begin + 1, location.interleave), left.end) : left.end;
      outputs = {location.stored_output(left.begin), location.stored_output(left.begin) + end - left.begin};
      const std::vector<float> run = file.read(location.module, rows, cols);
      values.insert(values.end(), run.begin(), run.end());
    }
    return values;
  }

  fs::path folder_;
  Shapes shapes_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, const SafetensorsFile*> homes_;  ///< each tensor's file, by Hugging Face's name
  std::map<std::string, std::vector<Location>> places_;  ///< by our name; a tied embedding may be stored twice
};

}  // namespace

std::set<std::string> shard_names(const fs::path& folder) {
  const fs::path index = folder / "model.safetensors.index.json";
  if (!is_missing(folder / "model.safetensors") || is_missing(index)) return {"model.safetensors"};
  JsonParser parser;
  const std::string text = read_text_file(plain_file(index), 64 * kMiB);
  const JsonValue map = with_context(index.string(), [&] { return parser.parse_object(text); })["weight_map"];
  if (map.type() != JsonValue::Type::object) refuse("{} has no weight_map", index.string());
  std::set<std::string> names;
  map.for_each_member([&](const JsonValue& file) {
    const std::string name(file.type() == JsonValue::Type::string ? file.string() : "");
    if (name.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos || !name.ends_with(".safetensors")) {
      refuse("{}: the shard of {} must be a .safetensors file in the same folder, not {}", index.string(), file.key(),
             file.text());
    }
    names.insert(name);
  });
  if (names.size() > kMostShards)
    refuse("{} names {} shards, and the limit is {}", index.string(), names.size(), kMostShards);
  return names;
}

std::unique_ptr<WeightSource> open_weights(const fs::path& folder, const ModelSpec& spec, Shapes shapes) {
  return std::make_unique<Weights>(folder, spec, std::move(shapes));
}

}  // namespace lockstep::hugging_face
