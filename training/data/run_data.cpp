#include "training/data/run_data.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/example_sampler.h"
#include "parallel/timeline.h"
#include "training/config/length.h"
#include "training/data/continuity.h"
#include "training/data/identity.h"
#include "training/data/padding.h"
#include "training/library/custom_samples.h"

namespace lockstep {
namespace {

/// Such as "12 examples; training uses 11 examples in 3 samples (92.0% full)".
std::string describe_use(const Dataset& set) {
  const Corpus& corpus = *set.corpus;
  const int64_t empty = corpus.documents() <= kEntriesReadAtOnce ? corpus.empty_documents() : 0;
  const std::string samples = count_of(set.samples->samples_per_epoch(), "sample");
  const auto* packed = dynamic_cast<const ExampleSampler*>(set.samples.get());
  const std::string used = corpus.kind() == DocumentKind::pair ? count_of(set.samples->samples_per_epoch(), "pair")
                           : packed != nullptr
                               ? fmt::format("{} in {} ({:.1f}% full)", count_of(packed->examples(), "example"),
                                             samples, 100 * packed->fill())
                               : fmt::format("{} in {}", count_of(set.id.tokens.size(), "token"), samples);
  return fmt::format("{}{}; training uses {}", count_of(corpus.documents(), noun_for(corpus.kind())),
                     empty > 0 ? fmt::format(" (skipping {} empty)", with_commas(empty)) : "", used);
}

}  // namespace

RunData::RunData(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history, World& world, Log& log)
    : config_(config),
      world_(world),
      log_(log),
      sets_(open_datasets(config, of_the_model, history, world, log)),
      masks_(mask_options(config)) {
  if (sets_.tokenizer)
    log.info("tokenizer: {}, with {}", sets_.tokenizer->name(), count_of(sets_.tokenizer->vocab_size(), "id"));
  for (const Dataset& set : sets_.valid) {
    log.info("validation: {} of {} from {}", with_commas(validation_samples(set)),
             count_of(set.samples->samples_per_epoch(), "sample"), set.id.name);
  }
}

RunData::RunData(Config& config, const ModelTokenizer& of_the_model, World& world, Log& log, DataHistory history,
                 int64_t step, int64_t tokens)
    : RunData(config, of_the_model, history, world, log) {
  history_ = std::move(history);
  DataFound found{.step = step};
  for (const Dataset& set : sets_.train) found.train.push_back({set.id, sets_.train.size() > 1 ? set.weight : 1});
  for (const Dataset& set : sets_.valid) {
    if (config.data.split.empty()) found.validation.push_back(set.id);
  }
  together(world, [&] {
    continue_history(history_, config, found, log);
    const std::vector<int64_t> drawn = history_.segment_of(step + 1).positions_at(step + 1);
    settle_length(config, {step, history_.samples_before(step + 1), tokens, std::reduce(drawn.begin(), drawn.end()),
                           sets_.samples_per_epoch()});
  });
  report();
}

BatchShape RunData::shape_of(int64_t step) const {
  return {history_.segment_of(step).global_batch_size,
          config_.training.length_ramp.at(step - 1, config_.data.seq_length)};
}

bool RunData::can_draw(int64_t step) const {
  const DataSegment& segment = history_.segment_of(step);
  return segment.seq_length == config_.data.seq_length && segment.seed == config_.run.seed &&
         std::ranges::all_of(segment.sources,
                             [&](const DataSource& source) { return find(source.dataset) != nullptr; });
}

std::vector<DrawnSample> RunData::draws_of(int64_t step) const {
  const DataSegment& segment = history_.segment_of(step);
  std::vector<const Dataset*> sets;
  sets.reserve(segment.sources.size());
  for (const DataSource& source : segment.sources) sets.push_back(find(source.dataset));
  std::vector<DrawnSample> draws;
  for (const auto& [source, number] : segment.samples_of(step)) draws.push_back({sets[source], number});
  return draws;
}

std::vector<DrawnSample> RunData::draws_of(const Dataset& set, int64_t round) const {
  const int64_t size = config_.training.global_batch_size;
  std::vector<DrawnSample> draws;
  for (int64_t number = round * size; number < std::min((round + 1) * size, validation_samples(set)); ++number)
    draws.push_back({&set, number});
  return draws;
}

std::vector<Batch> RunData::batches_of(const BatchShare& share, std::span<const DrawnSample> draws,
                                       Timeline* timeline) {
  std::vector<Batch> batches;
  checksums_.assign(draws.size(), 0);
  read_together([&] {
    std::optional<Timeline::Scope> scope;  // opened inside, or ranks that wait for a slow reader would seem slow too
    if (timeline != nullptr) scope.emplace(*timeline, Phase::data);
    std::set<const Corpus*> used;
    batches = make_microbatches(share, std::ssize(draws), masks_, [&](int64_t place, Batch& batch) {
      append(draws[place], batch);
      if (const Corpus* corpus = draws[place].set->corpus.get()) {
        used.insert(corpus);
      } else {
        checksums_[place] = checksum_of_last(batch, sequences_per_sample(config_));
      }
    });
    for (const Corpus* corpus : used) corpus->require_unwritten();
  });
  if (!draws.empty() && !draws.front().set->corpus) compare_custom_samples(draws);
  if (config_.is_dpo()) cut_padding(batches, config_, world_);
  return batches;
}

void RunData::compare_custom_samples(std::span<const DrawnSample> draws) {
  std::vector<double> extremes;  // a rank that has not read a sample changes neither of them
  for (const double own : checksums_) extremes.insert(extremes.end(), {own, own > 0 ? -own : -DBL_MAX});
  world_.max(extremes);
  for (size_t i = 0; i < draws.size(); ++i) {
    checksums_[i] = extremes[2 * i];
    const ReferenceScores::Scores* scored = reference_.find(draws[i]);
    const char* problem = nullptr;
    if (checksums_[i] != -extremes[2 * i + 1]) {
      problem = "differs between the ranks. A number must give the same sample on all of them";
    } else if (scored != nullptr && scored->checksum != checksums_[i]) {
      problem =
          "is not the pair that the reference has scored. DPO reads all the pairs before a job's first step, so they "
          "cannot be made during the run. Give changed pairs another name";
    }
    if (problem == nullptr) continue;
    throw RecoverableError(AgreedError(
        fmt::format("sample {} of the custom data '{}' {}", draws[i].number, draws[i].set->label, problem), 2));
  }
}

void RunData::append(const DrawnSample& draw, Batch& batch) const {
  draw.set->samples->append_to(batch, draw.number, draw.set->masks);
  if (!draw.set->corpus) batch.numbers.push_back(draw.number);
  batch.is_validation = draw.set->validates;
  if (!config_.is_dpo()) return;
  const ReferenceScores::Scores* scores = reference_.find(draw);
  for (const size_t side : {0, 1}) batch.reference.push_back(scores != nullptr ? scores->sides.at(side) : NAN);
}

std::vector<std::pair<std::string, int64_t>> RunData::samples_of(int64_t step) const {
  std::vector<std::pair<std::string, int64_t>> samples;
  for (const auto& [set, number] : draws_of(step)) samples.emplace_back(set->label, number);
  return samples;
}

std::vector<Metric> RunData::epochs_after(int64_t step) const {
  if (sets_.train.size() == 1) return {};
  std::vector<Metric> metrics;
  for (const double count : epochs(step)) metrics.push_back({"epochs/" + sets_.train[metrics.size()].label, count});
  return metrics;
}

/// Runs `read` on all ranks. Any failure may come from a write to the files, so those are checked first. If they were
/// only touched, renamed or linked, the batch is read again.
void RunData::read_together(FunctionRef<void()> read) try {
  while (true) {
    try {
      together(world_, read);
      return;
    } catch (const AgreedError&) {
      if (!confirm_datasets(sets_, world_, log_)) throw;
    }
  }
} catch (const AgreedError& error) {
  throw RecoverableError(error);
}

const Dataset* RunData::find(const DatasetId& id) const {
  const auto set = std::ranges::find_if(sets_.train, [&](const Dataset& own) { return own.id.has_the_tokens_of(id); });
  return set == sets_.train.end() ? nullptr : &*set;
}

/// The epochs done of each training set after `step`, which is one of this job's steps or the last before them.
std::vector<double> RunData::epochs(int64_t step) const {
  const std::vector<int64_t> positions = history_.segment_of(step + 1).positions_at(step + 1);
  std::vector<double> counts(positions.size());
  for (size_t i = 0; i < counts.size(); ++i)
    counts[i] = static_cast<double>(positions[i]) / static_cast<double>(sets_.train[i].samples->samples_per_epoch());
  return counts;
}

int64_t RunData::validation_samples(const Dataset& set) const {
  return std::min(set.samples->samples_per_epoch(), config_.training.eval_iters * config_.training.global_batch_size);
}

void RunData::report() const {
  const TrainingConfig& training = config_.training;
  const std::vector<double> visits = epochs(std::max(training.train_iters, history_.segments.back().first_step - 1));
  double weights = 0;
  for (const Dataset& set : sets_.train) weights += set.weight;
  for (size_t i = 0; i < visits.size(); ++i) {
    const Dataset& set = sets_.train[i];
    const std::string share =
        visits.size() > 1 ? fmt::format(" ({:.3g}% of the samples)", 100 * set.weight / weights) : "";
    if (set.corpus) {
      log_.info("data: {}{} has {}, for {:.2f} epochs", set.id.name, share, describe_use(set), visits[i]);
    } else {
      log_.info("data: {}, which the program gives", set.id.name);
    }
  }
  if (const BatchShape last = shape_of(training.train_iters);
      last != BatchShape{training.global_batch_size, config_.data.seq_length}) {
    log_.warn_once(fmt::format("the run ends before its ramps do, at batches of {} of {}",
                               count_of(last.samples, "sample"), count_of(last.seq_length, "token")));
  }
}

}  // namespace lockstep
