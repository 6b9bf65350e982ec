#include "model/hugging_face/weight_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "model/families/family.h"
#include "model/hugging_face/expert_layout.h"
#include "model/hugging_face/names.h"
#include "model/hugging_face/stored_tensors.h"

namespace lockstep::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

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

std::vector<int64_t> stored_shape(const Location& location, std::vector<int64_t> shape) {
  if (location.all_outputs > 0) shape.front() = location.all_outputs;
  if (location.is_transposed) std::ranges::reverse(shape);
  return shape;
}

/// Of the family's layouts of experts, the one that the files have; else its first, which a refusal will then name.
ExpertLayout layout_in(const StoredTensors& stored, const ModelSpec& spec) {
  const std::vector<ExpertLayout>& layouts = find_family(spec.family)->expert_layouts;
  if (!spec.moe) return {};
  int64_t layer = 0;
  while (!spec.has_experts(layer)) ++layer;
  const std::string down = fmt::format("model.layers.{}.mlp.experts.down_proj.weight", layer);
  const auto found = std::ranges::find_if(layouts, [&](const ExpertLayout& layout) {
    return stored.contains(layout.parts_of(spec, down, {spec.moe.num_experts, 1}).front().tensor);
  });
  return found != layouts.end() ? *found : layouts.front();
}

class Weights : public WeightSource {
 public:
  Weights(const fs::path& folder, const ModelSpec& spec, Shapes shapes)
      : folder_(folder), shapes_(std::move(shapes)), stored_(folder) {
    const ExpertLayout experts = layout_in(stored_, spec);
    for (const auto& [name, shape] : shapes_) {
      if (is_of_routed_experts(name)) {
        expert_parts_[name] = experts.parts_of(spec, name, shape);
        for (const ExpertPart& part : expert_parts_[name]) stored_.claim(part.tensor, part.shape);
        continue;
      }
      std::vector<Location> candidates = {locate_stored(spec, experts.with_its_router(name))};
      if (name == kEmbedding && spec.ties_embeddings()) candidates.push_back(locate_stored(spec, kHead));
      for (Location location : candidates) {
        const std::vector<std::string> spellings = spellings_of(location.module);
        const auto stored =
            std::ranges::find_if(spellings, [&](const std::string& one) { return stored_.contains(one); });
        if (stored == spellings.end()) continue;
        location.module = *stored;
        stored_.claim(location.module, stored_shape(location, shape));
        places_[name].push_back(location);
      }
      if (!places_.contains(name)) refuse("{} has no tensor {}", folder.string(), candidates.front().module);
    }
    stored_.refuse_leftovers([&](const std::string& name) {
      return is_a_derived_buffer(name) || (spec.family == "gemma3_text" && is_for_images(name)) ||
             (spec.multi_latent_attention &&
              name.starts_with(fmt::format("model.layers.{}.", spec.num_layers)));  // predicts further tokens
    });
  }

  const Shapes& shapes() const override { return shapes_; }

  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    if (is_of_routed_experts(tensor))
      return read_experts(stored_, expert_parts_.at(tensor), shapes_.at(tensor).size() == 1, rows, cols);
    const std::vector<Location>& places = places_.at(tensor);
    std::vector<float> values = read_at(places.front(), shapes_.at(tensor).size() == 1, rows, cols);
    if (places.size() > 1 && read_at(places.back(), false, rows, cols) != values) {
      refuse("{}: {} and {} differ, but config.json has tie_word_embeddings true", folder_.string(),
             places.front().module, kHead);
    }
    return values;
  }

 private:
  std::vector<float> read_at(const Location& location, bool is_vector, Range rows, Range cols) const {
    Range& outputs = is_vector ? cols : rows;
    if (location.is_transposed) {
      outputs = {location.stored_output(outputs.begin), location.stored_output(outputs.end)};
      return transposed(stored_.read(location.module, cols, rows), cols.size());
    }
    std::vector<float> values;
    for (Range left = outputs; left.size() > 0; left.begin += outputs.size()) {
      const int64_t end =
          location.interleave > 0 ? std::min(round_up(left.begin + 1, location.interleave), left.end) : left.end;
      outputs = {location.stored_output(left.begin), location.stored_output(left.begin) + end - left.begin};
      const std::vector<float> run = stored_.read(location.module, rows, cols);
      values.insert(values.end(), run.begin(), run.end());
    }
    return values;
  }

  fs::path folder_;
  Shapes shapes_;
  StoredTensors stored_;
  std::map<std::string, std::vector<ExpertPart>> expert_parts_;
  std::map<std::string, std::vector<Location>> places_;  ///< by our name; a tied embedding may be stored twice
};

}  // namespace

std::unique_ptr<WeightSource> open_weights(const fs::path& folder, const ModelSpec& spec, Shapes shapes) {
  return std::make_unique<Weights>(folder, spec, std::move(shapes));
}

}  // namespace lockstep::hugging_face
