#include "training/data/example_formats.h"

#include <algorithm>
#include <map>
#include <optional>

#include "core/error.h"
#include "data/chat/chat_format.h"
#include "data/tokenizer/settings.h"

namespace lockstep {
namespace {

std::optional<int32_t> end_of_turn_of(const Tokenizer& tokenizer) {
  if (chat_template_of(tokenizer).empty()) return std::nullopt;
  try {
    return tokenizer.chat_format().end_of_turn();
  } catch (const InputError&) {
    return std::nullopt;  // a template that is not recognised has rendered nothing
  }
}

/// Whether `token` occurs in any of up to 256 evenly spaced examples. A dataset does not record whether its examples
/// were chats or completions, so this is how to tell.
bool examples_have(const Corpus& corpus, int32_t token) {
  constexpr int64_t kMostExamples = 256;
  const int64_t count = std::min(corpus.documents(), kMostExamples);
  std::vector<int64_t> ids;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t example = i * corpus.documents() / count;
    ids.resize(corpus.start_of(example + 1) - corpus.start_of(example));
    corpus.read(corpus.start_of(example), ids);
    if (std::ranges::count(ids, token) > 0) return true;
  }
  return false;
}

}  // namespace

std::vector<ExampleFormat> example_formats(const Datasets& sets) {
  std::vector<ExampleFormat> formats;
  // Each dataset has its own copy of its tokenizer, and a large blend should not parse them all.
  std::map<std::string, std::shared_ptr<const Tokenizer>> by_files;
  for (const Dataset& set : sets.train) {
    if (!set.corpus || !set.corpus->tokenizer() || !set.corpus->has_responses()) continue;
    const std::shared_ptr<const Tokenizer>& own = set.corpus->tokenizer();
    ExampleFormat format{set.id, by_files.try_emplace(own->files_checksum(), own).first->second, false,
                         own->eod_token()};
    if (const std::optional<int32_t> end = end_of_turn_of(*format.tokenizer); end && examples_have(*set.corpus, *end)) {
      format.is_chat = true;
      format.end_token = *end;
    }
    formats.push_back(std::move(format));
  }
  return formats;
}

std::string chat_template_of(const Tokenizer& tokenizer) { return read_settings(tokenizer.files()).chat_template; }

void warn_of_mixed_templates(const std::vector<ExampleFormat>& formats, Log& log) {
  const auto first = std::ranges::find_if(formats, &ExampleFormat::is_chat);
  const auto other = std::ranges::find_if(formats, [&](const ExampleFormat& format) {
    return format.is_chat && chat_template_of(*format.tokenizer) != chat_template_of(*first->tokenizer);
  });
  if (other == formats.end()) return;
  log.warn_once(
      fmt::format("the chats of {} and of {} have different chat templates, and the model can keep only one.\n"
                  "Prepare them with the same tokenizer",
                  first->dataset.name, other->dataset.name));
}

}  // namespace lockstep
