// Gemma 2 and 3: norms before and after each block with gains of 1 + w, GeGLU, scaled embeddings, and windows on most
// layers. Gemma 2 caps its scores and logits. Gemma 3 has QK norm, and rotates its windowed layers by a base of their
// own.
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

void apply_gemma2_preset(ModelSpec& spec) {
  spec.layernorm_zero_centered_gamma = true;
  spec.norm_placement = NormPlacement::both;
  spec.geglu = true;
  spec.scale_embeddings = true;
  spec.untie_embeddings_and_output_weights = false;
}

void apply_gemma3_preset(ModelSpec& spec) {
  apply_gemma2_preset(spec);
  spec.qk_layernorm = true;
  spec.rotary_base = 1e6;
  spec.rotary_base_local = 1e4;
}

double read_soft_cap(const ConfigFields& fields, const char* key, double fallback) {
  return fields.is_null(key) ? 0 : fields.number(key, fallback, 0);
}

nlohmann::json soft_cap_or_null(double cap) { return cap > 0 ? nlohmann::json(cap) : nullptr; }

/// Every `period`th layer has full attention, unless `layer_types` says otherwise.
ModelSpec read_gemma(const ConfigFields& fields, LlamaDefaults defaults, int64_t period) {
  defaults.num_hidden_layers = 26;
  defaults.hidden_size = 2304;
  defaults.num_attention_heads = 8;
  defaults.intermediate_size = 9216;
  defaults.num_key_value_heads = 4;
  defaults.head_dim = 256;
  defaults.activation = ops::ActivationKind::geglu;
  defaults.tie_word_embeddings = true;
  defaults.pad_token_id = 0;
  ModelSpec spec = read_llama_like(fields, defaults);
  const bool is_untied = spec.untie_embeddings_and_output_weights;
  apply_gemma2_preset(spec);
  spec.untie_embeddings_and_output_weights = is_untied;
  fields.require_flag("use_bidirectional_attention", false);
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", false);
  spec.attention_multiplier = 1 / std::sqrt(fields.number("query_pre_attn_scalar", 256));
  read_layer_types(fields, read_window_size(fields, 4096), LayerMarks::every(period, false), spec);
  return spec;
}

ModelSpec read_gemma2(const ConfigFields& fields) {
  ModelSpec spec = read_gemma(fields, {.vocab_size = 256000, .max_position_embeddings = 8192}, 2);
  spec.attn_logit_softcapping = read_soft_cap(fields, "attn_logit_softcapping", 50);
  spec.final_logit_softcapping = read_soft_cap(fields, "final_logit_softcapping", 30);
  return spec;
}

ModelSpec read_gemma3(const ConfigFields& fields) {
  ModelSpec spec = read_gemma(fields, {.vocab_size = 262208, .max_position_embeddings = 131072, .rope = std::nullopt},
                              fields.count("sliding_window_pattern", 6, kMostLayers));
  spec.qk_layernorm = true;
  fields.require_empty("attn_logit_softcapping", "Gemma 3 has no cap on its attention scores");
  spec.final_logit_softcapping = read_soft_cap(fields, "final_logit_softcapping", 0);
  read_rope_by_layer_type(fields, 1e6, fields.number("rope_local_base_freq", 1e4, 1), spec);
  return spec;
}

/// The number whose inverse square root scales the scores. transformers takes only an integer.
double query_scalar_of(const ModelSpec& spec) {
  return spec.attention_multiplier > 0 ? std::pow(spec.attention_multiplier, -2)
                                       : static_cast<double>(spec.kv_channels);
}

void write_gemma2(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  write_layer_types(spec, config);
  config["sliding_window"] = spec.sliding_window > 0 ? spec.sliding_window : spec.max_position_embeddings;
  config["attention_bias"] = spec.add_bias_linear;
  config["query_pre_attn_scalar"] = std::llround(query_scalar_of(spec));
  config["attn_logit_softcapping"] = soft_cap_or_null(spec.attn_logit_softcapping);
  config["final_logit_softcapping"] = soft_cap_or_null(spec.final_logit_softcapping);
}

void write_gemma3(const ModelSpec& spec, nlohmann::json& config) {
  write_gemma2(spec, config);
  config["rope_local_base_freq"] = local_base_of(spec);
}

KeyNames unsupported_by_gemma(const ModelSpec& spec, KeyNames supported, KeyNames required) {
  supported.insert(supported.end(),
                   {"model.sliding_window", "model.window_attn_skip_freq", "model.add_qkv_bias",
                    "model.add_bias_linear", "model.attention_multiplier", "model.final_logit_softcapping"});
  required.insert(required.end(), {"model.geglu", "model.swiglu", "model.layernorm_zero_centered_gamma",
                                   "model.norm_placement", "model.scale_embeddings"});
  KeyNames keys = keys_beyond_llama(spec, supported, required);
  if (spec.norm_placement == NormPlacement::post) keys.emplace_back("model.norm_placement");
  if (spec.hidden_size % spec.num_attention_heads != 0) keys.emplace_back("model.kv_channels");
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  if (const double scalar = query_scalar_of(spec); std::abs(scalar - std::round(scalar)) > 1e-7 * scalar)
    keys.emplace_back("model.attention_multiplier");
  return keys;
}

KeyNames unsupported_by_gemma2(const ModelSpec& spec) {
  return unsupported_by_gemma(spec, {"model.attn_logit_softcapping"}, {});
}

KeyNames unsupported_by_gemma3(const ModelSpec& spec) {
  KeyNames keys = unsupported_by_gemma(spec, {"model.rotary_base_local"}, {"model.qk_layernorm"});
  add_keys_beyond_rope_by_layer_type(spec, keys);
  return keys;
}

}  // namespace

Family gemma2_family() {
  return {.model_type = "gemma2",
          .architecture = "Gemma2ForCausalLM",
          .read_config = read_gemma2,
          .write_config = write_gemma2,
          .unsupported_keys = unsupported_by_gemma2,
          .apply_preset = apply_gemma2_preset};
}

Family gemma3_family() {
  return {.model_type = "gemma3_text",
          .architecture = "Gemma3ForCausalLM",
          .read_config = read_gemma3,
          .write_config = write_gemma3,
          .unsupported_keys = unsupported_by_gemma3,
          .apply_preset = apply_gemma3_preset};
}

}  // namespace lockstep
