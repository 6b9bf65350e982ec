// Mistral: Llama without biases, and with a sliding window on every layer.
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

ModelSpec read_mistral(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(
      fields, {.intermediate_size = 14336, .max_position_embeddings = 131072, .num_key_value_heads = 8});
  const int64_t window = read_window_size(fields, 4096);
  read_layer_types(fields, window, {{1}}, spec);
  if (window > 0 && spec.windowed_layers() < spec.num_layers)
    fields.reject("layer_types", "Mistral gives every layer its sliding_window");
  return spec;
}

void write_mistral(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  config["sliding_window"] = window_size_of(spec);
}

KeyNames unsupported_by_mistral(const ModelSpec& spec) { return keys_beyond_llama(spec, {"model.sliding_window"}); }

}  // namespace

Family mistral_family() {
  return {.model_type = "mistral",
          .architecture = "MistralForCausalLM",
          .read_config = read_mistral,
          .write_config = write_mistral,
          .unsupported_keys = unsupported_by_mistral};
}

}  // namespace lockstep
