#include "training/data/dataset_opener.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/system/file.h"
#include "core/text.h"
#include "data/dataset/open_corpus.h"
#include "data/tokenizer/rewrite.h"
#include "lockstep/data.h"
#include "training/data/earlier_readings.h"

namespace lockstep {
namespace {

using SharedTokenizer = std::shared_ptr<const Tokenizer>;

/// Returns what `work` does, and reports its InputError as a fault of the config key `key`.
template <class Work>
auto on_behalf_of(const Config& config, std::string_view key, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    config.reject(key, std::string("cannot be used: ") + error.what());
  }
}

std::string label_of(const DatasetEntry& entry, const std::vector<DatasetEntry>& all) {
  const auto short_name = [](const DatasetEntry& other) {
    return other.name.empty() ? std::filesystem::path(other.path).filename().string() : other.name;
  };
  return entry.name.empty() && std::ranges::count(all, short_name(entry), short_name) > 1 ? entry.path
                                                                                          : short_name(entry);
}

class DatasetOpener {
 public:
  DatasetOpener(Config& config, ModelTokenizer of_the_model, const DataHistory& history, Log& log)
      : config_(config), model_(std::move(of_the_model)), history_(history), log_(log) {}

  Datasets open() {
    const DataConfig& data = config_.data;
    if (!data.tokenizer.empty()) chosen_ = with_new_tokens(choose_tokenizer());
    if (model_.tokenizer && !chosen_) model_.tokenizer = with_new_tokens(model_.tokenizer);
    // Prepared datasets are opened first, so that text can be read with their tokenizer.
    for (const bool prepared : {true, false}) {
      add(sets_.train, "data.train", data.train, prepared);
      add(sets_.valid, "data.valid", data.valid, prepared);
    }
    if (!sets_.tokenizer) sets_.tokenizer = chosen_ ? chosen_ : model_.tokenizer;
    if (!sets_.tokenizer && !model_.problem.empty()) log_.warn_once("this run has no tokenizer: " + model_.problem);
    if (!data.train.empty()) check_format_keys();
    resolve_vocabulary();
    if (!data.split.empty()) split();
    return std::move(sets_);
  }

 private:
  /// The tokenizer that `data.tokenizer` names. A checkpoint holds a copy, so a resume does not need the original
  /// folder.
  SharedTokenizer choose_tokenizer() const {
    const std::string& name = config_.data.tokenizer;
    if (model_.tokenizer && model_.tokenizer->name() == name) return model_.tokenizer;
    return on_behalf_of(config_, "data.tokenizer", [&] { return make_tokenizer(name); });
  }

  SharedTokenizer with_new_tokens(const SharedTokenizer& tokenizer) const {
    return on_behalf_of(config_, "data.add_tokens",
                        [&] { return with_added_tokens(tokenizer, config_.data.add_tokens); });
  }

  SharedTokenizer tokenizer_for_text() const {
    for (const SharedTokenizer& candidate : {chosen_, model_.tokenizer, sets_.tokenizer}) {
      if (candidate) return candidate;
    }
    if (!model_.problem.empty()) refuse("the model's tokenizer is needed for it, and {}", model_.problem);
    if (!config_.model.init_from.empty())
      log_.warn_once(fmt::format("{} has no tokenizer, so text is read as bytes; data.tokenizer names one",
                                 config_.model.init_from));
    return with_new_tokens(make_tokenizer("bytes"));
  }

  CorpusAsRead open_entry(const DatasetEntry& entry, bool prepared) const {
    if (prepared) return {open_corpus(entry.path, {})};
    const DataConfig& data = config_.data;
    const DocumentFormat format{.separator = unescape_separator(data.separator),
                                .text_key = data.text_key,
                                .skip_bad_records = data.skip_bad_records,
                                .columns = data.columns,
                                .roles = data.roles,
                                .pairs = config_.is_dpo() ? Pairs::all : Pairs::none};
    if (config_.checkpoint.accept_new_data) return {open_corpus(entry.path, format, tokenizer_for_text())};
    return open_as_the_run_did(entry.path, format, tokenizer_for_text(), history_, log_);
  }

