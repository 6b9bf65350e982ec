// Qwen2 and Qwen2.5: Llama with biases on Q, K and V alone.
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

ModelSpec read_qwen2(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(
      fields,
      {.intermediate_size = 22016, .vocab_size = 151936, .max_position_embeddings = 32768, .num_key_value_heads = 32});
  spec.add_qkv_bias = true;
  read_qwen_window(fields, spec);
  return spec;
}

void write_qwen2(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  write_qwen_window(spec, config);
}

KeyNames unsupported_by_qwen2(const ModelSpec& spec) {
  KeyNames keys =
      keys_beyond_llama(spec, {"model.sliding_window", "model.window_attn_skip_freq", "model.add_qkv_bias"});
  if (!spec.add_qkv_bias) keys.emplace_back("model.add_qkv_bias");
  return keys;
}

}  // namespace

Family qwen2_family() {
  return {.model_type = "qwen2",
          .architecture = "Qwen2ForCausalLM",
          .read_config = read_qwen2,
          .write_config = write_qwen2,
          .unsupported_keys = unsupported_by_qwen2};
}

}  // namespace lockstep
