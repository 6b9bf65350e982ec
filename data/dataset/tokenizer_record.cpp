#include "data/dataset/tokenizer_record.h"

#include <mutex>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/io/json.h"
#include "core/io/text_reader.h"
#include "core/io/utf8.h"
#include "core/memory.h"
#include "data/dataset/indexed_format.h"
#include "data/tokenizer/byte_tokenizer.h"
#include "data/tokenizer/files.h"
#include "data/tokenizer/vocabulary.h"

namespace lockstep {
namespace {

using namespace indexed_format;

constexpr int64_t kLargestFiles = 4 * kLargestTokenizerFile;

/// Serializes a tokenizer's files. A JSON string must be UTF-8, so any other file, such as a SentencePiece model,
/// becomes a list of its bytes.
std::string files_as_json(const TokenizerFiles& files) {
  nlohmann::json json = nlohmann::json::object();
  for (const auto& [name, contents] : files) {
    if (utf8::valid_length(contents) == contents.size()) {
      json[name] = contents;
    } else {
      json[name] = std::vector<std::uint8_t>(contents.begin(), contents.end());
    }
  }
  return json.dump() + "\n";
}

std::string contents_from_json(const JsonValue& file) {
  if (file.type() != JsonValue::Type::array) return std::string(file.string());
  std::string bytes;
  for (const JsonValue& byte : file.items()) bytes += static_cast<char>(byte.integer({0, 256}));
  return bytes;
}

/// The tokenizer stored beside a dataset. It answers from the record where it can, and parses its files on first need.
class RecordedTokenizer : public Tokenizer {
 public:
  RecordedTokenizer(const std::string& prefix, const JsonValue& record)
      : name_(record["tokenizer"].string()),
        fingerprint_(record["fingerprint"].string()),
        vocab_size_(record["vocab_size"].integer({1, kTokenIds.end + 1})),
        eod_token_(static_cast<int32_t>(record["eod_token"].integer({0, vocab_size_}))),
        checksum_(record["files_checksum"].string()),
        path_(tokenizer_files_path(prefix)),
        files_(path_) {
    if (std::ssize(files_.bytes()) > kLargestFiles)
      refuse("{} is over the limit of {}", path_, format_bytes(kLargestFiles));
  }

  std::string name() const override { return name_; }
  std::string fingerprint() const override { return fingerprint_; }
  std::string files_checksum() const override { return checksum_; }
  int64_t vocab_size() const override { return vocab_size_; }
  int32_t eod_token() const override { return eod_token_; }

  const TokenizerFiles& files() const override { return loaded().files(); }
  std::vector<int32_t> bos_tokens() const override { return loaded().bos_tokens(); }
  std::vector<int32_t> stop_tokens() const override { return loaded().stop_tokens(); }
  bool takes_any_bytes() const override { return loaded().takes_any_bytes(); }
  std::unique_ptr<Encoder> make_encoder() const override { return loaded().make_encoder(); }
  const ChatFormat& chat_format() const override { return loaded().chat_format(); }
  std::string decode(std::span<const int32_t> ids) const override { return loaded().decode(ids); }
  std::string spelling(int32_t id) const override { return loaded().spelling(id); }

 private:
  const Tokenizer& loaded() const {
    const std::scoped_lock lock(mutex_);
    if (!loaded_) loaded_ = with_context(path_, [this] { return load(); });
    return *loaded_;
  }

  std::shared_ptr<const Tokenizer> load() const {
    const std::string_view text(reinterpret_cast<const char*>(files_.bytes().data()), files_.bytes().size());
    if (Checksum::of(text) != checksum_) refuse("it is damaged, or belongs to another dataset; prepare this one again");
    TokenizerFiles files;
    JsonParser().parse_object(text).for_each_member([&](const JsonValue& file) {
      // The names become paths in checkpoints and exports.
      if (!is_tokenizer_file(file.key())) refuse("'{}' is not one of a tokenizer's files", file.key());
      files[std::string(file.key())] = contents_from_json(file);
    });
    std::shared_ptr<const Tokenizer> tokenizer = make_tokenizer(name_, std::move(files));
    if (tokenizer->fingerprint() != fingerprint_ || tokenizer->vocab_size() != vocab_size_) {
      refuse("it is not the tokenizer that the dataset's record describes");
    }
    return tokenizer;
  }

  std::string name_;
  std::string fingerprint_;
  int64_t vocab_size_;
  int32_t eod_token_;
  std::string checksum_;
  std::string path_;
  /// Mapped at once, so that it is still this dataset's if another is prepared under the same prefix.
  MappedFile files_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Tokenizer> loaded_;
};

}  // namespace

TokenizerRecord read_tokenizer_record(const std::string& prefix) {
  const std::string path = tokenizer_path(prefix);
  if (is_missing(path)) return {};
  const std::string text = read_text_file(path, kMiB);
  JsonParser parser;
  JsonValue record;
  int64_t format = 0;
  try {
    record = parser.parse_object(text);
    format = record["format"].integer({1, kGiB});
  } catch (const InputError&) {
    refuse("{} is not a record written by `lockstep prepare`; remove it, and set model.vocab_size instead", path);
  }
  if (format > kTokenizerRecordVersion) refuse("{} was written by a later version of Lockstep", path);
  return with_context(path, [&]() -> TokenizerRecord {
    const DocumentKind kind = record["pairs"].boolean_or(false)       ? DocumentKind::pair
                              : record["responses"].boolean_or(false) ? DocumentKind::example
                                                                      : DocumentKind::text;
    if (record["tokenizer"].string() == kBytes) return {make_byte_tokenizer(), kind};
    return {std::make_shared<RecordedTokenizer>(prefix, record), kind};
  });
}

std::map<std::string, std::string> tokenizer_record_files(const std::string& prefix, const Tokenizer& tokenizer,
                                                          DocumentKind kind) {
  const bool is_bytes = tokenizer.name() == kBytes;
  const int format = kind == DocumentKind::pair ? kTokenizerRecordVersion : kRecordVersionWithoutPairs;
  nlohmann::ordered_json record = {{"format", format}, {"tokenizer", tokenizer.name()}};
  std::map<std::string, std::string> files;
  if (kind != DocumentKind::text) record[kind == DocumentKind::pair ? "pairs" : "responses"] = true;
  if (!is_bytes) {
    const std::string& text = files[tokenizer_files_path(prefix)] = files_as_json(tokenizer.files());
    record["fingerprint"] = tokenizer.fingerprint();
    record["vocab_size"] = tokenizer.vocab_size();
    record["eod_token"] = tokenizer.eod_token();
    record["files_checksum"] = Checksum::of(text);
  }
  // The tokenizer's name is a path, which need not be UTF-8; `dump_json` accepts that.
  files[tokenizer_path(prefix)] = dump_json(record) + "\n";
  return files;
}

}  // namespace lockstep
