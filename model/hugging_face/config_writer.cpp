#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <tuple>

#include "model/hugging_face/config.h"

#include "core/error.h"
#include "core/io/json.h"
#include "model/families/family.h"

namespace lockstep::hugging_face {
namespace {

using Json = nlohmann::json;

const Family& find_family_to_export(const ModelSpec& spec, const Json& original_type) {
  const auto obstacles = [&](const Family& family) { return family.unsupported_keys(spec).size(); };
  const Family* original = original_type.is_string() ? find_family(original_type.get<std::string>()) : nullptr;
  for (const Family* preferred : {original, find_family(spec.family)}) {
    if (preferred != nullptr && obstacles(*preferred) == 0) return *preferred;
  }
  const auto distance = [&](const Family& family) {
    const KeyNames keys = family.unsupported_keys(spec);
    // A mixture is nearest to a mixture, and to its own preset first.
    return std::tuple(std::ranges::count(keys, "model.num_experts"), spec.moe && family.model_type != spec.family,
                      keys.size());
  };
  const Family& nearest = *std::ranges::min_element(families(), {}, distance);
  if (obstacles(nearest) == 0) return nearest;
  refuse("this model fits none of the families that Lockstep exports: the nearest, {}, cannot express its value of {}",
         nearest.architecture, nearest.unsupported_keys(spec).front());
}

void erase_token_ids(Json& config) {
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) config.erase(key);
}

Json one_or_list(const std::vector<int32_t>& ids) { return ids.size() > 1 ? Json(ids) : Json(ids.front()); }

/// Parses `original` and updates its BOS and EOS ids. The EOS ids are the end-of-document token, and those of the
/// original's that are still among `tokens.ends`.
Json with_tokens(const std::string& original, const char* name, const SpecialTokens& tokens) {
  Json config = original.empty() ? Json{{"bos_token_id", nullptr}, {"eos_token_id", nullptr}}
                                 : parse_json_to_edit(original, name);
  if (tokens.ends.empty()) return config;
  std::vector<int32_t> ends = read_end_ids(original, name);
  const size_t stale = std::erase_if(ends, [&](int32_t id) { return std::ranges::count(tokens.ends, id) == 0; });
  if (stale > 0 && ends.empty()) erase_token_ids(config);  // the ids belong to another vocabulary
  if (ends.empty() && config["bos_token_id"].is_null()) config["bos_token_id"] = tokens.ends.front();
  if (std::ranges::count(ends, tokens.ends.front()) == 0) ends.insert(ends.begin(), tokens.ends.front());
  config["eos_token_id"] = one_or_list(ends);
  if (!tokens.begin.empty()) config["bos_token_id"] = tokens.begin.front();
  return config;
}

}  // namespace

std::string without_token_ids(const std::string& text, const std::string& source) {
  Json config = parse_json_to_edit(text, source);
  erase_token_ids(config);
  return config.dump(2) + "\n";
}

std::string write_generation_config(const std::string& original, const SpecialTokens& tokens) {
  Json config = with_tokens(original, "generation_config.json", tokens);
  if (!tokens.ends.empty()) config["eos_token_id"] = one_or_list(tokens.ends);
  config.erase("_from_model_config");  // else transformers 4 rebuilds this file from config.json
  return config.dump(2) + "\n";
}

std::string family_to_export(const ModelSpec& spec, const std::string& original) {
  return std::string(
      find_family_to_export(spec, with_tokens(original, "config.json", {}).value("model_type", Json())).model_type);
}

std::string write_config(const ModelSpec& spec, DType dtype, const std::string& original, const SpecialTokens& tokens) {
  Json config = with_tokens(original, "config.json", tokens);
  if (config.value("model_type", Json()) == kMultimodalGemma) {
    Json text = config.at("text_config");
    for (const char* key : {"bos_token_id", "eos_token_id"}) {
      if (config.contains(key)) text[key] = config[key];
    }
    config = text;
  }
  const Family& family = find_family_to_export(spec, config.value("model_type", Json()));
  for (const char* outdated : {"rope_parameters", "original_max_position_embeddings", "layer_types",
                               "transformers_version", "_name_or_path", "auto_map", "quantization_config"})
    config.erase(outdated);

  const char* values = dtype == DType::fp32 ? "float32" : dtype == DType::bf16 ? "bfloat16" : "float16";
  family.write_config(spec, config);
  config.update({{"model_type", family.model_type},
                 {"architectures", Json::array({family.architecture})},
                 {"vocab_size", spec.vocab_size},
                 {"tie_word_embeddings", spec.ties_embeddings()},
                 {"dtype", values},
                 {"torch_dtype", values}});
  return config.dump(2) + "\n";
}

}  // namespace lockstep::hugging_face
