// Changes to a tokenizer's files that make Lockstep, transformers 4 and 5, and llama.cpp all read them alike.
#pragma once

#include "data/tokenizer/settings.h"

namespace lockstep {

/// Writes tokenizer_config.json's `add_bos_token` and `add_prefix_space` into the steps of tokenizer.json, where the
/// two files disagree. Call it only on files from a model's folder. The files in a dataset or a checkpoint are taken as
/// they are, so that they keep giving the ids that they gave when they were stored.
void apply_settings(TokenizerFiles& files, const TokenizerSettings& settings);

/// The tokenizer's files, with the defaults of their transformers class written out, because an exported model may be
/// of another class. A file that lacks nothing is unchanged.
TokenizerFiles self_contained_files(const Tokenizer& tokenizer);

/// The tokenizer with these special tokens after its last id, as transformers' `add_special_tokens` makes it. One that
/// is an added token already stays as it is. With nothing to add, the result is `tokenizer` itself.
std::shared_ptr<const Tokenizer> with_added_tokens(std::shared_ptr<const Tokenizer> tokenizer,
                                                   const std::vector<std::string>& tokens);

}  // namespace lockstep
