#include "training/data/datasets.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/example_sampler.h"
#include "data/pair_sampler.h"
#include "training/data/dataset_opener.h"
#include "training/data/identity.h"
#include "training/data/remark_text.h"
#include "training/library/custom_samples.h"

namespace lockstep {
namespace {

std::unique_ptr<SampleSource> choose_examples(Dataset& set, const Config& config, std::string_view key, RandomKey order,
                                              Log& log) {
  const int64_t length = config.data.seq_length;
  const int64_t vocabulary = config.model.vocab_size;
  const std::string_view use = set.validates ? "validation" : "training";
  const bool has_pairs = set.corpus->kind() == DocumentKind::pair;
  const char* noun = noun_for(set.corpus->kind());
  const CorpusPart part{set.corpus.get(), set.id.tokens};
  const ExampleSource::Selection selection{set.id.held_out, set.validates, config.data.overlong == Overlong::truncate};
  std::unique_ptr<ExampleSource> examples;
  if (has_pairs) {
    examples = std::make_unique<PairSampler>(part, length, vocabulary, order, selection);
  } else {
    examples = std::make_unique<ExampleSampler>(part, length, vocabulary, order, selection);
  }
  const auto [too_long, truncated, first, longest] = examples->too_long();
  set.id.truncated = truncated;
  const std::string which = fmt::format("the first is number {}, and the longest needs {}", first + 1, longest);
  if (too_long > 0 && config.data.overlong == Overlong::error)
    config.reject("data.overlong", fmt::format("is error, and {} has {} longer than data.seq_length {}: {}",
                                               set.id.name, count_of(too_long, noun), length, which));
  if (examples->examples() == 0) {
    config.reject(key, fmt::format("gives no {} of {} for {}{}", noun, set.id.name, use,
                                   too_long > 0 ? fmt::format(" that fits data.seq_length {}; the longest needs {}",
                                                              length, longest)
                                                : ""));
  }
  if (truncated > 0)
    log.info("{} cuts {} of {} short, at data.seq_length {}", use, count_of(truncated, noun), set.id.name, length);
  if (too_long > truncated) {
    const std::string detail = !selection.truncates ? ": " + which + ". data.overlong=truncate keeps their starts"
                               : has_pairs          ? " before the two sides differ"
                                                    : " before the first response";
    log.warn_once(fmt::format("{} leaves out {} of {} for being longer than data.seq_length {}{}", use,
                              count_of(too_long - truncated, noun), set.id.name, length, detail));
  }
  return examples;
}

void make_samples(Dataset& set, const Config& config, bool trains, Log& log) {
  const int64_t length = config.data.seq_length;
  set.validates = !trains;
  if (!set.corpus) {
    const DatasetEntry& entry = (trains ? config.data.train : config.data.valid).front();
    set.samples = std::make_unique<CustomSamples>(entry.custom, length, config.model.vocab_size, config.is_dpo());
    return;
  }
  const bool is_split = !config.data.split.empty() && (!trains || set.corpus->tokens() > length);
  const std::string_view key = is_split ? "data.split" : trains ? "data.train" : "data.valid";
  const std::string_view use = trains ? "training" : "validation";
  // Validation has a fixed key, so that runs with different seeds are judged on the same samples.
  const RandomKey order = trains ? random_key(config, "data") : RandomKey().fold("validation");
  if (set.corpus->has_responses()) {
    set.samples = choose_examples(set, config, key, order, log);
  } else if (const bool pads = !trains && config.data.scores_the_tail; set.id.tokens.size() > (pads ? 1 : length)) {
    set.samples =
        std::make_unique<Sampler>(CorpusPart{set.corpus.get(), set.id.tokens}, length, config.model.vocab_size, order,
                                  pads ? Sampler::Tail::padded : Sampler::Tail::dropped);
  } else {
    config.reject(key, fmt::format("gives {} of {} for {}, but one sample takes {} (data.seq_length + 1)",
                                   count_of(set.id.tokens.size(), "token"), set.id.name, use, length + 1));
  }
  if (set.weight < 0) set.weight = static_cast<double>(set.samples->samples_per_epoch());
}

/// Collective over `world`. Checks that token ids are inside the vocabulary. Each rank reads its share of the corpus,
/// or as much of it as takes about a tenth of a second.
void check_tokens(const Config& config, const Corpus& corpus, World& world, Log& log) {
  const bool tokenizer_fits = corpus.tokenizer() && corpus.tokenizer()->vocab_size() <= config.model.vocab_size;
  const int64_t budget =
      (int64_t{1} << (tokenizer_fits ? 24 : 26)) / std::max<int64_t>(std::ssize(config.data.train), 1);
  together(world,
           [&] { check_vocabulary(corpus, world.place().share_of(corpus.tokens()), config.model.vocab_size, budget); });
  if (tokenizer_fits || corpus.tokens() <= budget * world.size()) return;
  log.warn_once(fmt::format(
      "only {} of the {} tokens of {} were checked against the vocabulary; the rest will be as they are used",
      with_commas(budget * world.size()), with_commas(corpus.tokens()), corpus.name()));
}

/// Tokenizers with the same ids may have different EOS tokens, as a base model's and its instruction model's do. So a
/// dataset keeps its own end-of-document token, unless the user has chosen one.
int64_t eod_token_of(const Corpus& corpus, const Config& config, const Tokenizer* of_the_run) {
  const bool is_chosen = of_the_run == nullptr || config.data.eod_token != of_the_run->eod_token();
  return is_chosen || !corpus.tokenizer() ? config.data.eod_token : corpus.tokenizer()->eod_token();
}

/// Warns of likely mistakes in a corpus or in its keys that would otherwise leave no sign.
void warn_of_likely_mistakes(const Config& config, const Corpus& corpus, const Tokenizer* tokenizer, Log& log) {
  const int64_t document = corpus.document_at(0);
  std::array<int64_t, 1> last{};
  corpus.read(corpus.start_of(document + 1) - 1, last);
  const int64_t eod_token = eod_token_of(corpus, config, tokenizer);
  if (eod_token >= 0 && last[0] != eod_token && !corpus.has_responses()) {
    log.warn_once(fmt::format("data.eod_token is {}, but document {} of {} ends with {}", eod_token, document,
                              corpus.name(), last[0]));
  }
  if (tokenizer != nullptr && !corpus.tokenizer() && config.data.tokenizer.empty()) {
    log.warn_once(
        fmt::format("{} does not record its tokenizer, and is taken to have that of {}; data.tokenizer confirms it",
                    corpus.name(), tokenizer->name()));
  }
  const DocumentCounts counts = corpus.counts();
  if (!config.data.separator.empty() && counts.text_files > 0 && corpus.documents() == 1)
    log.warn_once(fmt::format("data.separator divides nothing in {}, so it is one document", corpus.name()));
  report_remarks(counts.remarks, log);
  report_doubtful_files(counts.passed_over, counts.held_out, log);
  if (counts.bad_records > 0)
    log.warn_once(
        fmt::format("skipped {}; the first: {}", count_of(counts.bad_records, "bad record"), counts.first_bad_record));
  if (counts.hidden_examples > 0 && config.data.text_key == DataConfig().text_key) {
    log.warn_once(
        fmt::format("{} has {} with both 'text' and an instruction example's fields, and the text is used; "
                    "data.text_key=none uses the others",
                    corpus.name(), count_of(counts.hidden_examples, "record")));
  }
}

void reject_repeats(const Config& config, std::string_view key, const std::vector<Dataset>& sets) {
  for (const Dataset& set : sets) {
    const Dataset& first =
        *std::ranges::find_if(sets, [&](const Dataset& other) { return other.id.has_the_contents_of(set.id); });
    if (&first != &set)
      config.reject(key,
                    fmt::format("has the same tokens twice, as {} and {}; name them once", first.id.name, set.id.name));
  }
}

/// Raises the soft limit of open files: each dataset holds two open, and the usual limit is 1,024.
void allow_open_files(const DataConfig& data) {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::min(limit.rlim_max, limit.rlim_cur + 2 * (data.train.size() + data.valid.size()));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

std::vector<const Corpus*> Datasets::corpora() const {
  std::vector<const Corpus*> all;
  for (const std::vector<Dataset>* use : {&train, &valid}) {
    for (const Dataset& set : *use) {
      if (set.corpus && std::ranges::find(all, set.corpus.get()) == all.end()) all.push_back(set.corpus.get());
    }
  }
  return all;
}

int64_t Datasets::samples_per_epoch() const {
  int64_t samples = 0;
  for (const Dataset& set : train) samples += set.weight > 0 ? set.samples->samples_per_epoch() : 0;
  return samples;
}

Datasets open_unchecked_datasets(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history,
                                 Log& log) {
  Datasets sets = open_corpora(config, of_the_model, history, log);
  for (Dataset& set : sets.train) make_samples(set, config, true, log);
  for (Dataset& set : sets.valid) make_samples(set, config, false, log);
  return sets;
}

Datasets open_datasets(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history, World& world,
                       Log& log) {
  allow_open_files(config.data);
  Datasets sets;
  std::string blend;
  together(world, [&] {
    sets = open_unchecked_datasets(config, of_the_model, history, log);
    for (std::vector<Dataset>* use : {&sets.train, &sets.valid}) {
      for (Dataset& set : *use) {
        set.masks = mask_options(config);
        if (set.corpus)
          set.masks.eod_token = static_cast<int32_t>(eod_token_of(*set.corpus, config, sets.tokenizer.get()));
      }
    }
  });
  for (const auto* entries : {&config.data.train, &config.data.valid}) {
    for (const DatasetEntry& entry : *entries) blend += fmt::format("{} ", entry.weight.value_or(-1));
    blend += "; ";
  }
  require_same_everywhere(world, blend, "the list of datasets and their weights");

  identify_datasets(sets, world, log);
  for (const Corpus* corpus : sets.corpora()) {
    check_tokens(config, *corpus, world, log);
    together(world, [&] { warn_of_likely_mistakes(config, *corpus, sets.tokenizer.get(), log); });
  }
  together(world, [&] {
    reject_repeats(config, "data.train", sets.train);
    reject_repeats(config, "data.valid", sets.valid);
  });
  return sets;
}

}  // namespace lockstep
