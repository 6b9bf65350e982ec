// The gradient norm, clipping and the update of the weights, each over all parameters at once.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/tensor.h"

namespace lockstep::ops {

enum class UpdateMethod : std::uint8_t { adamw, muon, frozen };

/// How one parameter is updated.
struct UpdateRule {
  double lr_scale = 1;  ///< a factor on the learning rate, in the weight decay too
  double weight_decay = 0;
  double muon_scale = 1;  ///< a further factor on Muon's step, which follows from the matrix's shape
  UpdateMethod method = UpdateMethod::adamw;

  /// Whether the optimizer keeps a running mean of the parameter's gradient, and one of its square.
  bool has_mean() const { return method != UpdateMethod::frozen; }
  bool has_variance() const { return method == UpdateMethod::adamw; }
};

/// One parameter's range of elements in the flat buffers. Ops cut segments into chunks, which are their units of work.
struct Segment {
  static constexpr int64_t kFields = 10;
  static constexpr int64_t kChunkSize = 16384;
  int64_t offset;
  int64_t size;
  int64_t first_chunk;  ///< the number of chunks in all earlier segments
  int64_t counts;       ///< 1: norms include this copy. A replicated or tied parameter has 0 on all copies but one
  int64_t mean_offset;  ///< where the segment starts in the optimizer's state, if its rule has that state
  int64_t variance_offset;
  UpdateRule rule;
};
static_assert(sizeof(Segment) == Segment::kFields * sizeof(int64_t));

struct SegmentTable {
  Tensor rows;         ///< int64 [segments, Segment::kFields], contiguous: one Segment a row
  int64_t chunks = 0;  ///< the number of chunks in all segments
  bool operator==(const SegmentTable&) const = default;
};

/// The p-norm of some of the gradients, kept as max × sum^(1/p) so that no p and no finite gradient can overflow it.
struct NormPart {
  static constexpr int64_t kFields = 3;
  double max;    ///< max |g|
  double sum;    ///< Σ (|g| / max)^p, with p = 2 for the maximum norm; NaN if any g is not finite
  double zeros;  ///< the number of gradients that are zero or subnormal; exact up to 2⁵³
};

/// Computes this rank's share of the global gradient norm, over the segments that count and are not frozen.
struct GradientNorm {
  static constexpr std::string_view kName = "gradient_norm";
  Tensor gradients;  ///< fp32 [1, n]
  SegmentTable segments;
  double p = 2;   ///< infinity for the maximum norm
  Tensor part;    ///< fp64 [1, 3], overwritten: this rank's NormPart
  Tensor chunks;  ///< fp64 [chunks, 3], contiguous, overwritten: each chunk's NormPart
  bool operator==(const GradientNorm&) const = default;
};

struct ClipResult {
  static constexpr int64_t kFields = 3;
  double norm;    ///< the global gradient norm, without the loss scale
  double factor;  ///< multiplies the gradients: min(1, max_norm / (norm + 1e-6)) / loss_scale
  double zeros;   ///< NormPart::zeros, over the whole model
};

/// Combines all ranks' NormParts into the global gradient norm, and the factor that unscales and clips the gradients.
struct ClipFactor {
  static constexpr std::string_view kName = "clip_factor";
  Tensor parts;  ///< fp64 [ranks, 3], contiguous: every rank's NormPart
  double p = 2;
  double max_norm = 0;    ///< 0: never clip
  Tensor result;          ///< fp64 [1, 3], overwritten: a ClipResult
  double loss_scale = 1;  ///< the loss scale, by which the gradients are still multiplied
  bool operator==(const ClipFactor&) const = default;
};

/// AdamW's scalars for update number t.
struct AdamCoefficients {
  float one_minus_beta1 = 0;
  float one_minus_beta2 = 0;
  double mean_correction = 1;     ///< 1 − β₁ᵗ
  float variance_correction = 0;  ///< 1 / √(1 − β₂ᵗ)
  float epsilon = 0;
  bool operator==(const AdamCoefficients&) const = default;
};

/// One segment's scalars in one update.
struct StepSizes {
  float step;          ///< the factor on Muon's orthogonalised momentum, or on Adam's mean
  float decay_factor;  ///< 1 − rate × weight decay
};

/// The optimizer's update, in one pass over the flat buffers. With rate = lr × a segment's `lr_scale`,
///
///   weights = weights × (1 − rate × weight_decay) − rate × direction
///
/// For AdamW, with g = gradients × the clip factor:
///
///   mean      = β₁ × mean + (1 − β₁) × g
///   variance  = β₂ × variance + (1 − β₂) × g²
///   direction = mean / mean_correction / (√variance × variance_correction + epsilon)
///
/// For Muon, `gradients` already holds the orthogonalised momentum, and direction = muon_scale × gradients. A frozen
/// segment keeps its weights.
///
/// The op then rounds the weights into `working`, zeroes the gradients and writes `sum_squares`. With `skip`, or a
/// gradient norm that is not finite, it only does the last two.
struct UpdateWeights {
  static constexpr std::string_view kName = "update_weights";
  Tensor weights;    ///< fp32 [1, n], updated in place: the master weights
  Tensor gradients;  ///< fp32 [1, n]; zeroed
  Tensor mean;       ///< fp32 [1, any], updated in place at the segments' `mean_offset`: the first moment
  Tensor variance;   ///< the same for the second moment
  Tensor working;    ///< bf16 or fp16 [1, n], optional, overwritten: the copy that the model computes with
  SegmentTable segments;
  Tensor clip;  ///< fp64 [1, 3]: ClipFactor's result
  double lr = 0;
  AdamCoefficients adam;
  bool skip = false;
  Tensor sum_squares;  ///< fp64 [1, 1], overwritten: Σ weight² after the update, over segments that count
  bool operator==(const UpdateWeights&) const = default;
};

}  // namespace lockstep::ops
