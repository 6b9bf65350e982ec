#include "model/experts/tally.h"

#include <algorithm>
#include <numeric>

#include "parallel/exact_sums.h"

namespace lockstep {

RoutingTally::RoutingTally(Backend& backend, const ModelSpec& spec)
    : backend_(backend),
      spec_(spec),
      sums_(
          backend.zeros({"routing totals", MemoryCategory::workspace}, DType::int64, 1, first_load(spec.num_layers))) {}

void RoutingTally::begin(double samples, double tokens, double loss_scale) {
  samples_ = std::max(samples, 1.0);
  tokens_ = std::max(tokens, 1.0);
  loss_scale_ = loss_scale;
  backend_.run(ops::Zero{sums_});
}

RoutingTotals RoutingTally::totals(World& world) const {
  std::vector<int64_t> own(sums_.size());
  backend_.download(sums_, own.data());
  std::vector<double> sums(own.begin(), own.end());  // integers that doubles add exactly
  world.sum(sums);
  const auto layers = static_cast<double>(spec_.expert_layers());
  RoutingTotals totals{value_of_long_sum(sums) / samples_ / layers,
                       value_of_long_sum(std::span(sums).subspan(ops::LongSum::kFields)) / tokens_ / layers};
  for (int64_t layer = 0; layer < spec_.num_layers; ++layer) {
    const auto first = sums.begin() + first_load(layer);
    totals.loads.emplace_back(first, first + (spec_.has_experts(layer) ? spec_.moe.num_experts : 0));
  }
  return totals;
}

std::string balancing_bias_name(int64_t layer) {
  return "model.layers." + std::to_string(layer) + ".mlp.gate.e_score_correction_bias";
}

void update_balancing_biases(const ModelSpec& spec, const RoutingTotals& totals, ParameterTable& table,
                             FunctionRef<bool(const std::string& parameter)> is_frozen) {
  const auto rate = static_cast<float>(spec.moe.router_bias_update_rate);
  for (int64_t layer = 0; layer < spec.num_layers && rate > 0; ++layer) {
    const std::vector<int64_t>& loads = totals.loads[layer];
    if (loads.empty() || is_frozen("model.layers." + std::to_string(layer) + kRouterWeight)) continue;
    const int64_t all = std::accumulate(loads.begin(), loads.end(), int64_t{0});
    std::vector<float> bias = table.buffers().at(balancing_bias_name(layer)).values;
    for (size_t e = 0; e < bias.size(); ++e) {
      const int64_t lack = all - loads[e] * std::ssize(loads);
      if (lack != 0) bias[e] += lack > 0 ? rate : -rate;
    }
    table.set_buffer(balancing_bias_name(layer), std::move(bias));
  }
}

}  // namespace lockstep
