#include "model/families/rope_fields.h"

#include <fmt/format.h>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/portable_math.h"

namespace lockstep {
namespace {

constexpr const char* kOriginalLength = "original_max_position_embeddings";

void read_llama3(const ConfigFields& rope, RotaryScaling& scaling) {
  scaling.low_turns = rope.number("low_freq_factor", NAN);
  scaling.high_turns = rope.number("high_freq_factor", NAN);
  if (scaling.high_turns <= scaling.low_turns) rope.reject("high_freq_factor", "it must be above low_freq_factor");
}

void read_yarn(const ConfigFields& rope, RotaryScaling& scaling) {
  scaling.type = RopeType::yarn;
  scaling.beta_fast = rope.number("beta_fast", 32);
  scaling.beta_slow = rope.number("beta_slow", 1);
  if (scaling.beta_fast < scaling.beta_slow) rope.reject("beta_fast", "it must not be below beta_slow");
  scaling.truncates = rope.flag("truncate", true);
  const double own = rope.number("mscale", 0, 0);
  const double of_all = rope.number("mscale_all_dim", 0, 0);
  const auto amplitude = [&](double weight) { return 0.1 * weight * portable::log(scaling.factor) + 1; };
  if (own > 0 && of_all > 0) scaling.attention_factor = amplitude(own) / amplitude(of_all);
}

void read_scaling(const ConfigFields& fields, const ConfigFields& rope, int64_t phi_length, ModelSpec& spec) {
  const char* key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = phi_length > 0 ? rope.choice(key, {"default", "longrope", "su", "yarn"})
                                          : rope.choice(key, {"default", "linear", "llama3", "yarn", "longrope"});
  RotaryScaling& scaling = spec.rotary_scaling;
  if (type == "linear" || type == "llama3") scaling.factor = rope.number("factor", NAN, 1);
  if (type == "default" || type == "linear") return;
  const int64_t most = spec.max_position_embeddings;
  scaling.original_length =
      fields.count(kOriginalLength, phi_length > 0 ? phi_length : rope.count(kOriginalLength, most, kMostPositions, 2),
                   kMostPositions, 2);
  if (type == "llama3") return read_llama3(rope, scaling);

  scaling.factor =
      rope.number("factor", std::max(static_cast<double>(most) / static_cast<double>(scaling.original_length), 1.0), 1);
  if (type == "yarn" && phi_length == 0) {
    read_yarn(rope, scaling);
  } else {
    scaling.type = RopeType::longrope;
    scaling.short_factors = rope.numbers("short_factor", spec.rotary_channels() / 2);
    scaling.long_factors = rope.numbers("long_factor", spec.rotary_channels() / 2);
  }
  if (rope.has("attention_factor")) scaling.attention_factor = rope.number("attention_factor", NAN);
}

void read_share(const ConfigFields& fields, const char* key, const RopeDefaults& defaults, ModelSpec& spec) {
  spec.rotary_percent = fields.number(key, spec.rotary_percent);
  if (defaults.share == 0 && spec.rotary_percent != 1) fields.reject(key, "these models rotate whole heads");
  if (spec.rotary_percent > 1 || spec.rotary_channels() == 0 || spec.rotary_channels() % 2 != 0)
    fields.reject(key, fmt::format("an even number of a head's {} channels must rotate", spec.kv_channels));
}

void read_parameters(const ConfigFields& fields, const ConfigFields& rope, const RopeDefaults& defaults,
                     ModelSpec& spec) {
  read_share(rope, "partial_rotary_factor", defaults, spec);
  spec.rotary_base = rope.number("rope_theta", spec.rotary_base, 1);
  read_scaling(fields, rope, defaults.phi_length, spec);
}

}  // namespace

void read_rope(const ConfigFields& fields, const RopeDefaults& defaults, ModelSpec& spec) {
  fields.require_flag("rope_interleaved", false);
  spec.rotary_base = fields.number(defaults.base_field, defaults.base, 1);
  spec.rotary_percent = defaults.share > 0 ? defaults.share : 1;
  const char* key = !fields.is_empty("rope_scaling") ? "rope_scaling" : "rope_parameters";
  if (!fields.has(key) || !fields.object(key).has("partial_rotary_factor"))
    read_share(fields, defaults.share_field, defaults, spec);
  if (!fields.has(key)) return;
  const ConfigFields rope = fields.object(key);
  for (const char* nested : {"full_attention", "sliding_attention"})
    rope.require_empty(nested, "all layers of this family must rotate alike");
  read_parameters(fields, rope, defaults, spec);
}

void read_rope_by_layer_type(const ConfigFields& fields, double base, double local_base, ModelSpec& spec) {
  read_share(fields, "partial_rotary_factor", {}, spec);
  spec.rotary_base = fields.number("rope_theta", base, 1);
  spec.rotary_base_local = local_base;
  const auto read_full = [&](const ConfigFields& rope) {
    rope.require_flag("truncate", true);  // transformers would not see it there
    spec.rotary_scaling = {};
    read_parameters(rope, rope, {}, spec);
  };
  if (!fields.is_empty("rope_parameters")) {
    const ConfigFields both = fields.object("rope_parameters");
    if (!both.has("full_attention") && !both.has("sliding_attention"))
      fields.reject("rope_parameters", "it must have full_attention and sliding_attention");
    if (both.has("full_attention")) read_full(both.object("full_attention"));
    if (both.has("sliding_attention")) {
      const ConfigFields local = both.object("sliding_attention");
      local.choice(local.has("rope_type") ? "rope_type" : "type", {"default"});
      spec.rotary_base_local = local.number("rope_theta", local_base, 1);
    }
  }
  if (!fields.is_empty("rope_scaling")) read_full(fields.object("rope_scaling"));
}

nlohmann::json rope_scaling_of(const ModelSpec& spec) {
  const RotaryScaling& scaling = spec.rotary_scaling;
  if (scaling.is_none()) return nullptr;
  if (scaling.original_length == 0) return {{"rope_type", "linear"}, {"factor", scaling.factor}};
  nlohmann::json rope = {{"factor", scaling.factor}, {kOriginalLength, scaling.original_length}};
  if (scaling.type == RopeType::rope) {
    rope.update(
        {{"rope_type", "llama3"}, {"low_freq_factor", scaling.low_turns}, {"high_freq_factor", scaling.high_turns}});
    return rope;
  }
  if (scaling.type == RopeType::yarn) {
    rope.update({{"rope_type", "yarn"}, {"beta_fast", scaling.beta_fast}, {"beta_slow", scaling.beta_slow}});
    if (!scaling.truncates) rope["truncate"] = false;
  } else {
    rope.update(
        {{"rope_type", "longrope"}, {"short_factor", scaling.short_factors}, {"long_factor", scaling.long_factors}});
  }
  if (scaling.attention_factor > 0) rope["attention_factor"] = scaling.attention_factor;
  return rope;
}

void add_keys_beyond_rope_by_layer_type(const ModelSpec& spec, KeyNames& keys) {
  const RotaryScaling& scaling = spec.rotary_scaling;
  if (spec.windowed_layers() > 0 && spec.rotary_base_local == 0 && !scaling.is_none())
    keys.emplace_back("model.rotary_base_local");
  if (scaling.type == RopeType::yarn && !scaling.truncates) keys.emplace_back("model.rope_truncate");
}

}  // namespace lockstep
