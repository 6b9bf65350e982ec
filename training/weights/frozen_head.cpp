#include "training/weights/frozen_head.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/text.h"
#include "model/lora/targets.h"

namespace lockstep {
namespace {

/// For each token, the most by which the logit of `token` can exceed its own. The last norm gives gain ⊙ x + bias with
/// |x| ≤ √hidden, so for rows that differ by d that is √hidden |gain ⊙ d| + |bias · d|.
std::vector<double> largest_logit_gaps(const WeightSource& weights, int32_t token, Heartbeat& heartbeat,
                                       const ModelSpec& spec) {
  const std::string head = weights.shapes().contains("lm_head.weight") ? "lm_head.weight" : "model.embed_tokens.weight";
  const int64_t tokens = weights.shapes().at(head).front();
  const int64_t hidden = weights.shapes().at(head).back();
  const std::vector<float> own = weights.read(head, {token, token + 1}, {0, hidden});
  std::vector<float> gain = weights.read("model.norm.weight", {0, 1}, {0, hidden});
  for (float& value : gain) value += spec.layernorm_zero_centered_gamma ? 1 : 0;
  const std::vector<float> bias = weights.shapes().contains("model.norm.bias")
                                      ? weights.read("model.norm.bias", {0, 1}, {0, hidden})
                                      : std::vector<float>(hidden);
  std::vector<double> gaps;
  const int64_t rows_at_a_time = ceil_div(kMiB, hidden);
  for (int64_t first = 0; first < tokens; first += rows_at_a_time) {
    const Range rows{first, std::min(first + rows_at_a_time, tokens)};
    const std::vector<float> values = weights.read(head, rows, {0, hidden});
    for (int64_t row = 0; row < rows.size(); ++row) {
      double squares = 0;
      double offset = 0;
      for (int64_t col = 0; col < hidden; ++col) {
        const double difference = own[col] - values[row * hidden + col];
        squares += difference * difference * gain[col] * gain[col];
        offset += difference * bias[col];
      }
      gaps.push_back(std::sqrt(squares * static_cast<double>(hidden)) + std::abs(offset));
    }
    heartbeat.pulse();
  }
  return gaps;
}

}  // namespace

UntrainedRow examine_head_row(const WeightSource& weights, int32_t token, Heartbeat& heartbeat, const ModelSpec& spec) {
  const std::vector<double> gaps = largest_logit_gaps(weights, token, heartbeat, spec);
  // In a model that has barely been trained every gap is small. That is no fault of this row's, so only gaps below a
  // tenth of the mean count.
  const double limit = 0.1 * std::reduce(gaps.begin(), gaps.end()) / static_cast<double>(gaps.size());
  int64_t twins = 0;
  double total = 1;
  for (int64_t other = 0; other < std::ssize(gaps); ++other) {
    if (other == token || gaps[other] >= limit) continue;
    ++twins;
    total += std::exp(-gaps[other] / spec.logits_scaling);
  }
  return {twins, 1 / total};
}

void check_frozen_head(const Config& config, const WeightSource& base, const std::vector<ExampleFormat>& formats,
                       World& world) {
  if (!config.model.lora || is_lora_target(config.model, kOutputHead) || is_module_to_save(config.model, kOutputHead))
    return;
  from_first_rank(world, [&] {
    constexpr double kLowestUsefulProbability = 0.9;
    std::set<int32_t> seen;
    for (const ExampleFormat& format : formats) {
      if (format.end_token >= config.model.vocab_size || !seen.insert(format.end_token).second) continue;
      const UntrainedRow row = examine_head_row(base, format.end_token, *world.heartbeat(), config.model);
      if (row.highest_probability >= kLowestUsefulProbability) continue;
      config.reject(
          "lora.targets",
          fmt::format("leaves lm_head frozen, so the model could never learn to stop.\n"
                      "The responses of {} end with {}, which the base has not been trained to write.\n"
                      "Its row in lm_head is all but the same as {}, so its probability cannot exceed {:.0f}%. "
                      "Set lora.targets={},lm_head",
                      format.dataset.name, format.tokenizer->spelling(format.end_token),
                      count_of(row.twins, "other row"), 100 * row.highest_probability,
                      fmt::join(config.model.lora.targets, ",")));
    }
    return std::string();
  });
}

}  // namespace lockstep
