// SmolLM3: Llama in which every fourth layer has no positions at all.
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

void apply_smollm3_preset(ModelSpec& spec) {
  spec.no_rope_freq = LayerMarks::every(4, true);
  spec.untie_embeddings_and_output_weights = false;
}

ModelSpec read_smollm3(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {.num_hidden_layers = 36,
                                            .hidden_size = 2048,
                                            .num_attention_heads = 16,
                                            .vocab_size = 128256,
                                            .max_position_embeddings = 32768,
                                            .num_key_value_heads = 4,
                                            .tie_word_embeddings = true,
                                            .pad_token_id = 128004,
                                            .rope = RopeDefaults{.base = 2e6}});
  read_llama_biases(fields, spec);
  // Despite its name, `no_rope_layers` has a 1 for each layer that does rotate.
  spec.no_rope_freq = fields.has("no_rope_layers")
                          ? LayerMarks::shortest(fields.choices("no_rope_layers", spec.num_layers, {"1", "0"}))
                          : LayerMarks::every(fields.count("no_rope_layer_interval", 4, kMostLayers), true);
  const int64_t window = fields.flag("use_sliding_window", false) ? read_window_size(fields, 0) : 0;
  read_layer_types(fields, window, spec.no_rope_freq, spec);
  return spec;
}

void write_smollm3(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  write_llama_biases(spec, config);
  write_layer_types(spec, config);
  config["use_sliding_window"] = spec.windowed_layers() > 0;
  config["sliding_window"] = window_size_of(spec);
  nlohmann::json& rotates = config["no_rope_layers"] = nlohmann::json::array();
  for (int64_t layer = 0; layer < spec.num_layers; ++layer) rotates.push_back(spec.no_rope_freq.at(layer) ? 0 : 1);
}

KeyNames unsupported_by_smollm3(const ModelSpec& spec) {
  KeyNames keys = keys_beyond_llama(spec, {"model.no_rope_freq", "model.sliding_window", "model.window_attn_skip_freq",
                                           "model.add_qkv_bias", "model.add_bias_linear", "model.add_mlp_bias"});
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  return keys;
}

}  // namespace

Family smollm3_family() {
  return {.model_type = "smollm3",
          .architecture = "SmolLM3ForCausalLM",
          .read_config = read_smollm3,
          .write_config = write_smollm3,
          .unsupported_keys = unsupported_by_smollm3,
          .apply_preset = apply_smollm3_preset};
}

}  // namespace lockstep
