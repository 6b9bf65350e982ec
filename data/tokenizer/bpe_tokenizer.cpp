#include "data/tokenizer/bpe_tokenizer.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/io/utf8.h"
#include "data/chat/chat_format.h"
#include "data/tokenizer/byte_tokenizer.h"
#include "data/tokenizer/cut.h"
#include "data/tokenizer/pipeline.h"
#include "data/tokenizer/settings.h"

namespace lockstep {
namespace {

class BpeEncoder : public Encoder {
 public:
  explicit BpeEncoder(const Pipeline& pipeline) : pipeline_(pipeline) {}

  void encode(std::string_view text, TextPlace place, std::vector<int32_t>& ids) override {
    if (const size_t valid = utf8::valid_length(text); valid < text.size()) {
      refuse("byte {} of the text is not UTF-8, which the tokenizer needs", valid + 1);
    }
    pipeline_.encode(text, place, scratch_, ids);
  }
  size_t find_cut(std::string_view text) override {
    BpeEncoder trials(pipeline_);  // a temporary encoder, so that a thread which only cuts does not fill a word cache
    return find_cut_by_trial(text, trials);
  }

 private:
  const Pipeline& pipeline_;
  Bpe::Scratch scratch_;
};

class BpeTokenizer : public Tokenizer {
 public:
  BpeTokenizer(std::string name, TokenizerFiles files) : name_(std::move(name)), files_(std::move(files)) {
    if (!files_.contains(kTokenizerFile)) refuse("there is no {}", kTokenizerFile);
    const TokenizerSettings settings = read_settings(files_);
    pipeline_ = with_context(kTokenizerFile, [&] {
      return std::make_unique<Pipeline>(JsonParser().parse_object(files_.at(kTokenizerFile)), settings);
    });
    fingerprint_ = is_byte_vocabulary(pipeline_->vocabulary()) ? kBytes : pipeline_->vocabulary().fingerprint();
    find_end_tokens(settings);
    try {
      read_chat_format(settings);
    } catch (const InputError& error) {
      chat_fault_ = error.what();
    }
  }

  std::string name() const override { return name_; }
  std::string fingerprint() const override { return fingerprint_; }
  const TokenizerFiles& files() const override { return files_; }

  int64_t vocab_size() const override { return pipeline_->vocabulary().size(); }
  int32_t eod_token() const override { return stop_tokens_[0]; }
  std::vector<int32_t> bos_tokens() const override { return pipeline_->tokens_before(); }
  std::vector<int32_t> stop_tokens() const override { return stop_tokens_; }

  bool takes_any_bytes() const override { return false; }
  std::unique_ptr<Encoder> make_encoder() const override { return std::make_unique<BpeEncoder>(*pipeline_); }
  const ChatFormat& chat_format() const override {
    if (!chat_format_) refuse("a conversation needs the chat template of the tokenizer {}: {}", name_, chat_fault_);
    return *chat_format_;
  }

  std::string decode(std::span<const int32_t> ids) const override { return pipeline_->decode(ids); }
  std::string spelling(int32_t id) const override { return pipeline_->spelling(id); }

 private:
  void add_stop_token(int32_t id) {
    if (std::ranges::find(stop_tokens_, id) == stop_tokens_.end()) stop_tokens_.push_back(id);
  }

  void find_end_tokens(const TokenizerSettings& settings) {
    const Vocabulary& vocabulary = pipeline_->vocabulary();
    if (const auto named = settings.named_tokens.find("eos_token"); named != settings.named_tokens.end()) {
      add_stop_token(vocabulary.find(named->second));
      if (stop_tokens_[0] == kNoToken) refuse("the eos_token '{}' is not in the vocabulary", named->second);
    }
    for (const int32_t id : settings.end_ids) {
      if (id < vocabulary.size()) add_stop_token(id);
    }
    if (stop_tokens_.empty()) {
      refuse("nothing says which of its tokens ends a document; name one as \"eos_token\" in {}", kSettingsFile);
    }
    const std::vector<int32_t>& after = pipeline_->tokens_after();
    if (!after.empty() && after != std::vector{stop_tokens_[0]}) {
      refuse("a post-processor that ends a text with anything but the eos_token is not supported");
    }
  }

  void read_chat_format(const TokenizerSettings& settings) {
    if (settings.chat_template.empty())
      refuse("it has none; use an instruction model's tokenizer, or add a {}", kTemplateFile);
    AddedTokenIds added;
    for (const AddedToken& token : pipeline_->vocabulary().added_tokens()) added[token.content] = token.id;
    for (const auto& closing : chat_format_.emplace(settings.chat_template, settings.named_tokens, added).closings())
      add_stop_token(closing.token);
  }

  std::string name_;
  TokenizerFiles files_;
  std::unique_ptr<const Pipeline> pipeline_;
  std::string fingerprint_;
  std::vector<int32_t> stop_tokens_;
  std::optional<ChatFormat> chat_format_;
  std::string chat_fault_;  ///< why `chat_format_` is empty
};

}  // namespace

std::shared_ptr<const Tokenizer> make_bpe_tokenizer(std::string name, TokenizerFiles files) {
  return with_context("the tokenizer " + name,
                      [&] { return std::make_shared<BpeTokenizer>(std::move(name), std::move(files)); });
}

}  // namespace lockstep
