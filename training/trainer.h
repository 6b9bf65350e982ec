#pragma once

#include <memory>
#include <optional>

#include "model/experts/tally.h"
#include "optim/gradient_clipper.h"
#include "optim/optimizer.h"
#include "parallel/exact_sums.h"
#include "parallel/sharding/fixed_point_gradients.h"
#include "parallel/sharding/gradient_reducer.h"
#include "training/model_shard.h"
#include "training/objectives/objective.h"

namespace lockstep {

class Checkpoint;

/// What one training step reports. It is the same on every rank.
struct StepResult {
  BatchTotals batch;
  double loss = 0;                        ///< before the update; NaN if there were no targets
  std::vector<Metric> objective_metrics;  ///< such as `logit_z_loss`, `kl_loss` or `rewards/margins`
  double lr = 0;
  bool applied = false;  ///< the optimizer updated the weights: there were targets, and the gradient was finite
  bool skipped_by_config = false;  ///< the step is in `training.skip_iters`, so nothing was computed
  double loss_scale = 1;
  bool scale_was_too_high = false;  ///< the fp16 gradient overflowed, and a lower loss scale may mend that
  double grad_norm = 0;             ///< of the whole model's gradient, unscaled and before clipping
  int64_t num_zeros = 0;            ///< gradient elements that are zero
  double param_norm = 0;            ///< L2, after the update
  RoutingTotals routing;            ///< empty for a dense model
};

/// One rank's shard of the model and the optimizer, and the training step:
///
/// 1. forward and backward passes over the microbatches, with gradient accumulation;
/// 2. the data-parallel all-reduce of the gradients (with ZeRO, a reduce-scatter), overlapped with the backward pass;
/// 3. gradient clipping by the global norm;
/// 4. the optimizer's update.
///
/// The constructor and the methods that step or load are collective over all ranks. `batches` are always the
/// microbatches of this rank's data-parallel replica.
class Trainer {
 public:
  enum class Weights : std::uint8_t { random, to_be_loaded };

  explicit Trainer(RankContext& rank, Weights weights = Weights::random);

  /// Runs the whole training step number `step`; the first is 1.
  StepResult step(std::span<const Batch> batches, int64_t step) {
    return apply_update(compute_gradients(batches, step), step);
  }

  /// Parts 1 and 2 of the step. Afterwards `parameters()` holds the gradients of the whole global batch for the
  /// elements that this rank owns, unclipped and multiplied by `loss_scale()`. If a custom loss fails, it throws a
  /// RecoverableError, after which the trainer can be saved, but must not step again.
  BatchTotals compute_gradients(std::span<const Batch> batches, int64_t step, ActivationObserver* observer = nullptr);
  /// While one is set, the routers record their choices in it, or take them from it.
  void set_routing_replay(RoutingReplay* replay) { replay_ = replay; }
  /// Whether the last `compute_gradients` of a bitwise run needed a second attempt; see `FixedPointGradients`.
  bool has_repeated_its_passes() const { return attempts_ > 1; }
  /// Parts 3 and 4 of the step. `batch` is what `compute_gradients` returned.
  StepResult apply_update(const BatchTotals& batch, int64_t step);

  /// The master weights and the optimizer's moments. With `named_state` they are the trainer's whole state.
  std::vector<StateBuffer> state_buffers() const;
  /// The optimizer's count of updates, fp16's loss scale, FP8's amax history, a bitwise run's quanta and the model's
  /// buffers. Collective over all ranks.
  NamedState named_state();
  void load(const Checkpoint& checkpoint);

  /// The factor by which the gradients are scaled until the next update; 1 except in fp16.
  double loss_scale() const { return scaler_.scale; }
  void set_loss_scale(double scale) { scaler_.scale = scale; }
  ModelShard& model() { return model_; }
  Objective& objective() { return *objective_; }
  ParameterTable& parameters() const { return model_.parameters(); }
  const ops::UpdateRule& rule_of(const std::string& parameter) const { return segments_.rule_of(parameter); }
  const GradientClipper& clipper() const { return *clipper_; }

 private:
  /// What only a bitwise run has.
  struct Bitwise {
    FixedPointGradients gradients;
    ExactSums weight_squares;
    std::vector<Block> counted_blocks;
  };

  void forward_backward(std::span<const Batch> batches, const BatchTotals& batch, int64_t step,
                        ActivationObserver* observer);
  /// Turns this rank's `values` of `results_` into the whole model's loss and norms. Collective over the world.
  void all_reduce_results(std::span<const double> values, StepResult& result);
  /// The sum of the whole model's squared weights. Collective over the world.
  double total_weight_squares(std::span<const double> values);
  /// Updates fp16's dynamic loss scale, and the scales of FP8's delayed scaling.
  void update_scales(StepResult& result);

  bool scales_loss() const { return rank_.config.run.precision == Precision::fp16; }
  /// Null unless the precision is FP8 with delayed scaling.
  Fp8Scaling* delayed_scaling() { return fp8_ ? fp8_->delayed_scaling() : nullptr; }

  // The parts of `results_`: the clipper's result, the objective's accumulators, and each owned range's squared
  // weights.
  static constexpr int64_t kLossColumn = ops::ClipResult::kFields;
  static constexpr int64_t kSquaresColumn = kLossColumn + Objective::kAccumulators;
  Tensor clip_result() const { return results_.slice_cols(0, ops::ClipResult::kFields); }
  Tensor loss_accumulators() const { return results_.slice_cols(kLossColumn, Objective::kAccumulators); }
  Tensor weight_squares() const { return results_.slice_cols(kSquaresColumn, std::ssize(segments_.ranges())); }

  RankContext& rank_;
  ModelShard model_;
  std::unique_ptr<Objective> objective_;
  GradientReducer reducer_;
  OwnedSegments segments_;
  std::unique_ptr<GradientClipper> clipper_;
  std::unique_ptr<Optimizer> optimizer_;
  LossScaler scaler_;
  std::optional<Fp8Caster> fp8_;
  std::optional<Bitwise> bitwise_;
  std::optional<RoutingTally> tally_;
  RoutingReplay* replay_ = nullptr;

  int attempts_ = 0;
  Buffer results_;  ///< fp64: the loss and the norms, side by side so that one download fetches them
};

}  // namespace lockstep
