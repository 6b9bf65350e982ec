#include "optim/adamw.h"

#include <cmath>

#include "core/error.h"
#include "core/portable_math.h"

namespace lockstep {
namespace {

constexpr const char* kUpdatesState = "adam.updates";

}  // namespace

AdamW::AdamW(const ParameterTable& table, const OwnedSegments& segments, const AdamWSettings& settings)
    : table_(table),
      segments_(segments),
      settings_(settings),
      mean_(table.backend(), {"Adam's first moment", MemoryCategory::optimizer}, DType::fp32, table.owned()),
      variance_(table.backend(), {"Adam's second moment", MemoryCategory::optimizer}, DType::fp32, table.owned()) {}

void AdamW::step(const Step& step) {
  int64_t index = 0;
  for (const auto& [flat, segments] : segments_.ranges()) {
    table_.backend().run(ops::AdamW{.weights = table_.weights().at(flat),
                                    .gradients = table_.gradients().at(flat),
                                    .mean = mean_.at(flat),
                                    .variance = variance_.at(flat),
                                    .working = table_.half_weights().at(flat),
                                    .segments = segments,
                                    .clip = step.clip,
                                    .coefficients = coefficients(step.lr),
                                    .skip = step.skip,
                                    .sum_squares = step.weight_squares.slice_cols(index++, 1)});
  }
}

NamedState AdamW::named_state() const { return {{kUpdatesState, {static_cast<double>(updates_)}}}; }

void AdamW::load_named_state(const NamedState& state) {
  if (!state.contains(kUpdatesState)) refuse("the optimizer's saved state has no {}", kUpdatesState);
  updates_ = static_cast<int64_t>(state.at(kUpdatesState).at(0));
}

ops::AdamCoefficients AdamW::coefficients(double lr) const {
  const auto t = static_cast<double>(updates_ + 1);
  return {.one_minus_beta1 = static_cast<float>(1 - settings_.beta1),
          .one_minus_beta2 = static_cast<float>(1 - settings_.beta2),
          .step_size = static_cast<float>(lr / (1 - portable::pow(settings_.beta1, t))),
          .variance_correction = static_cast<float>(1 / std::sqrt(1 - portable::pow(settings_.beta2, t))),
          .epsilon = static_cast<float>(settings_.epsilon),
          .decay_factor = static_cast<float>(1 - lr * settings_.weight_decay)};
}

}  // namespace lockstep
