#include "training/monitors/routing.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {
namespace {

int64_t total_of(std::span<const int64_t> loads) { return std::accumulate(loads.begin(), loads.end(), int64_t{0}); }

/// The load as a multiple of the mean of `loads`.
double over_mean(int64_t load, std::span<const int64_t> loads, int64_t total) {
  return static_cast<double>(load * std::ssize(loads)) / static_cast<double>(std::max<int64_t>(total, 1));
}

}  // namespace

std::vector<Metric> routing_metrics(const RoutingTotals& routing) {
  if (routing.loads.empty()) return {};
  double most = 0;
  int64_t dead = 0;
  for (const std::vector<int64_t>& loads : routing.loads) {
    if (!loads.empty()) most = std::max(most, over_mean(std::ranges::max(loads), loads, total_of(loads)));
    dead += std::ranges::count(loads, 0);
  }
  return {{"seq_load_balancing_loss", routing.balance_loss},
          {"z_loss", routing.z_loss},
          {"expert_load_max_over_mean", most},
          {"dead_experts", dead}};
}

Metric expert_load_metric(const RoutingTotals& routing) {
  std::string text;
  for (size_t layer = 0; layer < routing.loads.size(); ++layer) {
    const std::vector<int64_t>& loads = routing.loads[layer];
    const int64_t total = total_of(loads);
    for (size_t e = 0; e < loads.size(); ++e) {
      text += e > 0 ? "," : fmt::format("{}{}:", text.empty() ? "" : ";", layer);
      text += std::to_string(
          std::max<int64_t>(std::llround(100 * over_mean(loads[e], loads, total)), loads[e] > 0 ? 1 : 0));
    }
  }
  return {"expert_load", text};
}

std::optional<std::string> find_collapse(const RoutingTotals& routing, int64_t chosen) {
  constexpr int64_t kLeastMeanLoad = 16;
  for (size_t layer = 0; layer < routing.loads.size(); ++layer) {
    std::vector<int64_t> loads = routing.loads[layer];
    const int64_t experts = std::ssize(loads);
    const int64_t total = total_of(loads);
    if (experts < 2 * chosen || total < kLeastMeanLoad * experts) continue;
    std::ranges::sort(loads, std::greater());
    const int64_t of_the_busiest = total_of(std::span(loads).first(chosen));
    const int64_t dead = std::ranges::count(loads, 0);
    if (10 * of_the_busiest < 9 * total && 2 * dead <= experts) continue;
    return fmt::format(
        "the routing of layer {} has collapsed: {} of its {} experts got {}% of the tokens' choices, and {} got none;\n"
        "resume or branch with a higher model.moe_aux_loss_coeff",
        layer, chosen, experts, 100 * of_the_busiest / total, dead);
  }
  return std::nullopt;
}

}  // namespace lockstep
