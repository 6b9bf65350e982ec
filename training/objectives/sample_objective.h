#pragma once

#include "lockstep/loss.h"
#include "training/objectives/objective.h"

namespace lockstep {

/// A loss that is a function of each sample's log-probabilities, as DPO's is, and that of the library's caller.
///
/// A token's weight is known only once its whole sample is scored, so the output head runs twice for each microbatch:
/// for the log-probabilities, from which the host computes the weights, and then for the backward pass. That costs one
/// more GEMM, and the logits still exist only for a chunk of tokens at a time.
class SampleObjective : public Objective {
 public:
  SampleObjective(RankContext& rank, CustomLoss loss) : rank_(rank), loss_(std::move(loss)) {}

  double count_terms(const BatchTotals& batch) const override;
  void begin(const BatchTotals& batch, std::optional<double> term_weight, const Tensor& accumulators) override;
  Buffer at_head(HeadInput input) override;
  void require_success() override;
  LossSums sums(std::span<const double> accumulated) override;

 protected:
  /// For metrics beside the loss. Each sample gives `tally_size` numbers, which are added up over the global batch.
  virtual int64_t tally_size() const { return 0; }
  /// `predictions` are those of each of the sample's sequences.
  virtual std::vector<double> tally(const ScoredSample& /*sample*/,
                                    std::span<const std::span<const Prediction>> /*predictions*/) const {
    return {};
  }
  virtual NamedValues metrics_from(std::span<const double> /*tallies*/) const { return {}; }

 private:
  /// Records the value of each of the microbatch's samples, and returns the tokens' weights.
  std::vector<double> weigh(const Batch& batch, std::span<const float> log_probs,
                            std::span<const Prediction> predictions);
  void record(int64_t place, double value, std::span<const double> tallies);

  RankContext& rank_;
  CustomLoss loss_;
  BatchTotals batch_;
  std::optional<double> term_weight_;
  /// For each sample of the global batch, its value and its tally. One rank fills in each row, so that they can be
  /// added up in the same order on any layout.
  std::vector<double> rows_;
  int64_t row_size_ = 1;
  std::string failure_;  ///< the message of the loss's first exception
};

}  // namespace lockstep
