#pragma once

#include <algorithm>

#include "data/batches.h"
#include "monitoring/metrics.h"
#include "training/data/datasets.h"

namespace lockstep {

class Timeline;

/// Thrown on all ranks when a batch cannot be read. The model is unchanged, so it can still be saved.
class BadBatch : public AgreedError {
 public:
  explicit BadBatch(const AgreedError& cause) : AgreedError(cause) {}
};

/// A run's training and validation data. Every rank opens the files and reads its data-parallel replica's samples by
/// itself.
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

  /// The step's global batch size and sequence length, which vary during the batch-size ramp-up and the length warm-up.
  BatchShape shape_of(int64_t step) const;
  /// Whether `step` draws from the datasets, sequence length and seed that this job has. `training_batches` and
  /// `samples_of` require that.
  bool can_draw(int64_t step) const;
  /// The microbatches of `share` for a step. Collective over the world, so that a bad token or an overwritten file that
  /// one rank finds stops all ranks with a BadBatch. The time of reading counts on `timeline`, if there is one.
  std::vector<Batch> training_batches(const BatchShare& share, int64_t step, Timeline* timeline = nullptr);
  /// For each sample of the step's global batch, its dataset's label and its number in that dataset.
  std::vector<std::pair<std::string, int64_t>> samples_of(int64_t step) const;
  /// Whether the run has gone through all of its data more than once by the end of the step.
  bool has_repeated_by(int64_t step) const { return std::ranges::min(epochs(step)) > 1; }
  /// The metric `epochs/LABEL` of each dataset of a blend, after the step. Empty for a single dataset.
  std::vector<Metric> epochs_after(int64_t step) const;

  const std::vector<Dataset>& validation_sets() const { return sets_.valid; }
  /// The number of global batches in one evaluation of `set`.
  int64_t validation_rounds(const Dataset& set) const { return ceil_div(validation_samples(set), global_batch_size_); }
  /// The microbatches of `share` for one round of an evaluation. Collective over the world, and fails as
  /// `training_batches` does. Over all rounds, every chosen sample comes exactly once.
  std::vector<Batch> validation_batches(const Dataset& set, const BatchShare& share, int64_t round);

 private:
  void read_together(FunctionRef<void()> read);
  const Dataset* find(const DatasetId& id) const;
  std::vector<double> epochs(int64_t step) const;
  int64_t validation_samples(const Dataset& set) const;
  void report(const Config& config, Log& log) const;

  World& world_;
  Log& log_;
  int64_t global_batch_size_;
  int64_t seq_length_;
  int64_t seed_;
  int64_t eval_iters_;
  Ramp length_ramp_;
  Datasets sets_;
  MaskOptions masks_;
  DataHistory history_;
};

}  // namespace lockstep
