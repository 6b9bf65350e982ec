// GPT-NeoX and Pythia: LayerNorm, biases, an ungated MLP beside attention, and heads that rotate in part.
#include <nlohmann/json.hpp>

#include "model/families/rope_fields.h"

namespace lockstep {
namespace {

void apply_gpt_neox_preset(ModelSpec& spec) {
  spec.normalization = ops::NormKind::layernorm;
  spec.parallel_residual = true;
  spec.exact_gelu = true;
  spec.rotary_percent = 0.25;
  spec.add_bias_linear = true;
}

ModelSpec read_gpt_neox(const ConfigFields& fields) {
  ModelSpec spec{
      .num_layers = fields.count("num_hidden_layers", 44, kMostLayers),
      .hidden_size = fields.count("hidden_size", 6144, kWidest),
      .num_attention_heads = fields.count("num_attention_heads", 64, kMostHeads),
      .ffn_hidden_size = fields.count("intermediate_size", 24576, 4 * kWidest),
      .vocab_size = fields.count("vocab_size", 50432, kLargestTokenId),
      .normalization = ops::NormKind::layernorm,
      .norm_epsilon = fields.number("layer_norm_eps", 1e-5),
      .parallel_residual = fields.flag("use_parallel_residual", true),
      .swiglu = false,
      .exact_gelu = fields.choice("hidden_act", {"gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"}) == "gelu",
      .max_position_embeddings = fields.count("max_position_embeddings", 2048, kMostPositions),
      .add_mlp_bias = true,
      .untie_embeddings_and_output_weights = !fields.flag("tie_word_embeddings", false)};
  if (spec.hidden_size % spec.num_attention_heads != 0)
    fields.reject("num_attention_heads", "it must divide hidden_size");
  spec.num_key_value_heads = spec.num_attention_heads;
  spec.kv_channels = spec.hidden_size / spec.num_attention_heads;
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", true);
  read_rope(fields, {.base_field = "rotary_emb_base", .share = 0.25, .share_field = "rotary_pct"}, spec);
  return spec;
}

bool gpt_neox_has_dropout(const ConfigFields& fields) {
  return fields.number("attention_dropout", 0, 0) > 0 || fields.number("hidden_dropout", 0, 0) > 0;
}

void write_gpt_neox(const ModelSpec& spec, nlohmann::json& config) {
  config["num_hidden_layers"] = spec.num_layers;
  config["hidden_size"] = spec.hidden_size;
  config["num_attention_heads"] = spec.num_attention_heads;
  config["intermediate_size"] = spec.ffn_hidden_size;
  config["max_position_embeddings"] = spec.max_position_embeddings;
  config["layer_norm_eps"] = spec.norm_epsilon;
  config["use_parallel_residual"] = spec.parallel_residual;
  config["hidden_act"] = spec.exact_gelu ? "gelu" : "gelu_new";
  config["attention_bias"] = spec.add_bias_linear;
  config["rotary_emb_base"] = config["rope_theta"] = spec.rotary_base;
  config["rotary_pct"] = config["partial_rotary_factor"] = spec.rotary_percent;
  config["rope_scaling"] = rope_scaling_of(spec);
}

KeyNames unsupported_by_gpt_neox(const ModelSpec& spec) {
  KeyNames keys = keys_beyond_llama(spec,
                                    {"model.exact_gelu", "model.parallel_residual", "model.rotary_percent",
                                     "model.add_qkv_bias", "model.add_bias_linear"},
                                    {"model.normalization", "model.swiglu", "model.add_mlp_bias"});
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  if (spec.num_key_value_heads != spec.num_attention_heads) keys.emplace_back("model.num_key_value_heads");
  if (spec.num_attention_heads * spec.kv_channels != spec.hidden_size) keys.emplace_back("model.kv_channels");
  return keys;
}

/// Q, K and V are one matrix, whose rows are ordered by head: [head, (q, k, v), channel].
std::optional<hugging_face::Location> locate_in_gpt_neox(const ModelSpec& spec, const std::string& module) {
  if (spec.family != "gpt_neox" || spec.num_key_value_heads != spec.num_attention_heads) return std::nullopt;
  if (module == kWordEmbedding) return hugging_face::Location{"gpt_neox.embed_in"};
  if (module == "model.norm") return hugging_face::Location{"gpt_neox.final_layer_norm"};
  const int64_t width = spec.num_attention_heads * spec.kv_channels;
  const auto part = [&](int64_t index) {
    return hugging_face::Location{"attention.query_key_value", false, index * width, 3 * width, spec.kv_channels};
  };
  return hugging_face::locate_in_layer(module, "gpt_neox.layers.",
                                       {{"self_attn.q_proj", part(0)},
                                        {"self_attn.k_proj", part(1)},
                                        {"self_attn.v_proj", part(2)},
                                        {"self_attn.qkv_proj", {"attention.query_key_value"}},
                                        {"self_attn.o_proj", {"attention.dense"}},
                                        {"mlp.up_proj", {"mlp.dense_h_to_4h"}},
                                        {"mlp.down_proj", {"mlp.dense_4h_to_h"}}});
}

}  // namespace

Family gpt_neox_family() {
  return {.model_type = "gpt_neox",
          .architecture = "GPTNeoXForCausalLM",
          .read_config = read_gpt_neox,
          .write_config = write_gpt_neox,
          .unsupported_keys = unsupported_by_gpt_neox,
          .has_dropout = gpt_neox_has_dropout,
          .locate = locate_in_gpt_neox,
          .apply_preset = apply_gpt_neox_preset,
          .stored_head = "embed_out"};
}

}  // namespace lockstep
