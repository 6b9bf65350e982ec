// A model folder's tokenizer files, and what those beside tokenizer.json say.
#pragma once

#include <array>

#include "data/tokenizer.h"
#include "data/tokenizer/vocabulary.h"

namespace lockstep {

inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kSettingsFile = "tokenizer_config.json";
inline constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
inline constexpr const char* kTemplateFile = "chat_template.jinja";
inline constexpr const char* kGenerationFile = "generation_config.json";
inline constexpr std::array kTokenizerFiles = {kTokenizerFile, kSettingsFile, kSpecialTokensFile, kTemplateFile,
                                               kGenerationFile};

inline constexpr int64_t kLargestTokenizerFile = 128 * kMiB;

/// Those of the five files that the folder has. If none of them names an end token but config.json does, a
/// generation_config.json is made to say so.
TokenizerFiles read_tokenizer_files(const std::filesystem::path& folder);

struct TokenizerSettings {
  std::map<std::string, std::string> named_tokens;  ///< from "eos_token" and its like to their spellings
  std::vector<int32_t> end_ids;                     ///< generation_config.json's
  std::vector<AddedToken> added_tokens;             ///< in the order of their ids; tokenizer.json has most or all
  std::string chat_template;                        ///< empty if there is none
  bool splits_special_tokens = false;               ///< a text that spells one is ordinary text
};

/// A refusal begins with the file's name.
TokenizerSettings read_settings(const TokenizerFiles& files);

}  // namespace lockstep
