// The parts of config.json that Llama and its descendants share.
#pragma once

#include "model/families/family.h"
#include "model/families/rope_fields.h"

namespace lockstep {

/// What absent fields mean, which differs between transformers' classes.
struct LlamaDefaults {
  int64_t num_hidden_layers = 32;
  int64_t hidden_size = 4096;
  int64_t num_attention_heads = 32;
  int64_t intermediate_size = 11008;
  int64_t vocab_size = 32000;
  int64_t max_position_embeddings = 2048;
  int64_t num_key_value_heads = 0;  ///< 0: as many as the query heads
  int64_t head_dim = 0;             ///< 0: hidden_size / num_attention_heads
  double rms_norm_eps = 1e-6;
  ops::ActivationKind activation = ops::ActivationKind::swiglu;  ///< or squared_relu, or Gemma's geglu
  bool tie_word_embeddings = false;
  int64_t pad_token_id = -1;                          ///< -1: none
  std::optional<RopeDefaults> rope = RopeDefaults();  ///< absent: the family reads RoPE's fields itself
};

/// Reads the sizes and the fields of RMSNorm, the MLP and RoPE. Biases and sliding windows are left to the family.
ModelSpec read_llama_like(const ConfigFields& fields, const LlamaDefaults& defaults);
/// Writes those fields in the form of transformers 4, which version 5 reads too.
void write_llama_like(const ModelSpec& spec, nlohmann::json& config);

/// Llama's `attention_bias`, which covers all four projections, and `mlp_bias`.
void read_llama_biases(const ConfigFields& fields, ModelSpec& spec);
void write_llama_biases(const ModelSpec& spec, nlohmann::json& config);

/// Reads `sliding_window`, which is `fallback` if absent and 0 if null.
int64_t read_window_size(const ConfigFields& fields, int64_t fallback);
/// Gives a `window` to the layers that `layer_types` says have it, or without that field to the `usual` ones.
void read_layer_types(const ConfigFields& fields, int64_t window, const LayerMarks& usual, ModelSpec& spec);
void write_layer_types(const ModelSpec& spec, nlohmann::json& config);
/// `sliding_window`, or null if no layer has it.
nlohmann::json window_size_of(const ModelSpec& spec);
/// Qwen's `use_sliding_window`, `sliding_window` and `max_window_layers`.
void read_qwen_window(const ConfigFields& fields, ModelSpec& spec);
void write_qwen_window(const ModelSpec& spec, nlohmann::json& config);

}  // namespace lockstep
