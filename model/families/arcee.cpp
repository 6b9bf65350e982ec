// Arcee's AFM: Llama with an ungated MLP, whose activation is the squared ReLU.
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

ModelSpec read_arcee(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {.hidden_size = 2560,
                                            .intermediate_size = 18432,
                                            .max_position_embeddings = 4096,
                                            .rms_norm_eps = 1e-5,
                                            .activation = ops::ActivationKind::squared_relu});
  read_llama_biases(fields, spec);
  return spec;
}

void write_arcee(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  write_llama_biases(spec, config);
}

KeyNames unsupported_by_arcee(const ModelSpec& spec) {
  KeyNames keys = keys_beyond_llama(spec, {"model.squared_relu", "model.swiglu", "model.add_qkv_bias",
                                           "model.add_bias_linear", "model.add_mlp_bias"});
  if (!spec.squared_relu) keys.emplace_back("model.squared_relu");
  if (spec.hidden_size % spec.num_attention_heads != 0) keys.emplace_back("model.kv_channels");
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  return keys;
}

}  // namespace

Family arcee_family() {
  return {.model_type = "arcee",
          .architecture = "ArceeForCausalLM",
          .read_config = read_arcee,
          .write_config = write_arcee,
          .unsupported_keys = unsupported_by_arcee};
}

}  // namespace lockstep
