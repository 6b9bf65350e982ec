#include "training/config/resolve.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/system/host.h"
#include "core/text.h"
#include "model/families/family.h"
#include "model/hugging_face/names.h"
#include "monitoring/monitors/catalogue.h"
#include "training/config/hints.h"
#include "training/config/layout.h"
#include "training/config/length.h"
#include "training/config/parse.h"
#include "training/config/resolve_experts.h"
#include "training/config/resolve_lora.h"
#include "training/config/schema.h"
#include "training/config/update_rules.h"

namespace lockstep {
namespace {

template <class T>
void derive(const Config& config, std::string_view key, T& member, const std::type_identity_t<T>& value) {
  if (!config.is_given(key)) member = value;
}

void check_required(Config& config, Purpose purpose) {
  for (const Key& key : keys_of(config)) {
    const bool is_used = purpose != Purpose::benchmark || !key.is(kOutsideStep);
    if (!is_used && config.is_given(key.name)) config.reject(key.name, "has no effect on a benchmark");
    const bool is_spared =
        (purpose == Purpose::plan && (key.name == "run.dir" || key.name == "data.train")) || !key.applicability.holds;
    if (is_used && !is_spared && key.derivation == Key::kRequired && !config.is_given(key.name)) {
      config.reject(key.name, fmt::format("is missing; it must be {}. {}", key.field.type, key.help));
    }
  }
}

void check_applicable(Config& config) {
  Config defaults;
  const std::vector<Key> default_keys = keys_of(defaults);
  const std::vector<Key> keys = keys_of(config);
  std::vector<const Key*> idle;
  std::vector<std::string> remedies;
  for (size_t i = 0; i < keys.size(); ++i) {
    const Key& key = keys[i];
    if (key.applicability.holds || !config.is_given(key.name)) continue;
    if (key.field.write() == default_keys[i].field.write()) continue;
    idle.push_back(&key);
    remedies.push_back(fmt::format("{}=null", key.name));
  }
  if (idle.empty()) return;
  const std::string others = idle.size() > 1 ? fmt::format(".\nOther keys have no effect either; pass also {}",
                                                           fmt::join(std::span(remedies).subspan(1), " "))
                                             : "";
  config.reject(idle[0]->name, fmt::format("applies only {}; remove it, or pass {}{}", idle[0]->applicability.when,
                                           remedies[0], others));
}

void check_latent_attention(const Config& config) {
  const ModelConfig& model = config.model;
  const int64_t size = model.qk_head_dim + model.qk_pos_emb_head_dim;
  if (model.kv_channels != size)
    config.reject("model.kv_channels",
                  fmt::format("is {}, but latent attention's heads have {}; remove the key", model.kv_channels, size));
  if (model.num_key_value_heads != model.num_attention_heads)
    config.reject("model.num_key_value_heads", "must be the number of query heads in latent attention; remove the key");
  if (model.qk_pos_emb_head_dim % 2 != 0)
    config.reject("model.qk_pos_emb_head_dim", "must be even, as channels rotate in pairs");
  if (model.v_head_dim > size)
    config.reject("model.v_head_dim",
                  fmt::format("is {}, and must be at most a key's {} channels", model.v_head_dim, size));
  if (model.add_qkv_bias && model.q_lora_rank == 0)
    config.reject("model.add_qkv_bias", "needs model.q_lora_rank in latent attention");
}

void resolve_shape(Config& config) {
  ModelConfig& model = config.model;
  const int64_t heads = model.num_attention_heads;
  const int64_t hidden = model.hidden_size;
  derive(config, "model.num_key_value_heads", model.num_key_value_heads, heads);
  derive(config, "model.kv_channels", model.kv_channels,
         model.multi_latent_attention ? model.qk_head_dim + model.qk_pos_emb_head_dim : hidden / heads);
  if (model.multi_latent_attention) check_latent_attention(config);
  derive(config, "model.ffn_hidden_size", model.ffn_hidden_size,
         ops::is_gated(model.activation()) ? std::max<int64_t>(8 * hidden / 3 / 64, 1) * 64 : 4 * hidden);
  derive(config, "model.max_position_embeddings", model.max_position_embeddings, config.data.seq_length);

  if (hidden % heads != 0 && !model.multi_latent_attention && !config.is_given("model.kv_channels")) {
    config.reject("model.num_attention_heads",
                  fmt::format("is {}, which does not divide model.hidden_size {}; {} would, or set model.kv_channels",
                              heads, hidden, divisors_of(hidden)));
  }
  if (heads % model.num_key_value_heads != 0) {
    config.reject("model.num_key_value_heads",
                  fmt::format("is {}, which does not divide the {}; {} would", model.num_key_value_heads,
                              count_of(heads, "attention head"), divisors_of(heads)));
  }
  if (model.max_position_embeddings < config.data.seq_length) {
    config.reject("model.max_position_embeddings", fmt::format("is {}, less than data.seq_length {}",
                                                               model.max_position_embeddings, config.data.seq_length));
  }
  const int64_t rotating = model.rotary_channels();
  if (model.position_embedding_type == PositionKind::rope && (rotating == 0 || rotating % 2 != 0)) {
    const bool is_chosen = config.is_given("model.rotary_percent");
    const bool has_own_size = config.is_given("model.kv_channels");
    config.reject(
        is_chosen      ? "model.rotary_percent"
        : has_own_size ? "model.kv_channels"
                       : "model.hidden_size",
        fmt::format("means that {} of a head's {} channels would rotate, but they rotate in pairs; {} would work",
                    rotating, model.kv_channels,
                    is_chosen      ? fmt::format("a multiple of 2/{}", model.kv_channels)
                    : has_own_size ? multiples_near(model.kv_channels, 2)
                                   : multiples_near(hidden, 2 * heads)));
  }
}

/// The keys that name the MLP's activation, and are true.
std::vector<std::string_view> activations_of(const ModelSpec& model) {
  std::vector<std::string_view> keys;
  for (const auto& [key, is_on] : {std::pair("model.squared_relu", model.squared_relu),
                                   {"model.geglu", model.geglu},
                                   {"model.exact_gelu", model.exact_gelu},
                                   {"model.clamped_swiglu", model.clamped_swiglu},
                                   {"model.swiglu", model.swiglu}}) {
    if (is_on) keys.emplace_back(key);
  }
  return keys;
}

void check_rope_scaling(const Config& config) {
  const RotaryScaling& scaling = config.model.rotary_scaling;
  if (scaling.high_turns <= scaling.low_turns) {
    config.reject("model.rope_high_freq_factor", fmt::format("is {}, and must be above model.rope_low_freq_factor {}",
                                                             scaling.high_turns, scaling.low_turns));
  }
  if (scaling.beta_fast < scaling.beta_slow)
    config.reject("model.rope_beta_fast",
                  fmt::format("is {}, below model.rope_beta_slow {}", scaling.beta_fast, scaling.beta_slow));
  if (scaling.type != RopeType::rope && scaling.original_length < 2)
    config.reject("model.rope_original_length",
                  "must give the length that the model was trained on, for this rope_type");
  if (scaling.type == RopeType::yarn && config.model.rotary_base == 1)
    config.reject("model.rotary_base", "must be above 1 for YaRN");
  const int64_t pairs = config.model.rotary_channels() / 2;
  for (const auto& [key, factors] : {std::pair("model.rope_short_factor", &scaling.short_factors),
                                     {"model.rope_long_factor", &scaling.long_factors}}) {
    if (scaling.type == RopeType::longrope && std::ssize(*factors) != pairs)
      config.reject(key,
                    fmt::format("must have {}, one for each pair of rotating channels", count_of(pairs, "number")));
  }
}

void check_options_of_the_model(const Config& config) {
  const ModelConfig& model = config.model;
  if (const std::vector<std::string_view> keys = activations_of(model); keys.size() > 1)
    config.reject(keys[0], fmt::format("and {} each name the MLP's activation; set one of them to false", keys[1]));
  check_rope_scaling(config);
  if (model.vocab_size > 0 && model.padding_idx >= model.vocab_size)
    config.reject("model.padding_idx",
                  fmt::format("is {}, outside the vocabulary of {}", model.padding_idx, model.vocab_size));
}

void resolve_monitors(Config& config) {
  MonitoringConfig& monitoring = config.monitoring;
  derive(config, "monitoring.norms_interval", monitoring.norms_interval, monitoring.log_interval);
  derive(config, "monitoring.drift_interval", monitoring.drift_interval,
         monitoring.drift.empty() ? 0 : monitoring.log_interval);
  derive(config, "monitoring.activation_interval", monitoring.activation_interval, monitoring.log_interval);
  if (monitoring.fingerprint_interval > 0)
    derive(config, "monitoring.min_max_norm_interval", monitoring.min_max_norm_interval,
           monitoring.fingerprint_interval);
  const ModelSpec& spec = config.model;
  for (const std::string& fragment : monitoring.drift) {
    if (!modules_matching(spec, {fragment}).empty()) continue;
    config.reject("monitoring.drift",
                  fmt::format("has '{}', which is in the name of no matrix that {}; those have names like {}.weight",
                              fragment, config.model.lora ? "has an adapter" : "trains",
                              hugging_face::locate(spec, modules_matching(spec, {""}).back()).module));
  }
}

void check_blend(const Config& config, std::string_view key, const std::vector<DatasetEntry>& entries) {
  const auto weighted =
      std::ranges::count_if(entries, [](const DatasetEntry& entry) { return entry.weight.has_value(); });
  if (weighted > 0 && weighted < std::ssize(entries))
    config.reject(key,
                  "gives only some datasets a weight; give every dataset a weight, or none to weight them by size");
  if (weighted > 0 && std::ranges::none_of(entries, [](const DatasetEntry& entry) { return entry.weight > 0.0; }))
    config.reject(key, "has no weight above 0");
  for (const DatasetEntry& entry : entries) {
    if (!entry.name.empty() && std::ranges::count(entries, entry.name, &DatasetEntry::name) > 1)
      config.reject(key, fmt::format("has the name '{}' twice", entry.name));
  }
}

void check_custom_loss(const Config& config) {
  if (!config.has_a_custom_loss() || config.training.custom_loss) return;
  config.reject(config.is_dpo() ? "dpo.loss_type" : "training.objective",
                "is custom, which stands for the loss of a program that uses Lockstep as a library; only that program "
                "can compute it");
}

void resolve_precision(Config& config) {
  const auto is_for_fp8 = [](const auto& entry) { return entry.first.starts_with("fp8."); };
  if (config.run.precision == Precision::automatic && std::ranges::any_of(config.origins, is_for_fp8))
    config.run.precision = Precision::fp8;
  const LossScaleSettings& scale = config.optimizer.loss_scale;
  if (scale.floor > scale.initial) {
    config.reject("optimizer.min_loss_scale",
                  fmt::format("is {}, above optimizer.initial_loss_scale {}", scale.floor, scale.initial));
  }
}

}  // namespace

void apply_family(Config& config) {
  ModelConfig& model = config.model;
  Config preset;
  find_family(model.family)->apply_preset(preset.model);
  // An activation that the config names replaces the preset's, and that replaces the default.
  const bool names_one =
      std::ranges::any_of(activations_of(model), [&](std::string_view key) { return config.is_given(key); });
  if (names_one) preset.model.geglu = preset.model.exact_gelu = preset.model.clamped_swiglu = false;
  if (names_one || preset.model.geglu || preset.model.exact_gelu) preset.model.swiglu = false;

  Config defaults;
  const std::vector<Key> default_keys = keys_of(defaults);
  const std::vector<Key> preset_keys = keys_of(preset);
  const std::vector<Key> keys = keys_of(config);
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::optional<std::string> value = preset_keys[i].field.write();
    if (value && value != default_keys[i].field.write() && !config.is_given(keys[i].name))
      keys[i].field.read(parse_value(*value));
  }
  derive(config, "model.add_qkv_bias", model.add_qkv_bias,
         model.add_bias_linear || (preset.model.add_qkv_bias && !preset.model.add_bias_linear));
  derive(config, "model.add_mlp_bias", model.add_mlp_bias, model.add_bias_linear);
}

void resolve(Config& config, int ranks, Purpose purpose) {
  resolve_all_but_the_layout(config, purpose);
  resolve_layout(config, ranks);
}

void resolve_all_but_the_layout(Config& config, Purpose purpose) {
  check_required(config, purpose);
  apply_family(config);
  resolve_precision(config);
  check_applicable(config);
  if (purpose != Purpose::plan) check_custom_loss(config);
  if (!config.data.valid.empty() && !config.data.split.empty()) {
    config.reject("data.split", "and data.valid both name the validation data; remove one, or pass data.split=null");
  }
  check_blend(config, "data.train", config.data.train);
  check_blend(config, "data.valid", config.data.valid);
  resolve_shape(config);
  check_options_of_the_model(config);
  resolve_experts(config);
  resolve_lora(config);
  check_update_rules(config);
  resolve_monitors(config);
  resolve_length(config);
  derive(config, "monitoring.log_on_each_node", config.monitoring.log_on_each_node,
         environment_variable("AZUREML_EXPERIMENT_ID").has_value());
}

}  // namespace lockstep
