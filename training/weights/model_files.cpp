#include "training/weights/model_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/io/text_reader.h"
#include "data/tokenizer/byte_tokenizer.h"
#include "data/tokenizer/files.h"
#include "model/hugging_face/config.h"
#include "training/data/example_formats.h"

namespace lockstep {
namespace {

using SharedTokenizer = std::shared_ptr<const Tokenizer>;

constexpr std::string_view kModelsTokenizerPrefix = "model-";
constexpr const char* kStopIdsFile = "stop-ids.json";
constexpr std::array<const char*, 2> kOriginalFiles = {kGenerationFile, "config.json"};

std::string original_name(std::string_view name) { return fmt::format("{}{}", kOriginalPrefix, name); }

/// A checkpoint has no folders, so the slash in the path of an additional chat template becomes a dot.
void attach(Attachments& attachments, std::string_view prefix, const TokenizerFiles& files) {
  for (const auto& [path, contents] : files) {
    std::string name = fmt::format("{}{}", prefix, path);
    std::ranges::replace(name, '/', '.');
    attachments[name] = contents;
  }
}

TokenizerFiles attached_files(const Attachments& attachments, std::string_view prefix) {
  TokenizerFiles files;
  for (const auto& [name, contents] : attachments) {
    if (!name.starts_with(prefix)) continue;
    std::string path = name.substr(prefix.size());
    if (path.starts_with(fmt::format("{}.", kTemplatesFolder))) path[kTemplatesFolder.size()] = '/';
    if (is_tokenizer_file(path)) files[path] = contents;
  }
  return files;
}

ModelTokenizer tokenizer_or_problem(FunctionRef<SharedTokenizer()> make) {
  try {
    return {make()};
  } catch (const InputError& error) {
    return {nullptr, error.what()};
  }
}

void add_ids(std::vector<int32_t>& ids, const std::vector<int32_t>& more) {
  for (const int32_t id : more) {
    if (id >= 0 && std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
}

std::vector<int32_t> stored_stop_ids(const Attachments& originals) {
  return originals.contains(kStopIdsFile) ? hugging_face::read_end_ids(originals.at(kStopIdsFile), kStopIdsFile)
                                          : std::vector<int32_t>();
}

void store_stop_ids(Attachments& originals, const std::vector<int32_t>& ids) {
  originals.erase(kStopIdsFile);
  if (!ids.empty()) originals[kStopIdsFile] = fmt::format("{{\"eos_token_id\": [{}]}}\n", fmt::join(ids, ", "));
}

/// Whether a model that has learnt these chats is described by its own tokenizer as well as by theirs. A base model
/// may have the same template as its instruction model, and yet another `eos_token`.
bool describes_chats(const Tokenizer& own, const ExampleFormat& chats) {
  return chat_template_of(own) == chat_template_of(*chats.tokenizer) &&
         (own.eod_token() == chats.end_token || chats.tokenizer->eod_token() != chats.end_token);
}

/// The tokenizer that the trained model gets. `own`, the model's tokenizer before training, is null or has the data's
/// ids.
SharedTokenizer tokenizer_after_training(const SharedTokenizer& own, const Datasets& sets,
                                         const std::vector<ExampleFormat>& formats, const Config& config) {
  const auto keeps_its_own = [&](const ExampleFormat& format) {
    return format.is_chat && describes_chats(*own, format);
  };
  if (own && std::ranges::any_of(formats, keeps_its_own)) return own;
  if (const auto chats = std::ranges::find_if(formats, &ExampleFormat::is_chat); chats != formats.end())
    return chats->tokenizer;
  return own && (config.data.tokenizer.empty() || !chat_template_of(*own).empty()) ? own : sets.tokenizer;
}

/// The tokenizer that a resume needs to read the text as this job does; null if any will do.
SharedTokenizer tokenizer_of_the_text(const SharedTokenizer& of_the_model, const Datasets& sets, const Config& config) {
  if (!config.data.tokenizer.empty() || !of_the_model) return sets.tokenizer;
  const auto is_read_by_it = [&](const Dataset& set) { return !set.corpus || set.corpus->tokenizer() == of_the_model; };
  const bool is_used = std::ranges::any_of(sets.train, is_read_by_it) || std::ranges::any_of(sets.valid, is_read_by_it);
  return is_used ? of_the_model : nullptr;
}

/// The ids that end the documents and the responses that the run trains on.
std::vector<int32_t> taught_stop_ids(const Datasets& sets, const std::vector<ExampleFormat>& formats,
                                     const Config& config) {
  std::vector<int32_t> ids;
  add_ids(ids, {static_cast<int32_t>(config.data.eod_token)});
  for (const Dataset& set : sets.train) {
    if (set.corpus && set.corpus->tokenizer()) add_ids(ids, {set.corpus->tokenizer()->eod_token()});
  }
  for (const ExampleFormat& format : formats) add_ids(ids, {format.end_token});
  return ids;
}

/// Whether `wider` has all of the other's ids for the same tokens, as after a padding token was added.
bool has_the_ids_of(const Tokenizer& wider, const Tokenizer& other) {
  if (wider.fingerprint() == other.fingerprint()) return true;
  bool agrees = wider.vocab_size() >= other.vocab_size();
  for (int32_t id = 0; agrees && id < other.vocab_size(); ++id) agrees = wider.spelling(id) == other.spelling(id);
  return agrees;
}

/// The model's tokenizer before this job, if the data has its ids. Otherwise null, and whatever depends on its ids is
/// removed from `originals`.
SharedTokenizer tokenizer_that_still_holds(Attachments& originals, SharedTokenizer own, const Tokenizer& of_the_data) {
  if (const TokenizerFiles files = tokenizer_files_among(originals); !files.empty() && (!own || own->files() != files))
    own = tokenizer_or_problem([&] { return make_tokenizer("of the checkpoint", files); }).tokenizer;
  if (own && has_the_ids_of(of_the_data, *own)) return own;
  originals.erase(kStopIdsFile);
  // Without a tokenizer to compare, the configs may well be of this vocabulary. `stop_ids_of` judges their ids.
  for (const char* name : kOriginalFiles) {
    const auto file = originals.find(original_name(name));
    if (own && file != originals.end()) file->second = hugging_face::without_token_ids(file->second, name);
  }
  return nullptr;
}

}  // namespace

ModelTokenizer tokenizer_in(const std::filesystem::path& folder, const std::string& name) {
  const auto has = [&](const char* file) { return !is_missing(folder / file); };
  if (!has(kTokenizerFile) && !has("tokenizer.model") && !has("vocab.json")) return {};
  return tokenizer_or_problem([&] { return make_tokenizer(name, read_tokenizer_files(folder)); });
}

ModelTokenizer tokenizer_of(const Checkpoint& checkpoint) {
  const TokenizerFiles files = tokenizer_files_among(checkpoint.attachments());
  if (files.empty()) return tokenizer_to_resume_with(checkpoint);
  return tokenizer_or_problem([&] { return make_tokenizer(checkpoint.folder(), files); });
}

ModelTokenizer tokenizer_to_resume_with(const Checkpoint& checkpoint) {
  const std::string& name = checkpoint.manifest().tokenizer;
  if (name.empty()) return {};
  TokenizerFiles files = attached_files(checkpoint.attachments(), "");
  return {files.empty() ? make_tokenizer(name) : make_tokenizer(name, std::move(files))};
}

Attachments originals_in(const std::filesystem::path& folder, bool has_tokenizer) {
  Attachments files;
  files[original_name("config.json")] = read_text_file(plain_file(folder / "config.json"), kMiB);
  if (const std::filesystem::path path = folder / kGenerationFile; !is_missing(path))
    files[original_name(kGenerationFile)] = read_text_file(plain_file(path), kMiB);
  store_stop_ids(files, with_context(folder.string(), [&] { return stop_ids_in_transformers(files); }));
  if (!has_tokenizer) {
    TokenizerFiles unparsed = tokenizer_files_in(folder);
    unparsed.erase(kGenerationFile);
    attach(files, kModelsTokenizerPrefix, unparsed);
  }
  return files;
}

Attachments originals_of(const Checkpoint& checkpoint) {
  Attachments files = checkpoint.attachments();
  std::erase_if(files, [](const auto& file) {
    return !file.first.starts_with(kOriginalPrefix) && !file.first.starts_with(kModelsTokenizerPrefix) &&
           file.first != kStopIdsFile;
  });
  return files;
}

std::string original_file(const Attachments& originals, std::string_view name) {
  const auto file = originals.find(original_name(name));
  return file == originals.end() ? std::string() : file->second;
}

TokenizerFiles tokenizer_files_among(const Attachments& originals) {
  return attached_files(originals, kModelsTokenizerPrefix);
}

std::vector<int32_t> stop_ids_in_transformers(const Attachments& originals) {
  for (const char* name : kOriginalFiles) {
    if (std::vector<int32_t> ids = hugging_face::read_end_ids(original_file(originals, name), name); !ids.empty())
      return ids;
  }
  return {};
}

std::vector<int32_t> stop_ids_of(const Attachments& originals, const Tokenizer* tokenizer, const Config& config) {
  std::vector<int32_t> ids = tokenizer != nullptr ? tokenizer->stop_tokens() : std::vector<int32_t>();
  add_ids(ids, {static_cast<int32_t>(config.data.eod_token)});
  add_ids(ids, stored_stop_ids(originals));
  // Any other id in the configs may be left from another vocabulary, and must not stop the model at an ordinary word.
  const auto is_special = [&](int32_t id) {
    return id < tokenizer->vocab_size() && tokenizer->decode({&id, 1}).empty();
  };
  for (const char* name : kOriginalFiles) {
    for (const int32_t id : hugging_face::read_end_ids(original_file(originals, name), name)) {
      if (tokenizer == nullptr || is_special(id)) add_ids(ids, {id});
    }
  }
  return ids;
}

ModelFiles files_to_keep(Attachments originals, const ModelTokenizer& of_the_model, const Datasets& sets,
                         const Config& config) {
  const std::vector<ExampleFormat> formats = example_formats(sets);
  const SharedTokenizer own =
      sets.tokenizer ? tokenizer_that_still_holds(originals, of_the_model.tokenizer, *sets.tokenizer) : nullptr;
  std::vector<int32_t> stops = own ? own->stop_tokens() : std::vector<int32_t>();
  add_ids(stops, stored_stop_ids(originals));
  add_ids(stops, taught_stop_ids(sets, formats, config));
  if (!sets.tokenizer) {  // the files of a tokenizer that Lockstep cannot use stay among the originals
    store_stop_ids(originals, stops);
    return {"", std::move(originals)};
  }

  const bool knows_every_id = own && own->fingerprint() == sets.tokenizer->fingerprint();
  const SharedTokenizer trained = tokenizer_after_training(knows_every_id ? own : nullptr, sets, formats, config);
  const std::vector<int32_t> implied = trained->stop_tokens();
  std::erase_if(stops, [&](int32_t id) { return std::ranges::count(implied, id) > 0; });
  store_stop_ids(originals, stops);

  TokenizerFiles files = trained->files();
  for (const auto& file : (own ? own : sets.tokenizer)->files()) {
    if (is_vocabulary_file(file.first)) files.insert(file);
  }
  if (own && chat_template_of(*trained).empty() && !chat_template_of(*own).empty())
    files[kTemplateFile] = chat_template_of(*own);
  std::erase_if(originals, [](const auto& file) { return file.first.starts_with(kModelsTokenizerPrefix); });
  const SharedTokenizer reader = tokenizer_of_the_text(of_the_model.tokenizer, sets, config);
  const bool has_two = reader && reader->files() != files;
  const std::string name = (reader ? reader : trained)->name();
  if (name != kBytes) attach(originals, "", has_two ? reader->files() : files);
  if (has_two) attach(originals, kModelsTokenizerPrefix, files);
  return {name, std::move(originals)};
}

}  // namespace lockstep
