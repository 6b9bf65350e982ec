#include "training/data/run_data.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/example_sampler.h"
#include "parallel/timeline.h"
#include "training/config/length.h"
#include "training/data/continuity.h"
#include "training/data/identity.h"

namespace lockstep {

RunData::RunData(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history, World& world, Log& log)
    : world_(world),
      log_(log),
      global_batch_size_(config.training.global_batch_size),
      seq_length_(config.data.seq_length),
      seed_(config.run.seed),
      eval_iters_(config.training.eval_iters),
      length_ramp_(config.training.length_ramp),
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
  report(config, log);
}

BatchShape RunData::shape_of(int64_t step) const {
  return {history_.segment_of(step).global_batch_size, length_ramp_.at(step - 1, seq_length_)};
}

bool RunData::can_draw(int64_t step) const {
  const DataSegment& segment = history_.segment_of(step);
  return segment.seq_length == seq_length_ && segment.seed == seed_ &&
         std::ranges::all_of(segment.sources,
                             [&](const DataSource& source) { return find(source.dataset) != nullptr; });
}

std::vector<Batch> RunData::training_batches(const BatchShare& share, int64_t step, Timeline* timeline) {
  const DataSegment& segment = history_.segment_of(step);
  const std::vector<SampleId> samples = segment.samples_of(step);
  std::vector<Batch> batches;
  read_together([&] {
    std::optional<Timeline::Scope> scope;  // opened inside, or ranks that wait for a slow reader would seem slow too
    if (timeline != nullptr) scope.emplace(*timeline, Phase::data);
    std::set<const Corpus*> used;
    batches = make_microbatches(share, std::ssize(samples), masks_, [&](int64_t place, Batch& batch) {
      const Dataset& set = *find(segment.sources[samples[place].source].dataset);
      set.samples->append_to(batch, samples[place].number, set.masks);
      used.insert(set.corpus.get());
    });
    for (const Corpus* corpus : used) corpus->require_unwritten();
  });
  return batches;
}

std::vector<std::pair<std::string, int64_t>> RunData::samples_of(int64_t step) const {
  const DataSegment& segment = history_.segment_of(step);
  std::vector<std::pair<std::string, int64_t>> samples;
  for (const auto& [source, number] : segment.samples_of(step))
    samples.emplace_back(find(segment.sources[source].dataset)->label, number);
  return samples;
}

std::vector<Metric> RunData::epochs_after(int64_t step) const {
  if (sets_.train.size() == 1) return {};
  std::vector<Metric> metrics;
  for (const double count : epochs(step)) metrics.push_back({"epochs/" + sets_.train[metrics.size()].label, count});
  return metrics;
}

std::vector<Batch> RunData::validation_batches(const Dataset& set, const BatchShare& share, int64_t round) {
  const int64_t first = round * global_batch_size_;
  std::vector<Batch> batches;
  read_together([&] {
    batches = make_microbatches(share, validation_samples(set) - first, masks_, [&](int64_t place, Batch& batch) {
      set.samples->append_to(batch, first + place, set.masks);
    });
    set.corpus->require_unwritten();
  });
  return batches;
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
  throw BadBatch(error);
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
  return std::min(set.samples->samples_per_epoch(), eval_iters_ * global_batch_size_);
}

void RunData::report(const Config& config, Log& log) const {
  const std::vector<double> visits =
      epochs(std::max(config.training.train_iters, history_.segments.back().first_step - 1));
  double weights = 0;
  for (const Dataset& set : sets_.train) weights += set.weight;
  for (size_t i = 0; i < visits.size(); ++i) {
    const Dataset& set = sets_.train[i];
    const int64_t empty = set.corpus->documents() <= kEntriesReadAtOnce ? set.corpus->empty_documents() : 0;
    const auto* packed = dynamic_cast<const ExampleSampler*>(set.samples.get());
    log.info("data: {}{} has {}{}; training uses {} in {}{}, for {:.2f} epochs", set.id.name,
             visits.size() > 1 ? fmt::format(" ({:.3g}% of the samples)", 100 * set.weight / weights) : "",
             count_of(set.corpus->documents(), packed != nullptr ? "example" : "document"),
             empty > 0 ? fmt::format(" (skipping {} empty)", with_commas(empty)) : "",
             packed != nullptr ? count_of(packed->examples(), "example") : count_of(set.id.tokens.size(), "token"),
             count_of(set.samples->samples_per_epoch(), "sample"),
             packed != nullptr ? fmt::format(" ({:.1f}% full)", 100 * packed->fill()) : "", visits[i]);
  }
  if (const BatchShape last = shape_of(config.training.train_iters);
      last != BatchShape{global_batch_size_, seq_length_}) {
    log.warn_once(fmt::format("the run ends before its ramps do, at batches of {} of {}",
                              count_of(last.samples, "sample"), count_of(last.seq_length, "token")));
  }
}

}  // namespace lockstep
