#include "optim/muon/muon.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace lockstep {

double MuonSettings::scale_for(const ParameterSpec& spec) const {
  const double outputs = static_cast<double>(spec.rows.global) / static_cast<double>(spec.matrices);
  const auto inputs = static_cast<double>(spec.cols.global);
  return scale_mode == MuonScaleMode::original ? std::sqrt(std::max(1.0, outputs / inputs))
                                               : 0.2 * std::sqrt(std::max(outputs, inputs));
}

Muon::Muon(const ParameterTable& table, const OwnedSegments& segments, const Groups& groups, const AdamWSettings& adamw,
           const MuonSettings& settings, DType dtype)
    : AdamW(table, segments, adamw),
      muon_(settings),
      iteration_{settings.newton_schulz_steps, dtype},
      dense_(table, matrices_in(UnitKind::dense), *groups.replicas, groups.tensor.get()),
      experts_(table, matrices_in(UnitKind::experts), *groups.expert_replicas, nullptr) {}

void Muon::step(const Step& step) {
  // The gradient buffer holds first the momentum to orthogonalise, and then the result, which the update applies.
  Backend& backend = table_.backend();
  for (const auto& [flat, segments] : segments_.ranges()) {
    backend.run(ops::MuonMomentum{.gradients = table_.gradients().at(flat),
                                  .mean = mean_.held(),
                                  .segments = segments,
                                  .clip = step.clip,
                                  .one_minus_momentum = static_cast<float>(1 - muon_.momentum),
                                  .nesterov = muon_.nesterov,
                                  .skip = step.skip});
  }
  for (const MatrixExchange* exchange : {&dense_, &experts_})
    exchange->run([&](const Tensor& stack, int64_t count) { iteration_.orthogonalize(backend, stack, count); });
  AdamW::step(step);
}

std::vector<MuonMatrix> Muon::matrices_in(UnitKind kind) const {
  std::vector<MuonMatrix> matrices;
  for (const Parameter& parameter : table_.parameters()) {
    if (segments_.rule_of(parameter.spec.name).method == ops::UpdateMethod::muon &&
        table_.kind_of(parameter.slot.unit) == kind)
      std::ranges::copy(matrices_of(parameter), std::back_inserter(matrices));
  }
  return matrices;
}

}  // namespace lockstep
