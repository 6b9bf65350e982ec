#pragma once

#include <memory>
#include <optional>

#include "monitoring/metrics.h"
#include "training/batch_totals.h"
#include "training/model_shard.h"

namespace lockstep {

using NamedValues = std::vector<std::pair<std::string, double>>;

/// Sums over the terms of a global batch.
struct LossSums {
  double loss = 0;
  /// What else the objective reports, such as `kl_loss`, by the metrics' names. Each is a mean over the same terms.
  NamedValues others;

  /// The `others` as metrics.
  std::vector<Metric> means_over(double terms) const;
};

/// The training loss: a sum of terms over the global batch, divided by their number. Dividing by the global number, and
/// never by a microbatch's, is what keeps the gradient independent of the parallel layout.
///
/// For each global batch call `begin`, run the model with `at_head` and `teacher`, call `require_success`, and then ask
/// for the `sums`.
class Objective {
 public:
  static constexpr int64_t kAccumulators = 2;

  virtual ~Objective() = default;

  /// The number of terms in a global batch. A step without any makes no update.
  virtual double count_terms(const BatchTotals& batch) const { return batch.targets; }
  /// The frozen model that runs beside the trained one; null if there is none.
  virtual ModelShard* teacher() { return nullptr; }

  /// Clears the sums. In training, `term_weight` is what each term counts in the gradients; an evaluation has none.
  /// The objective may add up in `accumulators`, fp64 [1, kAccumulators]. They are the caller's, so that one download
  /// fetches them with the rest of a step's results.
  virtual void begin(const BatchTotals& batch, std::optional<double> term_weight, const Tensor& accumulators) = 0;
  /// Runs on the last pipeline stage for each microbatch, and is collective over the tensor and the context group. It
  /// adds the microbatch's terms to the sums. In training it also runs the output head's backward pass, and returns the
  /// gradient of `input.x`.
  virtual Buffer at_head(HeadInput input) = 0;
  /// Throws a RecoverableError if the loss of the library's caller has failed on any rank. Collective over all ranks.
  virtual void require_success() {}
  /// The same on every rank, given the values of this rank's accumulators. Collective over all ranks.
  virtual LossSums sums(std::span<const double> accumulated) = 0;
};

/// The objective that `training.objective` names. A teacher's weights start as zeros. Collective over all ranks.
std::unique_ptr<Objective> make_objective(RankContext& rank);

/// The loss of a model that has learnt nothing. It says nothing of a custom loss, whose scale is not known.
double loss_of_a_guess(const Config& config);

}  // namespace lockstep
