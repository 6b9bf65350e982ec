#include <nlohmann/json.hpp>

#include "model/hugging_face/config.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

ModelSpec spec_of(const std::string& type, const std::string& fields) {
  return hugging_face::read_config(R"({"model_type": ")" + type + (fields.empty() ? "\"" : "\", ") + fields + "}",
                                   "config.json")
      .spec;
}

TEST(HuggingFaceConfig, AbsentAndNullFieldsMeanWhatTheyDoInTransformers) {
  EXPECT_EQ(spec_of("mistral", "").sliding_window, 4096);
  EXPECT_EQ(spec_of("mistral", R"("sliding_window": null)").sliding_window, 0);
  EXPECT_EQ(spec_of("mistral", "").num_key_value_heads, 8);
  EXPECT_EQ(spec_of("mistral", R"("num_key_value_heads": null)").num_key_value_heads, 32);
  EXPECT_EQ(spec_of("qwen2", R"("sliding_window": 9, "use_sliding_window": false)").sliding_window, 0);
  EXPECT_EQ(
      spec_of("qwen2", R"("sliding_window": 9, "use_sliding_window": true, "max_window_layers": 0)").sliding_window, 9);
  EXPECT_EQ(spec_of("qwen3", R"("hidden_size": 1024)").kv_channels, 128);
  EXPECT_EQ(spec_of("llama", R"("pad_token_id": -1)").padding_idx, 31999);
  EXPECT_EQ(spec_of("llama", R"("rope_theta": 5, "rope_parameters": {"rope_theta": 7})").rotary_base, 7);
  EXPECT_EQ(
      spec_of("llama", R"("rope_theta": 5, "rope_scaling": {"type": "linear", "factor": 2})").rotary_scaling.factor, 2);
  EXPECT_EQ(spec_of("granite", "").attention_multiplier, 1);
  EXPECT_EQ(spec_of("llama", "").attention_multiplier, 0);
  EXPECT_EQ(spec_of("gpt2", R"("n_embd": 24, "n_inner": null)").ffn_hidden_size, 96);
}

TEST(HuggingFaceConfig, WhatCannotBeHonouredIsRefusedByName) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"gemma", "", "model_type is \"gemma\""},
      {"gpt2", R"("activation_function": "gelu")", "activation_function"},
      {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
      {"gpt2", R"("scale_attn_weights": false)", "scale_attn_weights"},
      {"gpt2", R"("add_cross_attention": true)", "add_cross_attention"},
      {"gpt2", R"("n_head": 7)", "n_head"},
      {"llama", R"("hidden_act": "relu")", "hidden_act"},
      {"llama", R"("rope_scaling": {"rope_type": "other", "factor": 4})", "rope_scaling.rope_type is \"other\""},
      {"llama", R"("rope_parameters": {"rope_type": "dynamic"})", "rope_parameters.rope_type"},
      {"llama", R"("rope_scaling": {"rope_type": "llama3", "factor": 4})", "low_freq_factor is missing"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"llama", R"("rope_interleaved": true)", "rope_interleaved"},
      {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"},
      {"llama", R"("is_causal": false)", "is_causal"},
      {"llama", R"("num_hidden_layers": 1e12)", "num_hidden_layers"},
      {"llama", R"("num_attention_heads": 0)", "num_attention_heads"},
      {"llama", R"("hidden_size": 4)", "head_dim"},
      {"llama", R"("vocab_size": "many")", "vocab_size"},
      {"qwen3", R"("num_hidden_layers": 2, "layer_types": ["full_attention", "linear_attention"])", "layer_types"},
      {"phi3", R"("rope_scaling": {"type": "longrope", "short_factor": [1], "long_factor": [1]})", "short_factor"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
  };
  for (const auto& row : cases) EXPECT_TRUE(is_refused([&] { spec_of(row[0], row[1]); }, row[2]));
}

TEST(HuggingFaceConfig, EndIdsAreOneOrAListAndMayBeAbsent) {
  const auto ids = [](const std::string& text) { return hugging_face::read_end_ids(text, "config.json"); };
  EXPECT_EQ(ids(R"({"eos_token_id": 2})"), std::vector{2});
  EXPECT_EQ(ids(R"({"eos_token_id": [5, -1, 3]})"), (std::vector{5, 3}));
  for (const char* none : {"", "{}", R"({"eos_token_id": null})"}) EXPECT_TRUE(ids(none).empty());
}

TEST(HuggingFaceConfig, AnExportKeepsTheOtherTokenIdsOnlyForTheSameVocabulary) {
  const std::string original = R"({"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0})";
  const auto written = [&](const std::vector<int32_t>& ends) {
    return nlohmann::json::parse(hugging_face::write_generation_config(original, {{}, ends})).dump();
  };
  EXPECT_EQ(written({7, 2}), R"({"bos_token_id":1,"eos_token_id":[7,2],"pad_token_id":0})");
  EXPECT_EQ(written({7}), R"({"bos_token_id":7,"eos_token_id":7})");
}

}  // namespace
}  // namespace lockstep::test
