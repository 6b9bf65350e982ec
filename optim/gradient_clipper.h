#pragma once

#include <utility>
#include <vector>

#include "optim/segments.h"
#include "parallel/exact_sums.h"

namespace lockstep {

struct ClipSettings {
  double max_norm = 0;   ///< 0: the norm is measured, and nothing is clipped
  double norm_type = 2;  ///< any p ≥ 1, or infinity
};

/// Decides the factor by which the optimizer multiplies the gradients. The factor stays on the device, and is applied
/// inside the optimizer's own pass.
class GradientClipper {
 public:
  using ParameterNorms = std::vector<std::pair<const Parameter*, ops::NormPart>>;

  virtual ~GradientClipper() = default;

  /// Queues the ops that write an `ops::ClipResult` to `result`, the same on every rank. The gradients must be fully
  /// reduced, and still multiplied by `loss_scale`. Collective over the ranks that update the model.
  virtual void compute_factor(double loss_scale, const Tensor& result) = 0;
  /// This rank's part of each parameter's gradient norm at the last `compute_factor`, still multiplied by the loss
  /// scale. Waits for the device.
  virtual ParameterNorms last_norms() const = 0;
};

/// Clips by the norm of the whole model's gradient: factor = min(1, max_norm / (‖g‖ + 1e-6)). Each rank measures what
/// it owns, with every replicated element counted once and frozen ones left out, and one all-gather joins the parts.
class GlobalNormClipper : public GradientClipper {
 public:
  /// `group` has the ranks that between them update one whole model; none of them may own more than `most_ranges`
  /// ranges of its table. Everything passed must outlive the clipper.
  GlobalNormClipper(const ParameterTable& table, const OwnedSegments& segments, Communicator& group,
                    int64_t most_ranges, const ClipSettings& settings);

  void compute_factor(double loss_scale, const Tensor& result) override;
  ParameterNorms last_norms() const override;

 protected:
  /// What the last `compute_factor` found, over the whole model. Waits for the device.
  ops::NormPart last_whole() const;

  const ParameterTable& table_;
  ClipSettings settings_;

 private:
  const OwnedSegments& segments_;
  Communicator& group_;
  Buffer range_norms_;  ///< an ops::NormPart for each range of each rank
  Buffer chunk_norms_;  ///< an ops::NormPart for each of this rank's chunks
};

/// The same clipping for a bitwise run: the norm's sum is made exactly, so the shards' boundaries change no bit. It
/// waits for the device, and is collective over the world.
class ExactNormClipper : public GlobalNormClipper {
 public:
  ExactNormClipper(const ParameterTable& table, const OwnedSegments& segments, Communicator& group, int64_t most_ranges,
                   const ClipSettings& settings, World& world);

  void compute_factor(double loss_scale, const Tensor& result) override;

 private:
  World& world_;
  std::vector<Block> blocks_;
  ExactSums sum_;
};

}  // namespace lockstep
