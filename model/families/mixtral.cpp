// Mixtral: Mistral with experts in every layer.
#include <nlohmann/json.hpp>

#include "model/families/expert_fields.h"
#include "model/families/llama_like.h"

namespace lockstep {
namespace {

void apply_mixtral_preset(ModelSpec& spec) { apply_expert_preset({}, spec); }

ModelSpec read_mixtral(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {.intermediate_size = 14336,
                                            .max_position_embeddings = 131072,
                                            .num_key_value_heads = 8,
                                            .rms_norm_eps = 1e-5,
                                            .rope = RopeDefaults{.base = 1e6}});
  spec.sliding_window = read_window_size(fields, 0);
  read_experts(fields, {}, spec);
  return spec;
}

void write_mixtral(const ModelSpec& spec, nlohmann::json& config) {
  write_with_experts(spec, {}, config);
  config["sliding_window"] = window_size_of(spec);
}

KeyNames unsupported_by_mixtral(const ModelSpec& spec) {
  return keys_beyond_llama(spec, {"model.sliding_window"}, {"model.num_experts"});
}

constexpr hugging_face::ExpertLayout kMixtralLayout{.router = "block_sparse_moe.gate",
                                                    .gate = "block_sparse_moe.experts.{}.w1.weight",
                                                    .up = "block_sparse_moe.experts.{}.w3.weight",
                                                    .down = "block_sparse_moe.experts.{}.w2.weight"};

}  // namespace

Family mixtral_family() {
  return {.model_type = "mixtral",
          .architecture = "MixtralForCausalLM",
          .read_config = read_mixtral,
          .write_config = write_mixtral,
          .unsupported_keys = unsupported_by_mixtral,
          .apply_preset = apply_mixtral_preset,
          .expert_layouts = {kMixtralLayout, hugging_face::kFusedExperts}};
}

}  // namespace lockstep
