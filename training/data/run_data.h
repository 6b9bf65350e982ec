#pragma once

#include <algorithm>

#include "data/batches.h"
#include "monitoring/metrics.h"
#include "training/data/reference_scores.h"
#include "training/recoverable_error.h"

namespace lockstep {

class Timeline;

/// A run's training and validation data. Every rank opens the files and reads its data-parallel replica's samples by
/// itself. The config that it is opened with must outlive it.
class RunData {
 public:
  /// Collective over `world`. Opens and checks the data, and resolves the config's keys that follow from it. That
  /// includes its length. A run that has completed `step` steps, of `tokens` in all, goes on from its `history`, and
  /// data that does not fit that history is refused.
  RunData(Config& config, const ModelTokenizer& of_the_model, World& world, Log& log, DataHistory history = {},
          int64_t step = 0, int64_t tokens = 0);

  /// Collective over `world`. Only the validation data, for which `data.train` may be empty. The files are read and
  /// split as in the run that has this `history`.
  RunData(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history, World& world, Log& log);

  const Datasets& sets() const { return sets_; }
  const DataHistory& history() const { return history_; }
  /// The data's tokenizer; null if it is not known.
  const std::shared_ptr<const Tokenizer>& tokenizer() const { return sets_.tokenizer; }

  /// Whether the library's caller gives the training samples.
  bool is_custom() const { return !sets_.train.empty() && !sets_.train.front().corpus; }
  /// Under DPO, what batches get as their `reference`. A pair that is not known gets NaN.
  ReferenceScores& reference() { return reference_; }
  const ReferenceScores& reference() const { return reference_; }

  /// The step's global batch size and sequence length, which vary during the batch-size ramp-up and the length warm-up.
  BatchShape shape_of(int64_t step) const;
  /// Whether `step` draws from the datasets, sequence length and seed that this job has. The three functions
  /// below require that.
  bool can_draw(int64_t step) const;
  /// The samples of the step's global batch, in order.
  std::vector<DrawnSample> draws_of(int64_t step) const;
  std::vector<Batch> training_batches(const BatchShare& share, int64_t step, Timeline* timeline = nullptr) {
    return batches_of(share, draws_of(step), timeline);
  }
  /// For each sample of the step's global batch, its dataset's label and its number in that dataset.
  std::vector<std::pair<std::string, int64_t>> samples_of(int64_t step) const;
  /// Whether the run has gone through all of its data more than once by the end of the step.
  bool has_repeated_by(int64_t step) const { return std::ranges::min(epochs(step)) > 1; }
  /// The metric `epochs/LABEL` of each dataset of a blend, after the step. Empty for a single dataset.
  std::vector<Metric> epochs_after(int64_t step) const;

  const std::vector<Dataset>& validation_sets() const { return sets_.valid; }
  /// The number of global batches in one evaluation of `set`.
  int64_t validation_rounds(const Dataset& set) const {
    return ceil_div(validation_samples(set), config_.training.global_batch_size);
  }
  /// The samples of one round of an evaluation. Over all rounds, every chosen sample comes exactly once.
  std::vector<DrawnSample> draws_of(const Dataset& set, int64_t round) const;

  /// The microbatches of `share` for a global batch. Under DPO they lose the padding that no pair of that batch needs.
  /// Collective over the world, so that a bad token or an overwritten file that one rank finds stops all ranks with a
  /// RecoverableError. The time of reading counts on `timeline`, if there is one.
  std::vector<Batch> batches_of(const BatchShare& share, std::span<const DrawnSample> draws,
                                Timeline* timeline = nullptr);
  /// For each sample of the latest `batches_of`, a checksum of its tokens if they are custom data, and else 0. The same
  /// on every rank.
  const std::vector<double>& checksums() const { return checksums_; }

 private:
  /// Collective over the world. Refuses custom samples that differ between the ranks, or from those that the reference
  /// has scored, and gives every rank all the `checksums_`.
  void compare_custom_samples(std::span<const DrawnSample> draws);
  void append(const DrawnSample& draw, Batch& batch) const;
  void read_together(FunctionRef<void()> read);
  const Dataset* find(const DatasetId& id) const;
  std::vector<double> epochs(int64_t step) const;
  int64_t validation_samples(const Dataset& set) const;
  void report() const;

  const Config& config_;
  World& world_;
  Log& log_;
  Datasets sets_;
  MaskOptions masks_;
  DataHistory history_;
  ReferenceScores reference_;
  std::vector<double> checksums_;
};

}  // namespace lockstep
