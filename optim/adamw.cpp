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
      mean_(table.backend(), {"first moment", MemoryCategory::optimizer}, DType::fp32, segments.with_a_mean()),
      settings_(settings),
      variance_(table.backend(), {"second moment", MemoryCategory::optimizer}, DType::fp32,
                segments.with_a_variance()) {}

void AdamW::step(const Step& step) {
  int64_t index = 0;
  for (const auto& [flat, segments] : segments_.ranges()) {
    table_.backend().run(ops::UpdateWeights{.weights = table_.weights().at(flat),
                                            .gradients = table_.gradients().at(flat),
                                            .mean = mean_.held(),
                                            .variance = variance_.held(),
                                            .working = table_.half_weights().at(flat),
                                            .segments = segments,
                                            .clip = step.clip,
                                            .lr = step.lr,
                                            .adam = coefficients(),
                                            .skip = step.skip,
                                            .sum_squares = step.weight_squares.slice_cols(index++, 1)});
  }
}

std::vector<StateBuffer> AdamW::state_buffers() const {
  // The kinds have PyTorch's names.
  return {{"exp_avg", mean_, [this](const ParameterSpec& spec) { return segments_.rule_of(spec.name).has_mean(); }},
          {"exp_avg_sq", variance_,
           [this](const ParameterSpec& spec) { return segments_.rule_of(spec.name).has_variance(); }}};
}

NamedState AdamW::named_state() const { return {{kUpdatesState, {static_cast<double>(updates_)}}}; }

void AdamW::load_named_state(const NamedState& state) {
  if (!state.contains(kUpdatesState)) refuse("the optimizer's saved state has no {}", kUpdatesState);
  updates_ = static_cast<int64_t>(state.at(kUpdatesState).at(0));
}

ops::AdamCoefficients AdamW::coefficients() const {
  const auto t = static_cast<double>(updates_ + 1);
  return {.one_minus_beta1 = static_cast<float>(1 - settings_.beta1),
          .one_minus_beta2 = static_cast<float>(1 - settings_.beta2),
          .mean_correction = 1 - portable::pow(settings_.beta1, t),
          .variance_correction = static_cast<float>(1 / std::sqrt(1 - portable::pow(settings_.beta2, t))),
          .epsilon = static_cast<float>(settings_.epsilon)};
}

}  // namespace lockstep
