// Granite: Llama with constant factors on the embeddings, the attention scores, the residual branches and the logits.
// GraniteMoE has experts in every layer.

#include <cmath>
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

#include "model/families/expert_fields.h"

namespace lockstep {
namespace {

ModelSpec read_granite(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {});
  read_llama_biases(fields, spec);
  spec.embedding_multiplier = fields.number("embedding_multiplier", 1);
  spec.residual_multiplier = fields.number("residual_multiplier", 1);
  spec.attention_multiplier = fields.number("attention_multiplier", 1);  // instead of 1/√head_dim, not on top of it
  spec.logits_scaling = fields.number("logits_scaling", 1);
  return spec;
}

void write_multipliers(const ModelSpec& spec, nlohmann::json& config) {
  config["embedding_multiplier"] = spec.embedding_multiplier;
  config["residual_multiplier"] = spec.residual_multiplier;
  config["attention_multiplier"] =
      spec.attention_multiplier > 0 ? spec.attention_multiplier : 1 / std::sqrt(spec.kv_channels);
  config["logits_scaling"] = spec.logits_scaling;
}

void write_granite(const ModelSpec& spec, nlohmann::json& config) {
  write_llama_like(spec, config);
  write_llama_biases(spec, config);
  write_multipliers(spec, config);
}

KeyNames keys_beyond_granite(const ModelSpec& spec, KeyNames supported, const KeyNames& required) {
  supported.insert(supported.end(),
                   {"model.add_qkv_bias", "model.add_bias_linear", "model.embedding_multiplier",
                    "model.residual_multiplier", "model.attention_multiplier", "model.logits_scaling"});
  KeyNames keys = keys_beyond_llama(spec, supported, required);
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  return keys;
}

KeyNames unsupported_by_granite(const ModelSpec& spec) { return keys_beyond_granite(spec, {"model.add_mlp_bias"}, {}); }

void apply_granitemoe_preset(ModelSpec& spec) { apply_expert_preset({}, spec); }

ModelSpec read_granitemoe(const ConfigFields& fields) {
  ModelSpec spec = read_granite(fields);
  spec.add_mlp_bias = false;
  read_experts(fields, {}, spec);
  return spec;
}

void write_granitemoe(const ModelSpec& spec, nlohmann::json& config) {
  write_with_experts(spec, {}, config);
  config["attention_bias"] = spec.add_bias_linear;
  write_multipliers(spec, config);
}

KeyNames unsupported_by_granitemoe(const ModelSpec& spec) {
  return keys_beyond_granite(spec, {}, {"model.num_experts"});
}

std::optional<hugging_face::Location> locate_in_granitemoe(const ModelSpec& spec, const std::string& module) {
  if (spec.family != "granitemoe") return std::nullopt;
  return hugging_face::locate_in_layer(module, "model.layers.",
                                       {{"mlp.gate", {"block_sparse_moe.router"}},
                                        {"mlp.experts.gate_up_proj", {"block_sparse_moe.experts.gate_up_proj"}},
                                        {"mlp.experts.down_proj", {"block_sparse_moe.experts.down_proj"}}});
}

constexpr hugging_face::ExpertLayout kGraniteLayout{.form = hugging_face::ExpertLayout::Form::fused,
                                                    .router = "block_sparse_moe.router.layer",
                                                    .gate = "block_sparse_moe.input_linear.weight",
                                                    .down = "block_sparse_moe.output_linear.weight"};
constexpr hugging_face::ExpertLayout kGraniteLayoutInMemory{.form = hugging_face::ExpertLayout::Form::fused,
                                                            .router = "block_sparse_moe.router",
                                                            .gate = "block_sparse_moe.experts.gate_up_proj",
                                                            .down = "block_sparse_moe.experts.down_proj"};

}  // namespace

Family granite_family() {
  return {.model_type = "granite",
          .architecture = "GraniteForCausalLM",
          .read_config = read_granite,
          .write_config = write_granite,
          .unsupported_keys = unsupported_by_granite};
}

Family granitemoe_family() {
  return {.model_type = "granitemoe",
          .architecture = "GraniteMoeForCausalLM",
          .read_config = read_granitemoe,
          .write_config = write_granitemoe,
          .unsupported_keys = unsupported_by_granitemoe,
          .locate = locate_in_granitemoe,
          .apply_preset = apply_granitemoe_preset,
          .expert_layouts = {kGraniteLayout, kGraniteLayoutInMemory}};
}

}  // namespace lockstep
