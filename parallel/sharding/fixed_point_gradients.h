#pragma once

#include <vector>

#include "parallel/sharding/parameters.h"
#include "parallel/world.h"

namespace lockstep {

/// Chooses the quantum of each parameter's fixed-point sums (see ops::FixedPoint), and turns the sums into gradients.
///
/// A quantum must be so fine that rounding to it is lost beside fp32's own rounding, and so coarse that no sum can
/// overflow. It is set from the parameter's largest term in the step before. If this step's largest turns out too far
/// from that, the step's passes are run again with a quantum that suits it. The terms are the same in every layout, and
/// so are these choices.
class FixedPointGradients {
 public:
  /// The most terms that one sum can get over a global batch.
  struct TermCounts {
    int64_t leaves = 1;  ///< for a matrix
    int64_t rows = 1;    ///< for a vector or an embedding
  };

  /// `whole_model` lists all the parameters of the unsharded model. The table must have allocated its gradients.
  FixedPointGradients(const ParameterTable& table, std::span<const ParameterSpec> whole_model);

  /// Clears the sums and sets their quanta. Call it before the step's backward passes.
  void begin(const TermCounts& counts);
  /// Call it once the sums are reduced. Returns false if a quantum did not suit its terms, and the passes must begin
  /// again. Otherwise it writes the owned gradients, as NaN for a parameter that had a term that was not finite.
  /// Collective over `world`, and waits for the device.
  bool finish(World& world);

  /// For checkpoints: log₂ of the largest term of each trained parameter of the whole model, rounded down.
  const std::vector<double>& state() const { return exponents_; }
  void set_state(const std::vector<double>& state);

 private:
  /// The bits that a term of this parameter may have, in quanta.
  int term_bits(size_t entry) const;
  /// log₂ of the quantum.
  int quantum_exponent(size_t entry) const;
  /// Each entry's largest term over all ranks; infinite if one was not finite.
  std::vector<double> largest_terms(World& world) const;
  void convert(const Parameter& parameter, float quantum) const;

  const ParameterTable& table_;
  TermCounts counts_;
  // By entry, which is a trained parameter of the whole model. A fused matrix uses the entry of its first part.
  std::vector<ParameterRole> roles_;
  std::vector<double> exponents_;
  std::vector<size_t> entries_;  ///< by `Slot::number`
};

}  // namespace lockstep
