// Phi-3 and Phi-4: Llama with fused projections, heads that may rotate only in part, and LongRoPE.
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

ModelSpec read_phi3(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {.hidden_size = 3072,
                                            .intermediate_size = 8192,
                                            .vocab_size = 32064,
                                            .max_position_embeddings = 4096,
                                            .rms_norm_eps = 1e-5,
                                            .pad_token_id = 32000,
                                            .rope = RopeDefaults{.share = 1, .phi_length = 4096}});
  spec.sliding_window = read_window_size(fields, 0);
  return spec;
}

bool phi3_has_dropout(const ConfigFields& fields) {
  return fields.number("attention_dropout", 0, 0) > 0 || fields.number("resid_pdrop", 0, 0) > 0;
}

void write_phi3(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  config["sliding_window"] = window_size_of(spec);
  config["partial_rotary_factor"] = spec.rotary_percent;
  const RotaryScaling& scaling = spec.rotary_scaling;
  const int64_t original = scaling.is_none() ? spec.max_position_embeddings : scaling.original_length;
  config["original_max_position_embeddings"] = original;
  if (scaling.is_none()) return;
  // transformers 4 takes only the type and the two lists, and derives the factor from the lengths.
  nlohmann::json& rope = config["rope_scaling"];
  rope["type"] = "longrope";
  rope.erase("rope_type");
  rope.erase("original_max_position_embeddings");
  if (scaling.factor == static_cast<double>(spec.max_position_embeddings) / static_cast<double>(original))
    rope.erase("factor");
}

KeyNames unsupported_by_phi3(const ModelSpec& spec) {
  KeyNames keys = keys_beyond_llama(spec, {"model.sliding_window", "model.rotary_percent"});
  if (spec.rotary_scaling.is_none()) return keys;
  if (spec.rotary_scaling.type != RopeType::longrope) keys.emplace_back("model.rope_type");
  if (spec.num_attention_heads * spec.kv_channels != spec.hidden_size) keys.emplace_back("model.kv_channels");
  return keys;
}

std::optional<hugging_face::Location> locate_in_phi3(const ModelSpec& spec, const std::string& module) {
  if (spec.family != "phi3" || !spec.swiglu) return std::nullopt;
  const int64_t queries = spec.num_attention_heads * spec.kv_channels;
  const int64_t keys = spec.num_key_value_heads * spec.kv_channels;
  const int64_t ffn = spec.ffn_hidden_size;
  return hugging_face::locate_in_layer(
      module, "model.layers.",
      {{"self_attn.q_proj", {"self_attn.qkv_proj", false, 0, queries + 2 * keys}},
       {"self_attn.k_proj", {"self_attn.qkv_proj", false, queries, queries + 2 * keys}},
       {"self_attn.v_proj", {"self_attn.qkv_proj", false, queries + keys, queries + 2 * keys}},
       {"mlp.gate_proj", {"mlp.gate_up_proj", false, 0, 2 * ffn}},
       {"mlp.up_proj", {"mlp.gate_up_proj", false, ffn, 2 * ffn}}});
}

void apply_phi3_preset(ModelSpec& /*spec*/) {}  // only its names differ from Llama's

}  // namespace

Family phi3_family() {
  return {.model_type = "phi3",
          .architecture = "Phi3ForCausalLM",
          .read_config = read_phi3,
          .write_config = write_phi3,
          .unsupported_keys = unsupported_by_phi3,
          .has_dropout = phi3_has_dropout,
          .locate = locate_in_phi3,
          .apply_preset = apply_phi3_preset,
          .has_published_code = true};
}

}  // namespace lockstep
