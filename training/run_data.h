#pragma once

#include <memory>

#include "data/batches.h"
#include "data/history.h"
#include "data/sampler.h"
#include "monitoring/log.h"
#include "training/config/config.h"

namespace lockstep {

class Timeline;

/// A run's training and validation data. Every rank opens the files and reads its replica's samples by itself.
class RunData {
 public:
  /// Collective. Opens and checks the data, and resolves `model.vocab_size` and `data.eod_token` from its tokenizer.
  /// A run that has done `step` steps goes on from its `history`, and data that does not fit that is refused.
  RunData(Config& config, Job& job, Log& log, DataHistory history = {}, int64_t step = 0);

  const DataHistory& history() const { return history_; }

  /// Null if it is not known.
  const Tokenizer* tokenizer() const { return train_corpus_->tokenizer().get(); }

  /// The ramps change it.
  BatchShape shape_of(int64_t step) const;
  /// Collective, so that a bad token that one rank finds stops them all. The reading counts on the timeline, if any.
  std::vector<Batch> training_batches(const BatchShare& share, int64_t step, Timeline* timeline = nullptr);

  /// The global batches of one evaluation; 0 without validation data.
  int64_t validation_rounds() const { return ceil_div(validation_samples_, global_batch_size_); }
  /// Collective. Over the rounds, every chosen sample comes exactly once.
  std::vector<Batch> validation_batches(const BatchShare& share, int64_t round);

 private:
  void open(Config& config);
  int64_t first_sample_of(int64_t step) const;
  void report(const Config& config, Log& log) const;
  std::vector<Batch> read(Sampler& sampler, const BatchShare& share, int64_t first_sample, int64_t real_samples,
                          Timeline* timeline = nullptr);

  Job& job_;
  int64_t global_batch_size_;
  int64_t seq_length_;
  Ramp length_ramp_;
  MaskOptions masks_;
  std::unique_ptr<Corpus> train_corpus_;
  std::unique_ptr<Corpus> valid_corpus_;  ///< null for a split
  CorpusPart train_part_;
  CorpusPart valid_part_;
  std::unique_ptr<Sampler> train_;
  std::unique_ptr<Sampler> valid_;
  int64_t validation_samples_ = 0;
  DataHistory history_;
};

}  // namespace lockstep
