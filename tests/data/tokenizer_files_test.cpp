// What a folder's settings do to its tokenizer, and which of its files travel.
#include <nlohmann/json.hpp>

#include "data/dataset/tokenizer_record.h"
#include "data/tokenizer/rewrite.h"
#include "tests/data/text_test.h"

namespace lockstep::test {
namespace {

class TokenizerFolder : public testing::Test {
 protected:
  /// A family's files, with a JSON merge patch applied to tokenizer_config.json and another to tokenizer.json.
  std::shared_ptr<const Tokenizer> load(const std::string& name, const std::string& settings,
                                        const std::string& steps = "{}") const {
    for (const auto& [file, patch] : {std::pair(kSettingsFile, settings), std::pair(kTokenizerFile, steps)}) {
      nlohmann::json json = nlohmann::json::parse(read_bytes(fixture_path("tokenizers/" + name + "/" + file)));
      json.merge_patch(nlohmann::json::parse(patch));
      folder.write(file, json.dump());
    }
    return make_tokenizer(folder.path());
  }

  TemporaryFolder folder;
};

TEST_F(TokenizerFolder, AddBosTokenAloneStartsEveryDocument) {
  const std::vector<int32_t> expected = family("qwen2")->encode("<|im_start|>hi");
  const auto tokenizer = load("qwen2", R"({"add_bos_token": true, "bos_token": "<|im_start|>"})");
  EXPECT_EQ(tokenizer->encode_start("hi"), expected);
  EXPECT_EQ(tokenizer->fingerprint(), family("qwen2")->fingerprint());

  // transformers 5 and llama.cpp follow tokenizer.json, so it must say the same by itself.
  TokenizerFiles files = tokenizer->files();
  files[kSettingsFile] = family("qwen2")->files().at(kSettingsFile);
  EXPECT_EQ(make_tokenizer("exported", files)->encode_start("hi"), expected);

  EXPECT_EQ(load("qwen2", R"({"add_bos_token": true, "add_eos_token": true, "bos_token": "<|im_start|>"})")
                ->encode_start("hi"),
            expected);
  EXPECT_TRUE(load("qwen2", R"({"add_bos_token": true})")->bos_tokens().empty());
  EXPECT_TRUE(is_refused([&] { load("qwen2", R"({"add_bos_token": true, "bos_token": "<none>"})"); }, "'<none>'"));
  EXPECT_TRUE(is_refused([&] { load("qwen2", R"({"add_bos_token": "yes"})"); }, "'add_bos_token'"));
}

TEST_F(TokenizerFolder, OnlyLlamasClassesTakeTheBeginTokenAway) {
  EXPECT_TRUE(
      load("llama2", R"({"add_bos_token": false, "tokenizer_class": "LlamaTokenizerFast"})")->bos_tokens().empty());
  EXPECT_EQ(load("llama3", R"({"add_bos_token": false})")->bos_tokens(), family("llama3")->bos_tokens());
  const auto agreeing = load("llama2", R"({"add_bos_token": true})");
  EXPECT_EQ(agreeing->files().at(kTokenizerFile), read_bytes(folder.path(kTokenizerFile)));
}

TEST_F(TokenizerFolder, AddPrefixSpaceOverrulesByteLevel) {
  const std::string steps =
      R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "pretokenizers": null}})";
  const std::vector<int32_t> spaced = load("qwen2", "{}", steps)->encode(" the");
  EXPECT_NE(load("qwen2", R"({"add_prefix_space": null})", steps)->encode("the"), spaced);
  EXPECT_EQ(load("qwen2", R"({"add_prefix_space": true})", steps)->encode("the"), spaced);
}

TEST_F(TokenizerFolder, FilesThatWereStoredGiveTheIdsThatTheyGaveThen) {
  load("qwen2", R"({"add_bos_token": true, "bos_token": "<|im_start|>"})");
  EXPECT_TRUE(make_tokenizer("stored", tokenizer_files_in(folder.path()))->bos_tokens().empty());
}

TEST_F(TokenizerFolder, ADatasetKeepsEveryFileByteForByte) {
  const TokenizerFiles carried = {{"tokenizer.model", std::string("\n\0\xFF\xFE\r\n", 6)},
                                  {"vocab.json", "{}"},
                                  {"merges.txt", "a b\r\n"},
                                  {"added_tokens.json", "{}"},
                                  {"additional_chat_templates/tool_use.jinja", "{{ tools }}"}};
  std::filesystem::create_directory(folder.path("additional_chat_templates"));
  for (const auto& [name, contents] : carried) folder.write(name, contents);
  folder.write("README.md", "not the tokenizer's");
  const auto tokenizer = load("llama2", "{}");
  for (const auto& [path, contents] : tokenizer_record_files(folder.path("set"), *tokenizer, DocumentKind::text))
    folder.write(std::filesystem::path(path).filename(), contents);

  TokenizerFiles files = read_tokenizer_record(folder.path("set")).tokenizer->files();
  files.erase(kTokenizerFile);
  files.erase(kSettingsFile);
  EXPECT_EQ(files, carried);
  for (const char* name : {"additional_chat_templates/../a.jinja", "/additional_chat_templates/a.jinja", "config.json"})
    EXPECT_FALSE(is_tokenizer_file(name)) << name;
}

TEST_F(TokenizerFolder, AnExportSpellsOutWhatGpt2sFilesLeaveToTheirClass) {
  folder.write("config.json", nlohmann::json({{"eos_token_id", family("qwen2")->eod_token()}}).dump());
  const auto tokenizer = load("qwen2", R"({"tokenizer_class": null, "eos_token": null, "chat_template": null})",
                              R"({"model": {"type": null}})");
  const TokenizerFiles files = self_contained_files(*tokenizer);
  EXPECT_EQ(nlohmann::json::parse(files.at(kTokenizerFile)),
            nlohmann::json::parse(family("qwen2")->files().at(kTokenizerFile)));
  const nlohmann::json settings = nlohmann::json::parse(files.at(kSettingsFile));
  EXPECT_EQ(settings["tokenizer_class"], "PreTrainedTokenizerFast");
  for (const char* name : {"bos_token", "eos_token", "unk_token"}) EXPECT_EQ(settings[name], "<|endoftext|>");

  for (const auto& whole : {family("llama2"), family("qwen3"), make_tokenizer("bytes")})
    EXPECT_EQ(self_contained_files(*whole), whole->files());
}

TEST_F(TokenizerFolder, AnExportNamesTheTokensOfTheSpecialTokensMap) {
  folder.write(kSpecialTokensFile, R"({"pad_token": {"content": "<|im_end|>"}, "mask_token": "<unknown>"})");
  const nlohmann::json settings = nlohmann::json::parse(self_contained_files(*load("qwen2", "{}")).at(kSettingsFile));
  EXPECT_EQ(settings["pad_token"], "<|im_end|>");
  EXPECT_FALSE(settings.contains("mask_token"));
}

}  // namespace
}  // namespace lockstep::test
