// Opening and checking the datasets that a config names.
#pragma once

#include <memory>

#include "data/history.h"
#include "data/sampler.h"
#include "monitoring/log.h"
#include "training/config/config.h"

namespace lockstep {

/// The part of one dataset that a run trains or validates on.
struct Dataset {
  std::string label;                     ///< for the log and the metrics
  std::shared_ptr<const Corpus> corpus;  ///< null for the data of the library's caller
  DatasetId id;
  double weight = 1;  ///< in the blend; if the config gives none, the dataset's number of samples
  std::unique_ptr<SampleSource> samples;
  MaskOptions masks;  ///< the config's mask options, with this dataset's own end-of-document token
  bool validates = false;
};

/// One sample of a global batch.
struct DrawnSample {
  const Dataset* set;
  int64_t number;
};

/// The tokenizer that came with a run's weights.
struct ModelTokenizer {
  std::shared_ptr<const Tokenizer> tokenizer;
  std::string problem;  ///< why there is none although there are files for one
};

struct Datasets {
  std::vector<Dataset> train;
  std::vector<Dataset> valid;
  std::shared_ptr<const Tokenizer> tokenizer;  ///< null if neither the config, the data nor the model names one

  /// The distinct corpora of `train` and `valid`, in the config's order.
  std::vector<const Corpus*> corpora() const;
  /// The samples of all the training sets that have a weight.
  int64_t samples_per_epoch() const;
};

/// Collective over `world`. Opens and checks the datasets, and resolves the keys that follow from them:
/// `model.vocab_size`, `data.eod_token` and `data.has_examples`. `history` is that of the run that resumes, or empty.
Datasets open_datasets(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history, World& world,
                       Log& log);

/// The part of that which one rank can do alone, without reading all the tokens of a prepared dataset.
Datasets open_unchecked_datasets(Config& config, const ModelTokenizer& of_the_model, const DataHistory& history,
                                 Log& log);

}  // namespace lockstep
