// The two forms in which training state goes into a checkpoint.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "parallel/sharding/parameters.h"

namespace lockstep {

/// One fp32 value for every element of some parameters, such as the master weights or Adam's first moment. A rank has
/// at least the values that it owns. A checkpoint stores each kind in files of its own.
struct StateBuffer {
  std::string kind;
  const FlatBuffer& values;
  /// Whether a parameter has this kind of state.
  std::function<bool(const ParameterSpec&)> covers = [](const ParameterSpec& /*spec*/) { return true; };

  /// Those of the blocks whose parameter has it.
  std::vector<Block> among(std::vector<Block> blocks) const {
    std::erase_if(blocks, [&](const Block& block) { return !covers(block.parameter->spec); });
    return blocks;
  }
};

/// Small state, such as a count of updates, by name. A checkpoint stores it in its manifest.
using NamedState = std::map<std::string, std::vector<double>>;

}  // namespace lockstep
