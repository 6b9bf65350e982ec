// config.json and generation_config.json, as transformers 4 and 5 write them. model/families/ has each family's fields.
#pragma once

#include <string>
#include <vector>

#include "model/spec.h"

namespace lockstep::hugging_face {

/// The `model_type` of Gemma 3 with its vision tower. Lockstep takes the language model, which is in `text_config`.
inline constexpr const char* kMultimodalGemma = "gemma3";

/// What a config.json says of its model.
struct Description {
  /// `max_position_embeddings` is set for RoPE too: it is the longest sequence that the model was made for.
  ModelSpec spec;
  bool has_dropout = false;
  bool is_multimodal = false;  ///< `spec` is only the language model of a model that also sees images
};

/// Parses the text of a config.json. A field that would change the maths in a way that the spec cannot express is
/// refused by name. `source` names the file in messages.
Description read_config(const std::string& text, const std::string& source);

/// A tokenizer's BOS and EOS ids. If `ends` is empty nothing is known, and the configs keep the ids that they have.
struct SpecialTokens {
  std::vector<int32_t> begin;
  std::vector<int32_t> ends;  ///< every id that stops generation, the end-of-document token first
};

/// The `model_type` as which a model is exported, and whose tensor names its weights take. `original` is as below. A
/// model that transformers has no class for is refused.
std::string family_to_export(const ModelSpec& spec, const std::string& original);
/// Returns the config.json that makes transformers compute this model, with weights of `dtype`. It keeps the other
/// fields of `original`, the config that the model came with, which may be empty.
std::string write_config(const ModelSpec& spec, DType dtype, const std::string& original, const SpecialTokens& tokens);

/// Returns a generation_config.json whose EOS ids are all of `tokens.ends`. `original` may be empty.
std::string write_generation_config(const std::string& original, const SpecialTokens& tokens);

/// The ids that `eos_token_id` gives in a config.json or a generation_config.json, whose text may be empty.
std::vector<int32_t> read_end_ids(const std::string& text, const std::string& source);
/// Returns either config without its BOS, EOS and padding ids, for a model that has been given another vocabulary.
std::string without_token_ids(const std::string& text, const std::string& source);

}  // namespace lockstep::hugging_face
