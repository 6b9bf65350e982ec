#pragma once

#include <string>

#include "core/tensor.h"

namespace lockstep {

/// A forward hook: it sees the inputs and outputs of the linear layers and routers, and the outputs of the embeddings.
/// Between them, the ranks' observers see each value of a global batch once.
class ActivationObserver {
 public:
  enum class End : std::uint8_t { input, output };

  virtual ~ActivationObserver() = default;

  /// A module's name is that of its weight, without ".weight".
  virtual bool watches(const std::string& module) const = 0;
  /// Called for each watched module. It may queue ops that read `values`, and must not keep the tensor.
  virtual void see(const std::string& module, End end, const Tensor& values) = 0;
};

}  // namespace lockstep
