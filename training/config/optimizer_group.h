#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// An item of `optimizer.groups`. It applies to the parameters that have one of `match` in their names, unless an
/// earlier group does.
struct OptimizerGroup {
  std::vector<std::string> match;
  double lr_scale = 1;
  std::optional<double> weight_decay;
  bool frozen = false;
};

}  // namespace lockstep
