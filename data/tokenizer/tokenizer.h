// The tokenizer interface, which converts between text and token ids. docs/tokenizers.md lists the supported
// tokenizers.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/integer.h"
#include "data/chat/chat.h"

namespace lockstep {

class ChatFormat;

/// Maps a file's path, relative to the model's folder, to its contents.
using TokenizerFiles = std::map<std::string, std::string>;

/// Where a text lies in its document. Some tokenizers put a space before a document's first word.
enum class TextPlace : std::uint8_t { start, middle };

/// Encodes text in bulk on one thread, with a cache of the words that it has seen. Its tokenizer must outlive it.
class Encoder {
 public:
  virtual ~Encoder() = default;

  /// Appends the text's ids to `ids`.
  virtual void encode(std::string_view text, TextPlace place, std::vector<int32_t>& ids) = 0;
  /// A byte offset near the end of `text` at which it can be cut without changing its ids, provided that the rest is
  /// encoded as `TextPlace::middle`; 0 if none was found. `text` is the start of a longer text, and may end inside a
  /// character.
  virtual size_t find_cut(std::string_view text) = 0;
};

/// A vocabulary with its encoding and decoding rules. Thread-safe.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  /// The tokenizer's name or path, as the user wrote it.
  virtual std::string name() const = 0;
  /// A hash of the vocabulary: equal for tokenizers whose ids stand for the same tokens. Datasets and checkpoints store
  /// it, so its definition must never change.
  virtual std::string fingerprint() const = 0;
  /// All of the tokenizer's files that `make_tokenizer`, transformers or llama.cpp read. A model's config.json is never
  /// among them.
  virtual const TokenizerFiles& files() const = 0;
  /// A checksum of `files()`. A dataset's tokenizer, which loads lazily, answers without parsing its files.
  virtual std::string files_checksum() const;

  /// One more than the largest id.
  virtual int64_t vocab_size() const = 0;
  /// The end-of-document (EOD) token, which is the tokenizer's EOS.
  virtual int32_t eod_token() const = 0;
  /// The BOS tokens that start a document; may be empty.
  virtual std::vector<int32_t> bos_tokens() const = 0;
  /// The tokens that stop generation: `eod_token()` first, then any other EOS and end-of-turn tokens.
  virtual std::vector<int32_t> stop_tokens() const = 0;

  /// Whether arbitrary bytes can be encoded. If not, text that is not UTF-8 is refused.
  virtual bool takes_any_bytes() const = 0;
  virtual std::unique_ptr<Encoder> make_encoder() const = 0;
  /// Refuses if there is no chat template, or one that cannot be used.
  virtual const ChatFormat& chat_format() const = 0;

  /// Decodes `ids` to text, skipping special tokens and unassigned ids. Invalid UTF-8 is not repaired, so decoding more
  /// ids only ever appends to the text.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;
  /// The text of one token, even a special one, as it reads in the middle of a text. Empty for an unassigned id.
  virtual std::string spelling(int32_t id) const = 0;

  /// Encodes `text` without adding BOS or EOS.
  std::vector<int32_t> encode(std::string_view text) const;
  /// Encodes the start of a document: adds the BOS tokens, unless the text already starts with them.
  std::vector<int32_t> encode_start(std::string_view text) const;
  /// Encodes a conversation through the chat template, with the generation prompt.
  std::vector<int32_t> encode_chat_prompt(std::span<const Message> messages) const;
};

/// Inserts the BOS tokens `begin` at position `first` of `ids`, unless they are there already. Returns how many ids it
/// inserted.
int64_t insert_begin_tokens(std::span<const int32_t> begin, std::vector<int32_t>& ids, int64_t first);

/// Loads a tokenizer. `name` is "bytes", in which ids 0 to 255 are the bytes themselves and 256 ends a document; or a
/// folder or hub id with a tokenizer.json. An unsupported feature is refused by name.
std::shared_ptr<const Tokenizer> make_tokenizer(const std::string& name);
/// Rebuilds a tokenizer from its `name()` and `files()`. "bytes" needs no files.
std::shared_ptr<const Tokenizer> make_tokenizer(std::string name, TokenizerFiles files);

/// Whether the folder has a tokenizer.json.
bool has_tokenizer(const std::filesystem::path& folder);

}  // namespace lockstep
