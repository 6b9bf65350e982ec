#pragma once

#include <string>

#include "core/tensor.h"

namespace lockstep {

/// Sees what goes into and comes out of the linear layers, and out of the embeddings, in the forward pass. Between
/// them, the ranks' observers see each value of a global batch once.
class ActivationObserver {
 public:
  enum class End : std::uint8_t { input, output };

  virtual ~ActivationObserver() = default;

  /// A module's name is that of its weight, without ".weight".
  virtual bool watches(const std::string& module) const = 0;
  /// It may queue ops that read the values, and must not keep them.
  virtual void see(const std::string& module, End end, const Tensor& values) = 0;
};

}  // namespace lockstep
