#include "data/tokenizer/rewrite.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/error.h"
#include "core/io/json.h"
#include "core/io/utf8.h"
#include "data/tokenizer/byte_tokenizer.h"
#include "data/tokenizer/steps.h"

namespace lockstep {
namespace {

/// Sets the fields that `patch` has, as a JSON merge patch does. The file need not exist.
void patch_file(TokenizerFiles& files, const std::string& name, const nlohmann::json& patch) {
  if (patch.empty()) return;
  nlohmann::json json = files.contains(name) ? parse_json_to_edit(files[name], name) : nlohmann::json::object();
  json.merge_patch(patch);
  files[name] = json.dump(name == kTokenizerFile ? -1 : 2) + "\n";
}

bool puts_a_token_first(const JsonValue& tokenizer) {
  return std::ranges::any_of(steps_of(tokenizer["post_processor"], "processors"), [](const JsonValue& step) {
    const std::vector<JsonValue> parts = step["single"].items();
    return !parts.empty() && !parts.front()["SpecialToken"].is_null();
  });
}

/// The pre-tokenizer's `add_prefix_space`. Returns nullopt unless the pre-tokenizer is ByteLevel alone, the only one
/// for which transformers sets that field.
std::optional<bool> prefix_space_of(const JsonValue& tokenizer) {
  const JsonValue step = tokenizer["pre_tokenizer"];
  if (step["type"].string_or("") != "ByteLevel") return std::nullopt;
  return step["add_prefix_space"].boolean_or(true);
}

int64_t id_of_named_token(const std::string& token, const JsonValue& tokenizer, const TokenizerSettings& settings) {
  for (const JsonValue& added : tokenizer["added_tokens"].items()) {
    if (added["content"].string() == token) return added["id"].integer(kTokenIds);
  }
  if (const JsonValue id = tokenizer["model"]["vocab"][token]; !id.is_null()) return id.integer(kTokenIds);
  const auto added = std::ranges::find(settings.added_tokens, token, &AddedToken::content);
  if (added == settings.added_tokens.end())
    refuse("{} puts '{}' around every text, but that is not in the vocabulary", kSettingsFile, token);
  return added->id;
}

/// The post-processor that puts the named tokens, either of which may be empty, around each text.
nlohmann::json template_processing(const std::string& begin, const std::string& end, const JsonValue& tokenizer,
                                   const TokenizerSettings& settings) {
  nlohmann::json special_tokens = nlohmann::json::object();
  nlohmann::json parts = nlohmann::json::array();
  const auto add_part = [&](const char* kind, const std::string& id, int text) {
    parts.push_back(nlohmann::json::object({{kind, {{"id", id}, {"type_id", text}}}}));
  };
  const auto add_token = [&](const std::string& token, int text) {
    if (token.empty()) return;
    special_tokens[token] = {{"id", token},
                             {"ids", nlohmann::json::array({id_of_named_token(token, tokenizer, settings)})},
                             {"tokens", nlohmann::json::array({token})}};
    add_part("SpecialToken", token, text);
  };
  nlohmann::json step = {{"type", "TemplateProcessing"}};
  for (const int text : {0, 1}) {
    add_token(begin, text);
    add_part("Sequence", text == 0 ? "A" : "B", text);
    add_token(end, text);
    step[text == 0 ? "single" : "pair"] = parts;
  }
  step["special_tokens"] = special_tokens;
  return step;
}

std::string named_token(const TokenizerSettings& settings, const std::string& name) {
  const auto token = settings.named_tokens.find(name);
  return token == settings.named_tokens.end() ? "" : token->second;
}

/// The fields of tokenizer.json that tokenizer_config.json overrules.
nlohmann::json overruled_steps(const JsonValue& config, const JsonValue& tokenizer, const TokenizerSettings& settings) {
  nlohmann::json steps = nlohmann::json::object();
  const bool has_begin = puts_a_token_first(tokenizer);
  const std::string begin = named_token(settings, "bos_token");
  const bool wants_begin = config["add_bos_token"].boolean_or(has_begin);
  // Only Llama's tokenizer classes drop the BOS token when `add_bos_token` is false. Models of other classes have been
  // trained with BOS, whatever the setting says.
  const bool is_llama = config["tokenizer_class"].string_or("").find("LlamaTokenizer") != std::string_view::npos;
  if (wants_begin != has_begin && (wants_begin ? !begin.empty() : is_llama)) {
    const std::string end = config["add_eos_token"].boolean_or(false) ? named_token(settings, "eos_token") : "";
    steps["post_processor"] = template_processing(wants_begin ? begin : "", end, tokenizer, settings);
  }
  if (const std::optional<bool> has_space = prefix_space_of(tokenizer);
      has_space && config["add_prefix_space"].boolean_or(*has_space) != *has_space) {
    steps["pre_tokenizer"]["add_prefix_space"] = !*has_space;
  }
  return steps;
}

/// The named special tokens as Lockstep reads them, including an EOS token that was given only by its id. Only added
/// tokens are returned: transformers would add any other named token, and so change the ids.
std::map<std::string, std::string> all_named_tokens(const Tokenizer& tokenizer, const JsonValue& steps) {
  const TokenizerSettings settings = read_settings(tokenizer.files());
  const bool names_nothing = settings.named_tokens.empty() && settings.chat_template.empty();
  std::map<std::string, std::string> named;
  for (const JsonValue& added : steps["added_tokens"].items()) {
    const std::string token(added["content"].string());
    for (const auto& [name, spelling] : settings.named_tokens) {
      if (spelling == token) named[name] = token;
    }
    if (added["id"].integer(kTokenIds) != tokenizer.eod_token()) continue;
    named["eos_token"] = token;
    // GPT-2's files name no special token. Its class in transformers uses this one as BOS, EOS and UNK.
    if (names_nothing && token == "<|endoftext|>") named["bos_token"] = named["unk_token"] = token;
  }
  return named;
}

/// The settings that tokenizer_config.json lacks, as a JSON merge patch.
nlohmann::json missing_settings(const Tokenizer& tokenizer, const JsonValue& config, const JsonValue& steps) {
  nlohmann::json missing = nlohmann::json::object();
  // llama.cpp's converter does not read special_tokens_map.json.
  for (const auto& [name, token] : all_named_tokens(tokenizer, steps)) {
    const JsonValue given = config[name];
    if ((given.type() == JsonValue::Type::object ? given["content"] : given).string_or("") != token)
      missing[name] = token;
  }
  // Without `tokenizer_class`, transformers takes the model family's usual class, which replaces tokenizer.json's
  // steps.
  if (config["tokenizer_class"].is_null()) {
    missing["tokenizer_class"] = "PreTrainedTokenizerFast";
    // In transformers 4 that class also makes token_type_ids, which `generate` refuses.
    if (config["model_input_names"].is_null())
      missing["model_input_names"] = nlohmann::json::array({"input_ids", "attention_mask"});
  }
  if (config["add_prefix_space"].is_null() && prefix_space_of(steps).value_or(false))
    missing["add_prefix_space"] = true;
  return missing;
}

}  // namespace

void apply_settings(TokenizerFiles& files, const TokenizerSettings& settings) {
  if (!files.contains(kSettingsFile)) return;
  JsonParser config_parser;
  const JsonValue config = config_parser.parse_object(files[kSettingsFile]);
  if (config["add_bos_token"].is_null() && config["add_prefix_space"].is_null()) return;
  JsonParser parser;
  const JsonValue tokenizer = with_context(kTokenizerFile, [&] { return parser.parse_object(files[kTokenizerFile]); });
  const nlohmann::json steps = overruled_steps(config, tokenizer, settings);
  // A patch alone would leave the old post-processor's fields among the new one's.
  if (steps.contains("post_processor")) patch_file(files, kTokenizerFile, {{"post_processor", nullptr}});
  patch_file(files, kTokenizerFile, steps);
}

TokenizerFiles self_contained_files(const Tokenizer& tokenizer) {
  TokenizerFiles files = tokenizer.files();
  JsonParser parser;
  const JsonValue steps = parser.parse_object(tokenizer.files().at(kTokenizerFile));
  JsonParser config_parser;
  const JsonValue config =
      files.contains(kSettingsFile) ? config_parser.parse_object(files[kSettingsFile]) : JsonValue();
  patch_file(files, kSettingsFile, missing_settings(tokenizer, config, steps));
  if (steps["model"]["type"].is_null()) patch_file(files, kTokenizerFile, {{"model", {{"type", "BPE"}}}});
  return files;
}

std::shared_ptr<const Tokenizer> with_added_tokens(std::shared_ptr<const Tokenizer> tokenizer,
                                                   const std::vector<std::string>& tokens) {
  if (tokens.empty()) return tokenizer;
  TokenizerFiles files = tokenizer->files();
  nlohmann::json json = parse_json_to_edit(files.at(kTokenizerFile), kTokenizerFile);
  nlohmann::json& added = json["added_tokens"];
  const auto add = [&](const AddedToken& token) {
    if (std::ranges::any_of(added, [&](const nlohmann::json& old) { return old.at("content") == token.content; }))
      return false;
    added.push_back({{"id", token.id},
                     {"content", token.content},
                     {"single_word", token.is_single_word},
                     {"lstrip", token.strips_left},
                     {"rstrip", token.strips_right},
                     {"normalized", token.is_normalized},
                     {"special", token.is_special}});
    return true;
  };
  const TokenizerSettings settings = read_settings(files);
  for (const AddedToken& token : settings.added_tokens) add(token);

  nlohmann::json patch;
  int64_t next_id = tokenizer->vocab_size();
  const nlohmann::json& vocabulary = json.at("model").at("vocab");
  for (const std::string& token : tokens) {
    if (utf8::valid_length(token) < token.size()) refuse("a token to add is not UTF-8");
    const int64_t id = vocabulary.value(token, next_id);
    if (!add({.id = static_cast<int32_t>(id), .content = token, .is_special = true})) continue;
    if (id == next_id) ++next_id;
    patch["split_special_tokens"] = false;
    if (!settings.added_tokens.empty()) (patch["added_tokens_decoder"][std::to_string(id)] = added.back()).erase("id");
  }
  if (patch.empty()) return tokenizer;
  files[kTokenizerFile] = json.dump() + "\n";
  patch_file(files, kSettingsFile, patch);
  return make_tokenizer(tokenizer->name() == kBytes ? "bytes with added tokens" : tokenizer->name(), std::move(files));
}

}  // namespace lockstep
