#include "model/families/llama_like.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace lockstep {

ModelSpec read_llama_like(const ConfigFields& fields, const LlamaDefaults& defaults) {
  ModelSpec spec{
      .num_layers = fields.count("num_hidden_layers", defaults.num_hidden_layers, kMostLayers),
      .hidden_size = fields.count("hidden_size", defaults.hidden_size, kWidest),
      .num_attention_heads = fields.count("num_attention_heads", defaults.num_attention_heads, kMostHeads),
      .ffn_hidden_size = fields.count("intermediate_size", defaults.intermediate_size, 4 * kWidest),
      .vocab_size = fields.count("vocab_size", defaults.vocab_size, kLargestTokenId),
      .norm_epsilon = fields.number("rms_norm_eps", defaults.rms_norm_eps),
      .swiglu = defaults.activation == ops::ActivationKind::swiglu,
      .geglu = defaults.activation == ops::ActivationKind::geglu,
      .squared_relu = defaults.activation == ops::ActivationKind::squared_relu,
      .max_position_embeddings = std::min(
          fields.count("max_position_embeddings", defaults.max_position_embeddings, kLargestTokenId), kMostPositions),
      .untie_embeddings_and_output_weights = !fields.flag("tie_word_embeddings", defaults.tie_word_embeddings)};

  const int64_t heads = spec.num_attention_heads;
  const bool has_a_default = defaults.num_key_value_heads > 0 && !fields.is_null("num_key_value_heads");
  spec.num_key_value_heads =
      fields.count("num_key_value_heads", has_a_default ? defaults.num_key_value_heads : heads, kMostHeads);
  if (heads % spec.num_key_value_heads != 0) fields.reject("num_key_value_heads", "it must divide num_attention_heads");
  spec.kv_channels =
      fields.count("head_dim", defaults.head_dim > 0 ? defaults.head_dim : spec.hidden_size / heads, 1 << 12);
  if (spec.kv_channels % 2 != 0)
    fields.reject("head_dim", fmt::format("a head's {} channels must pair up", spec.kv_channels));

  if (fields.has("pad_token_id")) {  // as in torch's Embedding, -1 is the last row
    const int64_t rows = spec.vocab_size;
    spec.padding_idx = (fields.count("pad_token_id", 0, rows - 1, -rows) + rows) % rows;
  } else if (!fields.is_null("pad_token_id") && defaults.pad_token_id < spec.vocab_size) {
    spec.padding_idx = defaults.pad_token_id;
  }
  if (spec.squared_relu) {
    fields.choice("hidden_act", {"relu2"});
  } else if (spec.geglu) {
    fields.choice("hidden_activation", {"gelu_pytorch_tanh", "gelu_new"});
  } else {
    fields.choice("hidden_act", {"silu", "swish"});
  }
  if (defaults.rope) read_rope(fields, *defaults.rope, spec);
  return spec;
}

void write_llama_like(const ModelSpec& spec, nlohmann::json& config) {
  config["num_hidden_layers"] = spec.num_layers;
  config["hidden_size"] = spec.hidden_size;
  config["num_attention_heads"] = spec.num_attention_heads;
  config["num_key_value_heads"] = spec.num_key_value_heads;
  config["head_dim"] = spec.kv_channels;
  config["intermediate_size"] = spec.ffn_hidden_size;
  config["max_position_embeddings"] = spec.max_position_embeddings;
  config[spec.geglu ? "hidden_activation" : "hidden_act"] = spec.geglu          ? "gelu_pytorch_tanh"
                                                            : spec.squared_relu ? "relu2"
                                                                                : "silu";
  config["rms_norm_eps"] = spec.norm_epsilon;
  config["rope_theta"] = spec.rotary_base;
  config["rope_scaling"] = rope_scaling_of(spec);
  config["pad_token_id"] = spec.padding_idx >= 0 ? nlohmann::json(spec.padding_idx) : nullptr;
}

void read_llama_biases(const ConfigFields& fields, ModelSpec& spec) {
  spec.add_qkv_bias = spec.add_bias_linear = fields.flag("attention_bias", false);
  spec.add_mlp_bias = fields.flag("mlp_bias", false);
}

void write_llama_biases(const ModelSpec& spec, nlohmann::json& config) {
  config["attention_bias"] = spec.add_bias_linear;
  config["mlp_bias"] = spec.add_mlp_bias;
}

int64_t read_window_size(const ConfigFields& fields, int64_t fallback) {
  return fields.has("sliding_window")       ? fields.count("sliding_window", 0, kLargestTokenId)
         : fields.is_null("sliding_window") ? 0
                                            : fallback;
}

void read_layer_types(const ConfigFields& fields, int64_t window, const LayerMarks& usual, ModelSpec& spec) {
  std::vector<int64_t> marks(spec.num_layers);
  for (int64_t layer = 0; layer < spec.num_layers; ++layer) marks[layer] = window > 0 && usual.at(layer) ? 1 : 0;
  if (fields.has("layer_types"))
    marks = fields.choices("layer_types", spec.num_layers, {R"("full_attention")", R"("sliding_attention")"});
  if (std::ranges::max(marks) == 0) return;
  if (window == 0) fields.reject("layer_types", "the config gives its sliding_attention no window");
  spec.sliding_window = window;
  spec.window_attn_skip_freq = LayerMarks::shortest(marks);
}

void write_layer_types(const ModelSpec& spec, nlohmann::json& config) {
  for (int64_t layer = 0; layer < spec.num_layers; ++layer)
    config["layer_types"].push_back(spec.has_window(layer) ? "sliding_attention" : "full_attention");
}

nlohmann::json window_size_of(const ModelSpec& spec) {
  return spec.windowed_layers() > 0 ? nlohmann::json(spec.sliding_window) : nullptr;
}

void read_qwen_window(const ConfigFields& fields, ModelSpec& spec) {
  const int64_t window = fields.flag("use_sliding_window", false) ? read_window_size(fields, 4096) : 0;
  const int64_t full_layers = window > 0 ? fields.count("max_window_layers", 28, kLargestTokenId, 0) : 0;
  LayerMarks later{std::vector<int64_t>(spec.num_layers, 1)};
  std::fill_n(later.marks.begin(), std::min(full_layers, spec.num_layers), 0);
  read_layer_types(fields, window, later, spec);
}

void write_qwen_window(const ModelSpec& spec, nlohmann::json& config) {
  const int64_t windowed = spec.windowed_layers();
  config["use_sliding_window"] = windowed > 0;
  config["sliding_window"] = window_size_of(spec);
  config["max_window_layers"] = spec.num_layers - windowed;
  if (windowed > 0 && windowed < spec.num_layers) write_layer_types(spec, config);
}

}  // namespace lockstep
