// DeepSeek-V3: latent attention, some dense layers and then experts, chosen by sigmoids within groups and balanced by a
// bias, and a shared expert.
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/portable_math.h"
#include "model/families/expert_fields.h"
#include "model/families/llama_like.h"

namespace lockstep {
namespace {

constexpr ExpertFields kDeepSeekExperts{"n_routed_experts", 256, 8, "moe_intermediate_size", 2048, 0};

void apply_deepseek_v3_preset(ModelSpec& spec) {
  apply_expert_preset(kDeepSeekExperts, spec);
  spec.multi_latent_attention = spec.moe.router_enable_expert_bias = true;
  spec.moe.router_score_function = ops::ScoreFunction::sigmoid;
}

double plain_multiplier(const ModelSpec& spec) { return 1 / std::sqrt(spec.kv_channels); }

/// The scores grow by (1 + mscale_all_dim × this)².
double growth_of_scores(const ModelSpec& spec) { return 0.1 * portable::log(spec.rotary_scaling.factor); }

void read_latent_attention(const ConfigFields& fields, ModelSpec& spec) {
  constexpr int64_t kLargestPart = 1 << 11;
  spec.q_lora_rank = fields.is_null("q_lora_rank") ? 0 : fields.count("q_lora_rank", 1536, kWidest);
  spec.kv_lora_rank = fields.count("kv_lora_rank", 512, kWidest);
  spec.qk_head_dim = fields.count("qk_nope_head_dim", 128, kLargestPart);
  spec.qk_pos_emb_head_dim = fields.count("qk_rope_head_dim", 64, kLargestPart);
  spec.kv_channels = spec.qk_head_dim + spec.qk_pos_emb_head_dim;
  spec.v_head_dim = fields.count("v_head_dim", 128, kLargestPart);
  if (spec.v_head_dim > spec.kv_channels) fields.reject("v_head_dim", "a value must be no larger than a key");
  if (spec.num_key_value_heads != spec.num_attention_heads)
    fields.reject("num_key_value_heads", "it must equal num_attention_heads");
  spec.rotary_interleaved = fields.flag("rope_interleave", true);
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", false);
  if (spec.add_qkv_bias && spec.q_lora_rank == 0)
    fields.reject("attention_bias", "Lockstep supports it only with q_lora_rank");

  read_rope(fields, {}, spec);
  if (spec.rotary_scaling.is_none()) return;
  const ConfigFields rope = fields.object(fields.is_empty("rope_scaling") ? "rope_parameters" : "rope_scaling");
  const double growth = 1 + rope.number("mscale_all_dim", 0, 0) * growth_of_scores(spec);
  if (growth > 1) spec.attention_multiplier = plain_multiplier(spec) * growth * growth;
}

ModelSpec read_deepseek_v3(const ConfigFields& fields) {
  ModelSpec spec = read_llama_like(fields, {.num_hidden_layers = 61,
                                            .hidden_size = 7168,
                                            .num_attention_heads = 128,
                                            .intermediate_size = 18432,
                                            .vocab_size = 129280,
                                            .max_position_embeddings = 4096,
                                            .num_key_value_heads = 128,
                                            .head_dim = 64,
                                            .rope = std::nullopt});
  apply_deepseek_v3_preset(spec);
  read_latent_attention(fields, spec);

  MoeSpec& moe = spec.moe;
  std::vector<int64_t> marks(spec.num_layers, 1);
  std::fill_n(marks.begin(), std::min(fields.count("first_k_dense_replace", 3, kMostLayers, 0), spec.num_layers), 0);
  moe.layer_freq = LayerMarks::shortest(marks);
  // These three are fields of the published code, which transformers' class takes for granted.
  fields.count("moe_layer_freq", 1, 1);
  fields.choice("scoring_func", {"sigmoid"});
  fields.choice("topk_method", {"noaux_tc"});
  read_experts(fields, kDeepSeekExperts, spec);
  read_renormalizing(fields, true, spec);
  moe.aux_loss_coeff = fields.number("aux_loss_alpha", 0, 0);
  moe.shared_expert_intermediate_size = moe.ffn_hidden_size * fields.count("n_shared_experts", 1, 64);
  moe.router_topk_scaling_factor = fields.number("routed_scaling_factor", 2.5);
  moe.router_num_groups = fields.count("n_group", 8, ops::kMostRoutingGroups);
  moe.router_group_topk = fields.count("topk_group", 4, ops::kMostRoutingGroups);
  if (moe.num_experts % moe.router_num_groups != 0) fields.reject("n_group", "it must divide n_routed_experts");
  if (moe.router_group_topk > moe.router_num_groups ||
      moe.router_topk > moe.num_experts / moe.router_num_groups * moe.router_group_topk)
    fields.reject("topk_group", "it must be at most n_group, and leave num_experts_per_tok experts to choose from");
  return spec;
}

void write_deepseek_v3(const ModelSpec& spec, nlohmann::json& config) {
  const MoeSpec& moe = spec.moe;
  write_with_experts(spec, kDeepSeekExperts, config);
  config.update({{"q_lora_rank", spec.q_lora_rank > 0 ? nlohmann::json(spec.q_lora_rank) : nullptr},
                 {"kv_lora_rank", spec.kv_lora_rank},
                 {"qk_nope_head_dim", spec.qk_head_dim},
                 {"qk_rope_head_dim", spec.qk_pos_emb_head_dim},
                 {"head_dim", spec.qk_pos_emb_head_dim},
                 {"v_head_dim", spec.v_head_dim},
                 {"rope_interleave", spec.rotary_interleaved},
                 {"attention_bias", spec.add_bias_linear},
                 {"first_k_dense_replace", spec.num_layers - spec.expert_layers()},
                 {"n_shared_experts", moe.shared_expert_intermediate_size / moe.ffn_hidden_size},
                 {"norm_topk_prob", !moe.router_pre_softmax},
                 {"aux_loss_alpha", moe.aux_loss_coeff},
                 {"routed_scaling_factor", moe.router_topk_scaling_factor},
                 {"n_group", moe.router_num_groups},
                 {"topk_group", moe.router_group_topk},
                 {"num_nextn_predict_layers", 0}});
  config.erase("num_mtp_layers");
  if (spec.attention_multiplier == 0) return;
  const double of_all = (std::sqrt(spec.attention_multiplier / plain_multiplier(spec)) - 1) / growth_of_scores(spec);
  // The tables' amplitude is the ratio of the two, for readers that know no `attention_factor`.
  const double amplitude = RotarySpec{.scaling = spec.rotary_scaling}.amplitude();
  config["rope_scaling"].update(
      {{"mscale_all_dim", of_all}, {"mscale", of_all * amplitude + (amplitude - 1) / growth_of_scores(spec)}});
}

KeyNames unsupported_by_deepseek_v3(const ModelSpec& spec) {
  const MoeSpec& moe = spec.moe;
  KeyNames keys = keys_beyond_llama(
      spec,
      {"model.add_qkv_bias", "model.add_bias_linear", "model.attention_multiplier", "model.moe_layer_freq",
       "model.moe_router_pre_softmax", "model.moe_router_topk_scaling_factor", "model.moe_router_num_groups"},
      {"model.num_experts", "model.multi_latent_attention", "model.moe_shared_expert_intermediate_size",
       "model.moe_router_score_function", "model.moe_router_enable_expert_bias"});
  if (!moe) return keys;
  if (spec.add_qkv_bias != spec.add_bias_linear) keys.emplace_back("model.add_qkv_bias");  // one field sets both
  if (spec.attention_multiplier > 0 &&
      (spec.rotary_scaling.factor == 1 || spec.attention_multiplier < plain_multiplier(spec)))
    keys.emplace_back("model.attention_multiplier");
  if (moe.layer_freq.count(spec.num_layers - spec.expert_layers()) > 0) keys.emplace_back("model.moe_layer_freq");
  if (moe.shared_expert_intermediate_size % moe.ffn_hidden_size != 0)
    keys.emplace_back("model.moe_shared_expert_intermediate_size");
  if (moe.num_experts / moe.router_num_groups < 2) keys.emplace_back("model.moe_router_num_groups");
  return keys;
}

}  // namespace

Family deepseek_v3_family() {
  return {.model_type = "deepseek_v3",
          .architecture = "DeepseekV3ForCausalLM",
          .read_config = read_deepseek_v3,
          .write_config = write_deepseek_v3,
          .unsupported_keys = unsupported_by_deepseek_v3,
          .apply_preset = apply_deepseek_v3_preset,
          .has_published_code = true,
          .expert_layouts = {{}, hugging_face::kFusedExperts}};
}

}  // namespace lockstep
