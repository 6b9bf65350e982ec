#include "training/monitors/loss_basis.h"

#include <algorithm>

#include "core/io/checksum.h"
#include "training/config/describe.h"

namespace lockstep {
namespace {

std::string describe_samples(const DataConfig& data) {
  return fmt::format("{} {} {} {} {}", data.seq_length, data.eod_token, data.reset_position_ids,
                     data.reset_attention_mask, data.eod_mask_loss);
}

/// Empty for cross entropy, as it was before there were other objectives.
std::string describe_objective(const Config& config) {
  std::string text;
  if (config.training.objective == ObjectiveKind::cross_entropy) return text;
  for (const auto& [key, value] : values_of(config)) {
    if (key == "training.objective" || key.starts_with("dpo.") || key.starts_with("distill.")) text += "; " + value;
  }
  return text;
}

std::string describe_source(const DatasetId& id, double weight) {
  return fmt::format("; {}{} {} {} {}", id.fingerprint, id.checksum, id.tokens.begin, id.tokens.end, weight) +
         (id.held_out + id.truncated > 0 ? fmt::format(" {} {}", id.held_out, id.truncated) : "");
}

}  // namespace

std::string basis_of_training_loss(const Config& config, const RunData& data) {
  std::string text = fmt::format("{} {} {} {}", describe_samples(config.data), config.model.hidden_dropout,
                                 config.model.attention_dropout, config.model.lora.dropout);
  for (const DataSource& source : data.history().segments.back().sources)
    text += describe_source(source.dataset, source.weight);
  return Checksum::of(text + describe_objective(config));
}

std::string basis_of_validation_loss(const Config& config, const RunData& data) {
  const std::vector<Dataset>& sets = data.validation_sets();
  const int64_t most_samples = config.training.eval_iters * config.training.global_batch_size;
  std::string text = describe_samples(config.data);
  for (const Dataset& set : sets) {
    text += describe_source(set.id, sets.size() > 1 ? set.weight : 1);
    text += fmt::format(" {}", std::min(set.samples->samples_per_epoch(), most_samples));
  }
  return Checksum::of(text + describe_objective(config));
}

}  // namespace lockstep
