// OLMo 2 and 3: a norm after each block and none before it, and QK norms over all heads together. OLMo 3 has a window
// on three layers of four, and scales RoPE only in the fourth.
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

constexpr double kOlmo3Base = 500000;

void apply_olmo_preset(ModelSpec& spec) {
  spec.norm_placement = NormPlacement::post;
  spec.qk_layernorm = spec.qk_layernorm_across_heads = true;
}

void apply_olmo3_preset(ModelSpec& spec) {
  apply_olmo_preset(spec);
  spec.rotary_base = spec.rotary_base_local = kOlmo3Base;
}

ModelSpec read_olmo(const ConfigFields& fields, const std::optional<RopeDefaults>& rope) {
  ModelSpec spec =
      read_llama_like(fields, {.vocab_size = 50304, .rms_norm_eps = 1e-5, .pad_token_id = 1, .rope = rope});
  apply_olmo_preset(spec);
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", false);
  return spec;
}

ModelSpec read_olmo2(const ConfigFields& fields) { return read_olmo(fields, RopeDefaults()); }

ModelSpec read_olmo3(const ConfigFields& fields) {
  ModelSpec spec = read_olmo(fields, std::nullopt);
  read_layer_types(fields, read_window_size(fields, 4096), LayerMarks::every(4, false), spec);
  // In transformers 5, a `rope_theta` outside `rope_parameters` reaches only the full layers.
  read_rope_by_layer_type(fields, kOlmo3Base, kOlmo3Base, spec);
  return spec;
}

void write_olmo2(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  config["attention_bias"] = spec.add_bias_linear;
}

void write_olmo3(const ModelSpec& spec, nlohmann::json& config) {
  write_olmo2(spec, config);
  write_layer_types(spec, config);
  config["sliding_window"] = spec.sliding_window > 0 ? spec.sliding_window : spec.max_position_embeddings;
  if (local_base_of(spec) == kOlmo3Base) return;
  nlohmann::json full = {{"rope_type", "default"}, {"rope_theta", spec.rotary_base}};
  if (!spec.rotary_scaling.is_none()) full.update(rope_scaling_of(spec));
  config["rope_parameters"] = {{"full_attention", full},
                               {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", local_base_of(spec)}}}};
}

KeyNames unsupported_by_olmo(const ModelSpec& spec, KeyNames supported) {
  supported.insert(supported.end(), {"model.add_qkv_bias", "model.add_bias_linear"});
  KeyNames keys = keys_beyond_llama(spec, supported,
                                    {"model.norm_placement", "model.qk_layernorm", "model.qk_layernorm_across_heads"});
  if (spec.norm_placement == NormPlacement::both) keys.emplace_back("model.norm_placement");
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  return keys;
}

KeyNames unsupported_by_olmo2(const ModelSpec& spec) { return unsupported_by_olmo(spec, {}); }

KeyNames unsupported_by_olmo3(const ModelSpec& spec) {
  KeyNames keys =
      unsupported_by_olmo(spec, {"model.sliding_window", "model.window_attn_skip_freq", "model.rotary_base_local"});
  add_keys_beyond_rope_by_layer_type(spec, keys);
  return keys;
}

}  // namespace

Family olmo2_family() {
  return {.model_type = "olmo2",
          .architecture = "Olmo2ForCausalLM",
          .read_config = read_olmo2,
          .write_config = write_olmo2,
          .unsupported_keys = unsupported_by_olmo2,
          .apply_preset = apply_olmo_preset};
}

Family olmo3_family() {
  return {.model_type = "olmo3",
          .architecture = "Olmo3ForCausalLM",
          .read_config = read_olmo3,
          .write_config = write_olmo3,
          .unsupported_keys = unsupported_by_olmo3,
          .apply_preset = apply_olmo3_preset};
}

}  // namespace lockstep
