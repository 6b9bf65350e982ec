#include "data/tokenizer/tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/io/model_folder.h"
#include "core/system/file.h"
#include "data/chat/chat_format.h"
#include "data/tokenizer/bpe_tokenizer.h"
#include "data/tokenizer/byte_tokenizer.h"
#include "data/tokenizer/files.h"

namespace lockstep {

std::string Tokenizer::files_checksum() const {
  Checksum checksum;
  for (const auto& [path, contents] : files()) checksum.add(path + Checksum::of(contents));
  return checksum.text();
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  make_encoder()->encode(text, TextPlace::start, ids);
  return ids;
}

std::vector<int32_t> Tokenizer::encode_start(std::string_view text) const {
  std::vector<int32_t> ids = encode(text);
  insert_begin_tokens(bos_tokens(), ids, 0);
  return ids;
}

std::vector<int32_t> Tokenizer::encode_chat_prompt(std::span<const Message> messages) const {
  return encode(chat_format().prompt({{messages.begin(), messages.end()}}));
}

int64_t insert_begin_tokens(std::span<const int32_t> begin, std::vector<int32_t>& ids, int64_t first) {
  if (std::ranges::mismatch(begin, std::span(ids).subspan(first)).in1 == begin.end()) return 0;
  ids.insert(ids.begin() + first, begin.begin(), begin.end());
  return std::ssize(begin);
}

std::shared_ptr<const Tokenizer> make_tokenizer(const std::string& name) {
  if (name == kBytes) return make_byte_tokenizer();
  const std::filesystem::path folder =
      with_context(fmt::format("the tokenizer '{}' is not 'bytes'", name), [&] { return find_model_folder(name); });
  return make_tokenizer(name, read_tokenizer_files(folder));
}

std::shared_ptr<const Tokenizer> make_tokenizer(std::string name, TokenizerFiles files) {
  std::shared_ptr<const Tokenizer> bytes = make_byte_tokenizer();
  if (name == kBytes) return bytes;
  // Recognise the byte tokenizer's own files, so that a model exported with that tokenizer is loaded with it again.
  const auto is_there = [&](const auto& file) {
    return files.contains(file.first) && files[file.first] == file.second;
  };
  if (std::ranges::all_of(bytes->files(), is_there) && !files.contains(kTemplateFile)) return bytes;
  return make_bpe_tokenizer(std::move(name), std::move(files));
}

bool has_tokenizer(const std::filesystem::path& folder) { return !is_missing(folder / kTokenizerFile); }

}  // namespace lockstep
