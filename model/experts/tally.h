#pragma once

#include <vector>

#include "core/function_ref.h"
#include "model/spec.h"
#include "parallel/sharding/parameters.h"
#include "parallel/world.h"

namespace lockstep {

/// A step's routing, over the whole global batch and all ranks.
struct RoutingTotals {
  // Both losses are without their coefficients, and are means over the expert layers.
  double balance_loss = 0;
  double z_loss = 0;
  /// For each layer, how many tokens chose each expert. It is empty for a dense layer.
  std::vector<std::vector<int64_t>> loads;
};

/// Where the routers add up a step's losses and loads, on the device and without rounding. They do so in the backward
/// pass, which a token has once whatever is recomputed, and an evaluation not at all.
class RoutingTally {
 public:
  RoutingTally(Backend& backend, const ModelSpec& spec);

  /// Starts a step of so many samples and tokens, without dummies and padding.
  void begin(double samples, double tokens, double loss_scale);
  /// Collective over `world`, and waits for the device.
  RoutingTotals totals(World& world) const;

  /// The factors on the gradient of a token's terms.
  float balance_weight() const { return static_cast<float>(loss_scale_ * spec_.moe.aux_loss_coeff / samples_); }
  float z_weight() const { return static_cast<float>(loss_scale_ * spec_.moe.z_loss_coeff / tokens_); }
  /// The ops::LongSum of one of the two rows of ops::RouteBackward's terms.
  Tensor sum(int64_t row) const { return sums_.slice_cols(row * ops::LongSum::kFields, ops::LongSum::kFields); }
  Tensor loads(int64_t layer) const { return sums_.slice_cols(first_load(layer), spec_.moe.num_experts); }

 private:
  int64_t first_load(int64_t layer) const { return 2 * ops::LongSum::kFields + layer * spec_.moe.num_experts; }

  Backend& backend_;
  const ModelSpec& spec_;
  Buffer sums_;  ///< int64: the two losses and then the loads, so that one download fetches them
  double samples_ = 1;
  double tokens_ = 1;
  double loss_scale_ = 1;
};

/// How the name of a layer's router's weight ends.
inline constexpr const char* kRouterWeight = ".mlp.gate.weight";
/// The name of a layer's buffer that balances its experts.
std::string balancing_bias_name(int64_t layer);

/// Moves each expert's bias by `moe_router_bias_update_rate`: up if its load was below its layer's mean, down if above.
/// A bias stays as it is if `is_frozen` holds for the name of its router's weight.
void update_balancing_biases(const ModelSpec& spec, const RoutingTotals& totals, ParameterTable& table,
                             FunctionRef<bool(const std::string& parameter)> is_frozen);

}  // namespace lockstep