  /// Opens the entries that are `prepared`, or the others.
  void add(std::vector<Dataset>& sets, std::string_view key, const std::vector<DatasetEntry>& entries, bool prepared) {
    const DataConfig& data = config_.data;
    sets.resize(entries.size());
    for (size_t i = 0; i < entries.size(); ++i) {
      const DatasetEntry& entry = entries[i];
      if (entry.custom || (entry.path.starts_with(kCustomDataPrefix) && is_missing(entry.path))) {
        sets[i] = custom_dataset(key, entry);
        continue;
      }
      if (on_behalf_of(config_, key, [&] { return is_prepared(entry.path); }) != prepared) continue;
      const auto [corpus, reading] = on_behalf_of(config_, key, [&] { return open_entry(entry, prepared); });
      const DatasetId id{.name = entry.path, .tokens = {0, corpus->tokens()}, .reading = reading};
      sets[i] = {label_of(entry, entries), corpus, id, entry.weight.value_or(-1)};
      check_kind(key, *corpus);
      if (corpus->tokenizer()) agree_on_tokenizer(key, *corpus);
      config_.data.has_examples = data.has_examples || corpus->kind() == DocumentKind::example;
    }
  }

  Dataset custom_dataset(std::string_view key, const DatasetEntry& entry) const {
    if (!entry.custom)
      config_.reject(key, fmt::format("is {}, which a program gave through the library; only that program can read it",
                                      entry.path));
    if (const int64_t needed = sequences_per_sample(config_); entry.custom->sequences_per_sample != needed) {
      config_.reject(key, fmt::format("is {}, whose sequences_per_sample is {}, but a sample of this run has {}",
                                      entry.path, entry.custom->sequences_per_sample, needed));
    }
    return {
        entry.name, nullptr, {.name = entry.path, .fingerprint = Checksum::of(fmt::format("{} {}", key, entry.path))}};
  }

  void check_kind(std::string_view key, const Corpus& corpus) const {
    const bool has_pairs = corpus.kind() == DocumentKind::pair;
    if (has_pairs && !config_.is_dpo())
      config_.reject(
          key, fmt::format("has {}, which holds preference pairs; they need training.objective=dpo", corpus.name()));
    if (!has_pairs && config_.is_dpo()) {
      config_.reject(
          key,
          fmt::format("has {}, which holds {}, but training.objective=dpo needs preference pairs: records with "
                      "'chosen' and 'rejected'",
                      corpus.name(),
                      corpus.has_responses()
                          ? "instruction examples (`prepare --pairs` reads a record as a pair, whatever else it has)"
                          : "plain text"));
    }
    if (!has_pairs && sequences_per_sample(config_) > 1)
      config_.reject(key, fmt::format("has {}, whose samples are single sequences, unlike those of the custom data",
                                      corpus.name()));
  }

  void agree_on_tokenizer(std::string_view key, const Corpus& corpus) {
    const SharedTokenizer& own = corpus.tokenizer();
    if (!sets_.tokenizer) sets_.tokenizer = chosen_ ? chosen_ : own;
    const bool differs_from_data = own->fingerprint() != sets_.tokenizer->fingerprint();
    if (!differs_from_data && (chosen_ || !model_.tokenizer || own->fingerprint() == model_.tokenizer->fingerprint())) {
      if (model_.tokenizer && !corpus.has_responses()) compare_begin_tokens(corpus);
      return;
    }
    config_.reject(
        key, fmt::format("has {}, whose tokenizer {} gives other ids than {} {}.\nPrepare it again with that one{}",
                         corpus.name(), own->name(),
                         chosen_             ? "data.tokenizer"
                         : differs_from_data ? "the other data's"
                                             : "the model's",
                         (differs_from_data ? sets_.tokenizer : model_.tokenizer)->name(),
                         !config_.data.add_tokens.empty() ? ", and --add-tokens"
                         : differs_from_data              ? ""
                                                          : ", or to train the model on new ids, set data.tokenizer"));
  }

  /// Warns if the corpus and the model disagree about the BOS token: tokenizers with the same ids may still differ in
  /// `add_bos_token`.
  void compare_begin_tokens(const Corpus& corpus) {
    const Tokenizer& own = *corpus.tokenizer();
    if (own.fingerprint() != model_.tokenizer->fingerprint() || !compared_.insert(own.files_checksum()).second ||
        own.bos_tokens() == model_.tokenizer->bos_tokens())
      return;
    log_.warn_once(
        fmt::format("the documents of {} start {} a begin token, unlike those of the model's tokenizer {}.\n"
                    "Prepare it with that one, or the model trains on other input than it will be given",
                    corpus.name(), own.bos_tokens().empty() ? "without" : "with", model_.tokenizer->name()));
  }

