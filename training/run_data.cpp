#include "training/run_data.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "data/open_corpus.h"
#include "monitoring/text.h"
#include "parallel/timeline.h"
#include "training/data_continuity.h"

namespace lockstep {
namespace {

std::unique_ptr<Corpus> open_named(const Config& config, std::string_view key, const std::string& path) {
  try {
    return open_corpus(path, {unescape_separator(config.data.separator), config.data.text_key});
  } catch (const InputError& error) {
    config.reject(key, std::string("cannot be used: ") + error.what());
  }
}

/// Refuses the keys for reading text where no file is read that way.
void check_format_keys(const Config& config) {
  const DataConfig& data = config.data;
  const auto reads = [&](CorpusKind kind) {
    return kind_of_corpus(data.train) == kind || (!data.valid.empty() && kind_of_corpus(data.valid) == kind);
  };
  if (!data.separator.empty() && !reads(CorpusKind::text))
    config.reject("data.separator", "applies only to a text file");
  if (data.text_key != DataConfig().text_key && !reads(CorpusKind::jsonl)) {
    config.reject("data.text_key", "applies only to a JSONL file");
  }
}

void resolve_vocabulary(Config& config, const Corpus& corpus) {
  const Tokenizer* tokenizer = corpus.tokenizer().get();
  DataConfig& data = config.data;
  if (tokenizer != nullptr) {
    if (!config.is_given("model.vocab_size")) config.model.vocab_size = tokenizer->vocab_size();
    if (!config.is_given("data.eod_token")) data.eod_token = tokenizer->eod_token();
  }
  const auto require_known = [&](bool known, std::string_view key, std::string_view user) {
    if (!known)
      config.reject(key, fmt::format("is needed {}, because {} does not record its tokenizer", user, corpus.name()));
  };
  require_known(config.model.vocab_size > 0, "model.vocab_size", "for the model");
  if (data.reset_position_ids || data.reset_attention_mask || data.eod_mask_loss) {
    require_known(data.eod_token >= 0, "data.eod_token", "to find the documents' ends");
  }
  if (config.is_given("data.eod_token") && data.eod_token >= config.model.vocab_size) {
    config.reject("data.eod_token",
                  fmt::format("is {}, outside the vocabulary of {}", data.eod_token, config.model.vocab_size));
  }
}

void require_a_sample(const Config& config, std::string_view key, std::string_view use, const CorpusPart& part) {
  const int64_t length = config.data.seq_length;
  if (part.tokens.size() > length) return;
  config.reject(key, fmt::format("gives {} tokens of {} for {}, but one sample takes {} (data.seq_length + 1)",
                                 part.tokens.size(), part.corpus->name(), use, length + 1));
}

/// A wrong `eod_token` would switch the masks off without a sign.
void doubt_eod_token(const Config& config, const Corpus& corpus, Log& log) {
  const int64_t document = corpus.document_at(0);
  std::array<int64_t, 1> last{};
  corpus.read(corpus.start_of(document + 1) - 1, last);
  if (config.data.eod_token < 0 || last[0] == config.data.eod_token) return;
  log.warn_once(fmt::format("data.eod_token is {}, but document {} of {} ends with {}", config.data.eod_token, document,
                            corpus.name(), last[0]));
}

/// Collective. Each rank reads its share of the tokens, or as many as take a second or two.
void check_tokens(const Config& config, const Corpus& corpus, Job& job, Log& log) {
  const Tokenizer* tokenizer = corpus.tokenizer().get();
  const bool is_vouched_for = tokenizer != nullptr && tokenizer->vocab_size() <= config.model.vocab_size;
  const int64_t budget = int64_t{1} << (is_vouched_for ? 24 : 30);
  together(job,
           [&] { check_vocabulary(corpus, job.place().share_of(corpus.tokens()), config.model.vocab_size, budget); });
  if (is_vouched_for || corpus.tokens() <= budget * job.size()) return;
  log.warn_once(fmt::format(
      "only {} of the {} tokens of {} were checked against the vocabulary; the rest will be as they are used",
      with_commas(budget * job.size()), with_commas(corpus.tokens()), corpus.name()));
}

}  // namespace

RunData::RunData(Config& config, Job& job, Log& log, DataHistory history, int64_t step)
    : job_(job),
      global_batch_size_(config.training.global_batch_size),
      seq_length_(config.data.seq_length),
      length_ramp_(config.training.length_ramp),
      history_(std::move(history)) {
  together(job, [&] { open(config); });
  const auto identify = [&](const CorpusPart& part) {
    DatasetId id{part.corpus->name(), fingerprint(*part.corpus), part.tokens};
    require_same_everywhere(job, id.fingerprint, "the dataset " + id.name);
    check_tokens(config, *part.corpus, job, log);
    return id;
  };
  const DatasetId train = identify(train_part_);
  const std::optional<DatasetId> valid = valid_corpus_ ? std::optional(identify(valid_part_)) : std::nullopt;
  together(job, [&] { continue_history(history_, config, {step, train, valid}, log); });

  masks_ = mask_options(config);
  const int64_t length = config.data.seq_length;
  train_ = std::make_unique<Sampler>(train_part_, length, config.model.vocab_size, random_stream(config, "data"));
  if (valid_part_.corpus != nullptr) {
    // A fixed key, so that runs with different seeds are judged on the same samples.
    valid_ = std::make_unique<Sampler>(valid_part_, length, config.model.vocab_size, RandomKey().fold("validation"));
    validation_samples_ = std::min(valid_->samples_per_epoch(), config.training.eval_iters * global_batch_size_);
  }
  report(config, log);
}

BatchShape RunData::shape_of(int64_t step) const {
  return {history_.segment_of(step).global_batch_size, length_ramp_.at(step - 1, seq_length_)};
}

std::vector<Batch> RunData::training_batches(const BatchShare& share, int64_t step, Timeline* timeline) {
  return read(*train_, share, first_sample_of(step), shape_of(step).samples, timeline);
}

int64_t RunData::first_sample_of(int64_t step) const {
  const DataSegment& segment = history_.segment_of(step);
  return segment.sources.front().first_sample + segment.samples_before(step);
}

std::vector<Batch> RunData::validation_batches(const BatchShare& share, int64_t round) {
  return read(*valid_, share, round * global_batch_size_, validation_samples_ - round * global_batch_size_);
}

void RunData::open(Config& config) {
  const DataConfig& data = config.data;
  train_corpus_ = open_named(config, "data.train", data.train);
  const int64_t tokens = train_corpus_->tokens();
  train_part_ = {train_corpus_.get(), {0, tokens}};
  require_a_sample(config, "data.train", "training", train_part_);

  if (!data.split.empty()) {
    const auto cut =
        static_cast<int64_t>(static_cast<double>(tokens) * data.split[0] / (data.split[0] + data.split[1]));
    train_part_.tokens.end = cut;
    valid_part_ = {train_corpus_.get(), {cut, tokens}};
    require_a_sample(config, "data.split", "training", train_part_);
    require_a_sample(config, "data.split", "validation", valid_part_);
  } else if (!data.valid.empty()) {
    valid_corpus_ = open_named(config, "data.valid", data.valid);
    valid_part_ = {valid_corpus_.get(), {0, valid_corpus_->tokens()}};
    require_a_sample(config, "data.valid", "validation", valid_part_);
  }
  check_format_keys(config);
  resolve_vocabulary(config, *train_corpus_);
}

void RunData::report(const Config& config, Log& log) const {
  const auto epochs = static_cast<double>(first_sample_of(config.training.train_iters + 1)) /
                      static_cast<double>(train_->samples_per_epoch());
  const int64_t empty = train_corpus_->empty_documents();
  log.info("data: {} has {}{}; {} training tokens make {} samples, which this run visits {:.2f} times",
           train_corpus_->name(), count_of(train_corpus_->documents(), "document"),
           empty > 0 ? fmt::format(" (skipping {} empty)", with_commas(empty)) : "",
           with_commas(train_part_.tokens.size()), with_commas(train_->samples_per_epoch()), epochs);
  if (valid_) {
    log.info("validation: {} of {} samples from {}", with_commas(validation_samples_),
             with_commas(valid_->samples_per_epoch()), valid_part_.corpus->name());
  }
  if (const BatchShape last = shape_of(config.training.train_iters);
      last != BatchShape{global_batch_size_, seq_length_}) {
    log.warn_once(fmt::format("the run ends before its ramps do, at batches of {} samples of {} tokens", last.samples,
                              last.seq_length));
  }
  doubt_eod_token(config, *train_corpus_, log);
  if (valid_corpus_ && (valid_corpus_->tokenizer() == nullptr) != (tokenizer() == nullptr)) {
    log.warn_once(
        "one of data.train and data.valid is tokenized as bytes, and the other does not record its tokenizer; unless "
        "that is bytes too, the validation loss means nothing");
  }
  if (!config.data.separator.empty() && kind_of_corpus(config.data.train) == CorpusKind::text &&
      train_corpus_->documents() == 1) {
    log.warn_once(fmt::format("data.separator divides nothing in {}, so it is one document", train_corpus_->name()));
  }
}

std::vector<Batch> RunData::read(Sampler& sampler, const BatchShare& share, int64_t first_sample, int64_t real_samples,
                                 Timeline* timeline) {
  std::vector<Batch> batches;
  together(job_, [&] {
    std::optional<Timeline::Scope> scope;  // in here, or the ranks that wait for a slow reader would seem as slow
    if (timeline != nullptr) scope.emplace(*timeline, Phase::data);
    batches = make_microbatches(share, real_samples, masks_, [&](int64_t place, std::span<int32_t> tokens) {
      sampler.read(first_sample + place, tokens);
    });
  });
  return batches;
}

}  // namespace lockstep
