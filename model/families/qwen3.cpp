// Qwen3: Llama with an RMSNorm on each head's queries and keys.
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

ModelSpec read_qwen3(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {.intermediate_size = 22016,
                                            .vocab_size = 151936,
                                            .max_position_embeddings = 32768,
                                            .num_key_value_heads = 32,
                                            .head_dim = 128});
  spec.qk_layernorm = true;
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", false);
  read_qwen_window(fields, spec);
  return spec;
}

void write_qwen3(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  write_qwen_window(spec, config);
  config["attention_bias"] = spec.add_bias_linear;
}

KeyNames unsupported_by_qwen3(const ModelSpec& spec) {
  KeyNames keys = keys_beyond_llama(spec, {"model.qk_layernorm", "model.sliding_window", "model.window_attn_skip_freq",
                                           "model.add_qkv_bias", "model.add_bias_linear"});
  if (!spec.qk_layernorm) keys.emplace_back("model.qk_layernorm");
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  return keys;
}

}  // namespace

Family qwen3_family() {
  return {.model_type = "qwen3",
          .architecture = "Qwen3ForCausalLM",
          .read_config = read_qwen3,
          .write_config = write_qwen3,
          .unsupported_keys = unsupported_by_qwen3};
}

}  // namespace lockstep
