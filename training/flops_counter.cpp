#include "training/flops_counter.h"

namespace lockstep {

FlopsCounter::FlopsCounter(const Config& config) : config_(config), model_(inventory_of(config.model)) {
  for (const int64_t layers : layers_by_stage(config)) recomputed_layers_ += recomputed_layers(config, layers);
  if (config.has_teacher()) teacher_ = inventory_of(config.distill.model);
}

double FlopsCounter::flops(const BatchTotals& batch, FlopsConvention convention) const {
  const StepWork work{
      .sequences = static_cast<int64_t>(batch.sequences),
      .seq_length = static_cast<int64_t>(batch.tokens / batch.sequences),
      .squared_lengths = batch.squared_lengths,
      .padded_vocabulary = config_.model.padded_vocab_size(config_.parallel.tensor),
      .recompute = config_.training.recompute,
      .recomputed_share = static_cast<double>(recomputed_layers_) / static_cast<double>(config_.model.num_layers)};
  const bool repeats_the_head =
      convention == FlopsConvention::hardware && (config_.is_dpo() || config_.has_a_custom_loss());
  return step_flops(model_, work, convention) +
         (teacher_ ? step_flops(*teacher_, work, FlopsConvention::model) / 3 : 0) +
         (repeats_the_head ? 2 * batch.tokens * static_cast<double>(model_.head().elements()) : 0);
}

Throughput FlopsCounter::throughput(const BatchTotals& batch, double seconds) const {
  return {seconds, batch.tokens, batch.sequences / static_cast<double>(sequences_per_sample(config_)),
          flops(batch, FlopsConvention::model), flops(batch, config_.monitoring.flops_convention)};
}

}  // namespace lockstep