  /// Refuses a key that applies only to text or to records if the run reads none.
  void check_format_keys() const {
    const DataConfig& data = config_.data;
    bool reads_text = false;
    bool reads_records = false;
    for (const Corpus* corpus : sets_.corpora()) {
      const DocumentCounts counts = corpus->counts();
      reads_text = reads_text || counts.text_files > 0;
      reads_records = reads_records || counts.record_files > 0;
    }
    if (!data.separator.empty() && !reads_text) config_.reject("data.separator", "applies only to a text file");
    for (const auto& [key, is_set] : {std::pair("data.text_key", data.text_key != DataConfig().text_key),
                                      {"data.skip_bad_records", data.skip_bad_records},
                                      {"data.columns", !data.columns.empty()},
                                      {"data.roles", !data.roles.empty()}}) {
      if (is_set && !reads_records) config_.reject(key, "applies only to a JSONL, JSON, Parquet or Arrow file");
    }
    if (data.overlong != Overlong::drop && std::ranges::none_of(sets_.corpora(), &Corpus::has_responses))
      config_.reject("data.overlong", "applies only to instruction examples and preference pairs");
    if (data.has_examples && config_.training.length_ramp)
      config_.reject("training.seq_length_warmup", "would cut the examples of instructions apart; remove it");
  }

  void resolve_vocabulary() {
    DataConfig& data = config_.data;
    if (sets_.tokenizer) {
      if (!config_.is_given("model.vocab_size")) config_.model.vocab_size = sets_.tokenizer->vocab_size();
      if (!config_.is_given("data.eod_token")) data.eod_token = sets_.tokenizer->eod_token();
    }
    if (!data.add_tokens.empty()) grow_vocabulary();
    const auto require_known = [&](bool known, std::string_view key, std::string_view user) {
      if (!known)
        config_.reject(key, fmt::format("is needed {}, because {} does not record its tokenizer", user,
                                        (data.train.empty() ? data.valid : data.train).front().path));
    };
    require_known(config_.model.vocab_size > 0, "model.vocab_size", "for the model");
    if (data.reset_position_ids || data.reset_attention_mask || data.eod_mask_loss) {
      require_known(data.eod_token >= 0, "data.eod_token", "to find the documents' ends");
    }
    if (config_.is_given("data.eod_token") && data.eod_token >= config_.model.vocab_size) {
      config_.reject("data.eod_token",
                     fmt::format("is {}, outside the vocabulary of {}", data.eod_token, config_.model.vocab_size));
    }
  }

  void grow_vocabulary() {
    if (!sets_.tokenizer)
      config_.reject("data.add_tokens", "needs a tokenizer to add them to; data.tokenizer names one");
    if (with_new_tokens(sets_.tokenizer) != sets_.tokenizer)
      config_.reject("data.add_tokens", "has tokens that the prepared datasets lack; prepare them with --add-tokens");
    int64_t& size = config_.model.vocab_size;
    const int64_t needed = sets_.tokenizer->vocab_size();
    if (needed <= size) return;
    if (!history_.segments.empty()) {
      config_.reject(
          "data.add_tokens",
          "would change the shape of a run that has begun.\nName that run in model.init_from, with a new run.dir");
    }
    log_.info("data.add_tokens grows the vocabulary from {} to {}", with_commas(size), with_commas(needed));
    size = needed;
  }

  /// Whether the run began by cutting these examples at a token, as earlier versions did.
  bool has_cut(const DatasetId& id, int64_t end) const {
    return !history_.segments.empty() &&
           std::ranges::any_of(history_.segments.back().sources, [&](const DataSource& source) {
             return source.dataset.tokens == Range{id.tokens.begin, end};
           });
  }

  void split() {
    const std::vector<double>& shares = config_.data.split;
    for (Dataset& train : sets_.train) {
      const int64_t tokens = train.corpus->tokens();
      const auto end = static_cast<int64_t>(static_cast<double>(tokens) * shares[0] / (shares[0] + shares[1]));
      Dataset& valid = sets_.valid.emplace_back(Dataset{train.label, train.corpus, train.id, train.weight});
      if (train.corpus->has_responses() && !has_cut(train.id, end)) {
        const int64_t examples = train.corpus->documents();
        const int64_t share = std::llround(static_cast<double>(examples) * shares[1] / (shares[0] + shares[1]));
        train.id.held_out = valid.id.held_out = std::max<int64_t>(std::min(share, examples - 1), 1);
      } else {
        train.id.tokens.end = valid.id.tokens.begin = end;
      }
    }
  }

  Config& config_;
  ModelTokenizer model_;
  const DataHistory& history_;
  Log& log_;
  SharedTokenizer chosen_;
  std::set<std::string> compared_;  ///< the checksums of tokenizers, so that a large blend parses each once
  Datasets sets_;
};

}  // namespace

Datasets open_corpora(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history, Log& log) {
  return DatasetOpener(config, of_the_model, history, log).open();
}

}  // namespace lockstep
