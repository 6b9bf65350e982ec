#include "training/objectives/sample_objective.h"

#include <algorithm>

#include "training/library/meetings.h"
#include "training/recoverable_error.h"

namespace lockstep {

double SampleObjective::count_terms(const BatchTotals& batch) const {
  if (loss_.mean == CustomLoss::Mean::over_targets || batch.targets == 0) return batch.targets;
  return batch.real_sequences / static_cast<double>(sequences_per_sample(rank_.config));
}

void SampleObjective::begin(const BatchTotals& batch, std::optional<double> term_weight,
                            const Tensor& /*accumulators*/) {
  batch_ = batch;
  term_weight_ = term_weight;
  row_size_ = 1 + tally_size();
  rows_.assign(static_cast<int64_t>(batch.sequences) / sequences_per_sample(rank_.config) * row_size_, 0);
}

Buffer SampleObjective::at_head(HeadInput input) {
  std::vector<Prediction> predictions;
  const std::vector<float> log_probs =
      input.head.log_probs(input.x, input.microbatch, tally_size() > 0 ? &predictions : nullptr);
  const std::vector<double> weights = weigh(input.batch, log_probs, predictions);
  if (!term_weight_) return {};
  std::vector<float> scaled(weights.size());
  std::ranges::transform(weights, scaled.begin(),
                         [factor = *term_weight_](double weight) { return static_cast<float>(weight * factor); });
  return input.head.weighted_backward(std::move(input.x), input.microbatch, scaled);
}

std::vector<double> SampleObjective::weigh(const Batch& batch, std::span<const float> log_probs,
                                           std::span<const Prediction> predictions) {
  std::vector<double> weights(batch.size());
  if (batch.tokens.empty()) return weights;  // a dry run
  std::vector<ScoredSequence> sequences;
  std::vector<std::span<const Prediction>> predicted;
  for (int64_t i = 0; i < batch.sequences && batch.length_of(i) > 0; ++i) {  // any dummies come last
    const auto own = [&](auto all) { return all.subspan(i * batch.seq_length, batch.length_of(i)); };
    sequences.push_back({own(std::span(batch.tokens)), own(std::span(batch.labels)), own(log_probs),
                         own(std::span(weights)), batch.reference.empty() ? 0 : batch.reference[i]});
    predicted.push_back(predictions.empty() ? predictions : own(predictions));
  }
  // After a failure the passes go on with zero weights, because the other ranks wait for this one's messages.
  const int64_t count = sequences_per_sample(rank_.config);
  for (int64_t i = 0; i < std::ssize(sequences) / count && failure_.empty(); ++i) {
    const int64_t place = batch.first_sequence / count + i;
    const ScoredSample sample{batch.numbers.empty() ? std::nullopt : std::optional(batch.numbers[i]),
                              batch.is_validation, std::span(sequences).subspan(i * count, count)};
    const std::vector<double> tallies = tally(sample, std::span(predicted).subspan(i * count, count));
    failure_ = failure_of("the custom loss", [&] { record(place, loss_.value(sample), tallies); });
  }
  return weights;
}

void SampleObjective::record(int64_t place, double value, std::span<const double> tallies) {
  if (!rank_.grid.tensor().is_first() || !rank_.grid.context().is_first()) return;
  rows_.at(place * row_size_) = value;
  std::ranges::copy(tallies, rows_.begin() + place * row_size_ + 1);
}

void SampleObjective::require_success() {
  if (rank_.config.has_a_custom_loss()) agree_on_failure(rank_.world, std::exchange(failure_, {}));
}

LossSums SampleObjective::sums(std::span<const double> /*accumulated*/) {
  rank_.world.sum(rows_);
  std::vector<double> totals(row_size_);
  for (int64_t i = 0; i < std::ssize(rows_); ++i) totals[i % row_size_] += rows_[i];
  LossSums sums{totals[0], metrics_from(std::span(totals).subspan(1))};
  for (auto& [name, value] : sums.others) value *= count_terms(batch_);  // the caller divides by them
  return sums;
}

}  // namespace lockstep
