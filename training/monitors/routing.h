// What a step's routing says about the health of a mixture of experts.
#pragma once

#include <lockstep/metrics.h>

#include <optional>
#include <string>

#include "model/experts/tally.h"

namespace lockstep {

/// The routers' losses, and how evenly the experts are loaded. Empty for a dense model.
std::vector<Metric> routing_metrics(const RoutingTotals& routing);

/// Every expert's load, in percent of its layer's mean, as text: "0:98,102;1:150,50" for two layers of two experts.
Metric expert_load_metric(const RoutingTotals& routing);

/// Describes the first layer whose routing has collapsed, if each token chooses so many experts. Either those few take
/// nine tenths of the choices, or more than half of the experts get none. A step with too few tokens shows neither.
std::optional<std::string> find_collapse(const RoutingTotals& routing, int64_t chosen);

}  // namespace lockstep
