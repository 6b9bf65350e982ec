#include "model/rotary_spec.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/portable_math.h"

namespace lockstep {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// The share of pair number `pair`'s frequency that YaRN leaves unscaled.
double kept_by_yarn(const RotarySpec& spec, int64_t pair) {
  const RotaryScaling& scaling = spec.scaling;
  const auto channels = static_cast<double>(spec.channels);
  const auto pair_with = [&](double turns) {
    return channels * portable::log(static_cast<double>(scaling.original_length) / (turns * kTurn)) /
           (2 * portable::log(spec.base));
  };
  const double fast = pair_with(scaling.beta_fast);
  const double slow = pair_with(scaling.beta_slow);
  const double low = std::max(scaling.truncates ? std::floor(fast) : fast, 0.0);
  const double high = std::min(scaling.truncates ? std::ceil(slow) : slow, channels - 1);
  return 1 - std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
}

double kept_by_llama3(const RotaryScaling& scaling, double frequency) {
  const double turns = frequency * static_cast<double>(scaling.original_length);
  return std::clamp((turns - scaling.low_turns) / (scaling.high_turns - scaling.low_turns), 0.0, 1.0);
}

}  // namespace

std::vector<double> RotarySpec::frequencies(int64_t seq_length) const {
  const int64_t pairs = channels / 2;
  std::vector<double> result(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double plain = portable::pow(base, -static_cast<double>(pair) / static_cast<double>(pairs)) / kTurn;
    if (scaling.type == RopeType::longrope) {
      result[pair] = plain / (is_long(seq_length) ? scaling.long_factors : scaling.short_factors).at(pair);
    } else {
      const double kept = scaling.type == RopeType::yarn ? kept_by_yarn(*this, pair) : kept_by_llama3(scaling, plain);
      const double slowed = plain / scaling.factor;
      result[pair] = slowed + kept * (plain - slowed);
    }
  }
  return result;
}

double RotarySpec::amplitude() const {
  if (scaling.type == RopeType::rope) return 1;
  if (scaling.attention_factor > 0) return scaling.attention_factor;
  if (scaling.type == RopeType::yarn) return 0.1 * portable::log(scaling.factor) + 1;
  return std::sqrt(1 + portable::log(scaling.factor) / portable::log(static_cast<double>(scaling.original_length)));
}

}  // namespace lockstep
