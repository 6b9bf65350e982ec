// From `optimizer.type`, `optimizer.weight_decay` and `optimizer.groups` to each parameter's update rule.
#pragma once

#include "model/inventory.h"
#include "training/config/config.h"

namespace lockstep {

/// `model` is the inventory of `config.model`.
UpdateRules update_rules(const Config& config, const Inventory& model);

/// How many parameter elements have each `ops::UpdateMethod`. A base model under LoRA is not counted.
struct ElementsByMethod {
  int64_t adamw = 0;
  int64_t muon = 0;
  int64_t frozen = 0;

  /// The fp32 values in a checkpoint: the weights, and the optimizer's moments.
  int64_t stored_values() const { return 3 * adamw + 2 * muon + frozen; }
};
ElementsByMethod count_by_method(const Config& config, const Inventory& model);

/// Refuses groups, or an optimizer, that would have nothing to do.
void check_update_rules(const Config& config);

/// Refuses to go on from a checkpoint with the config `stored`, if `config` would keep another optimizer's state, or
/// would begin or end DPO, or would drop a custom loss or a teacher unasked.
void refuse_another_method(const Config& config, const Config& stored, bool is_new_branch);

}  // namespace lockstep
