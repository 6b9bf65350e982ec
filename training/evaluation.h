// The validation loss, computed by forward passes alone.
#pragma once

#include <cmath>

#include "monitoring/metrics.h"
#include "training/batch_totals.h"
#include "training/data/run_data.h"
#include "training/objectives/objective.h"

namespace lockstep {

struct LossTotal {
  LossSums sums;
  double terms = 0;
  double targets = 0;

  double mean() const { return sums.loss / terms; }
};

/// The objective on one global batch, without dropout unless `use` has a dropout key. Data-parallel replicas may pass
/// different numbers of microbatches, or none. Collective over all ranks.
LossTotal evaluate_batch(RankContext& rank, ModelShard& model, Objective& objective, std::span<const Batch> batches,
                         const Microbatch::Use& use = {});

struct Validation {
  /// The mean over the objective's terms; with several validation sets, the weighted mean of their losses.
  double loss = 0;
  std::vector<std::pair<std::string, double>> others;  ///< what else the objective reports, as such means
  int64_t targets = 0;
  double cross_entropy = NAN;  ///< as such a mean; NaN if the objective does not measure it
  /// All the targets' cross entropy in bits, over the bytes of their text. NaN unless `token_bytes` was given.
  double bits_per_byte = NAN;
  std::vector<std::pair<std::string, double>> by_set;  ///< each set's name and loss; empty if there is one set

  std::vector<Metric> metrics() const;
};

/// The loss on all the validation samples. Returns nothing if `should_stop`, which is called before each global batch,
/// returns true. `token_bytes` has the length of each id's text. Collective over all ranks.
std::optional<Validation> evaluate_all(RankContext& rank, ModelShard& model, Objective& objective, RunData& data,
                                       FunctionRef<bool()> should_stop, std::span<const int32_t> token_bytes = {});

}  // namespace lockstep
