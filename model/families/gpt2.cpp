// GPT-2: learned positions, LayerNorm, GELU, biases everywhere and a tied output head.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "model/families/family.h"

namespace lockstep {
namespace {

using hugging_face::Location;

void apply_gpt2_preset(ModelSpec& spec) {
  spec.normalization = ops::NormKind::layernorm;
  spec.swiglu = false;
  spec.position_embedding_type = PositionKind::learned_absolute;
  spec.add_bias_linear = true;
  spec.untie_embeddings_and_output_weights = false;
}

ModelSpec read_gpt2(const ConfigFields& fields) {
  // transformers accepts either of two names for each of these four sizes.
  const auto either = [&](const char* own, const char* common, int64_t fallback, int64_t highest) {
    return fields.count(common, fields.count(own, fallback, highest), highest);
  };
  ModelSpec spec{.num_layers = either("n_layer", "num_hidden_layers", 12, kMostLayers),
                 .hidden_size = either("n_embd", "hidden_size", 768, kWidest),
                 .num_attention_heads = either("n_head", "num_attention_heads", 12, kMostHeads),
                 .vocab_size = fields.count("vocab_size", 50257, kLargestTokenId),
                 .norm_epsilon = fields.number("layer_norm_epsilon", 1e-5),
                 .max_position_embeddings = either("n_positions", "max_position_embeddings", 1024, kMostPositions),
                 .add_qkv_bias = true,
                 .add_mlp_bias = true};
  apply_gpt2_preset(spec);
  spec.untie_embeddings_and_output_weights = !fields.flag("tie_word_embeddings", true);
  if (spec.hidden_size % spec.num_attention_heads != 0) fields.reject("n_head", "it must divide n_embd");
  spec.num_key_value_heads = spec.num_attention_heads;
  spec.kv_channels = spec.hidden_size / spec.num_attention_heads;
  spec.ffn_hidden_size = fields.count("n_inner", 4 * spec.hidden_size, 4 * kWidest);

  fields.choice("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_python_tanh"});
  fields.require_flag("scale_attn_weights", true);
  fields.require_flag("scale_attn_by_inverse_layer_idx", false);
  fields.require_flag("add_cross_attention", false);
  return spec;
}

bool gpt2_has_dropout(const ConfigFields& fields) {
  const auto drops = [&](const char* key) { return fields.number(key, 0.1, 0) > 0; };
  return drops("attn_pdrop") || drops("resid_pdrop") || drops("embd_pdrop");
}

void write_gpt2(const ModelSpec& spec, nlohmann::json& config) {
  if (!config.contains("model_type")) {  // trained from scratch: absent fields would mean a dropout of 0.1
    config["resid_pdrop"] = config["embd_pdrop"] = spec.hidden_dropout;
    config["attn_pdrop"] = spec.attention_dropout;
  }
  config["n_layer"] = spec.num_layers;
  config["n_embd"] = spec.hidden_size;
  config["n_head"] = spec.num_attention_heads;
  config["n_inner"] = spec.ffn_hidden_size;
  config["n_positions"] = spec.max_position_embeddings;
  config["n_ctx"] = spec.max_position_embeddings;  // the name that llama.cpp's converter reads
  config["activation_function"] = "gelu_new";
  config["layer_norm_epsilon"] = spec.norm_epsilon;
}

KeyNames unsupported_by_gpt2(const ModelSpec& spec) {
  KeyNames keys = keys_beyond_llama(spec, {},
                                    {"model.position_embedding_type", "model.normalization", "model.swiglu",
                                     "model.add_qkv_bias", "model.add_bias_linear", "model.add_mlp_bias"});
  if (spec.num_key_value_heads != spec.num_attention_heads) keys.emplace_back("model.num_key_value_heads");
  if (spec.num_attention_heads * spec.kv_channels != spec.hidden_size) keys.emplace_back("model.kv_channels");
  return keys;
}

/// GPT-2 stores its matrices as [inputs, outputs], and fuses Q, K and V.
std::optional<Location> locate_in_gpt2(const ModelSpec& spec, const std::string& module) {
  if (!spec.has_learned_positions() || ops::is_gated(spec.activation()) || spec.norm_placement != NormPlacement::pre)
    return std::nullopt;
  if (module == kWordEmbedding) return Location{"transformer.wte"};
  if (module == "model.embed_positions") return Location{"transformer.wpe"};
  if (module == "model.norm") return Location{"transformer.ln_f"};

  const int64_t queries = spec.num_attention_heads * spec.kv_channels;
  const int64_t keys = spec.num_key_value_heads * spec.kv_channels;
  return hugging_face::locate_in_layer(
      module, "transformer.h.",
      {
          {"input_layernorm", {"ln_1"}},
          {"post_attention_layernorm", {"ln_2"}},
          {"self_attn.q_proj", {"attn.c_attn", true, 0, queries + 2 * keys}},
          {"self_attn.k_proj", {"attn.c_attn", true, queries, queries + 2 * keys}},
          {"self_attn.v_proj", {"attn.c_attn", true, queries + keys, queries + 2 * keys}},
          {"self_attn.qkv_proj", {"attn.c_attn", true}},
          {"self_attn.o_proj", {"attn.c_proj", true}},
          {"mlp.up_proj", {"mlp.c_fc", true}},
          {"mlp.down_proj", {"mlp.c_proj", true}},
      });
}

}  // namespace

Family gpt2_family() {
  return {.model_type = "gpt2",
          .architecture = "GPT2LMHeadModel",
          .read_config = read_gpt2,
          .write_config = write_gpt2,
          .unsupported_keys = unsupported_by_gpt2,
          .has_dropout = gpt2_has_dropout,
          .locate = locate_in_gpt2,
          .apply_preset = apply_gpt2_preset};
}

}  // namespace lockstep
