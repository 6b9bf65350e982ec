#pragma once

#include "optim/optimizer.h"
#include "optim/segments.h"

namespace lockstep {

struct AdamWSettings {
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
};

/// AdamW with fp32 master weights and moments. One fused kernel clips the gradients, updates the weights, sums their
/// squares and zeroes the gradients. With ZeRO a rank keeps the moments of only the elements that it owns.
/// Each parameter has the rate and the decay of its rule, and a frozen one has no moments.
class AdamW : public Optimizer {
 public:
  /// The table and the segments must outlive it.
  AdamW(const ParameterTable& table, const OwnedSegments& segments, const AdamWSettings& settings);

  void step(const Step& step) override;
  void count_update() override { ++updates_; }
  int64_t updates() const override { return updates_; }

  std::vector<StateBuffer> state_buffers() const override;
  NamedState named_state() const override;
  void load_named_state(const NamedState& state) override;

 protected:
  const ParameterTable& table_;
  const OwnedSegments& segments_;
  FlatBuffer mean_;

 private:
  ops::AdamCoefficients coefficients() const;

  AdamWSettings settings_;
  int64_t updates_ = 0;  ///< the t of the bias correction, which skipped steps do not advance
  FlatBuffer variance_;
};

}  // namespace lockstep
