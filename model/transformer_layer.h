#pragma once

#include <memory>

#include "model/experts/mixture.h"
#include "model/layers/attention.h"
#include "model/layers/branch.h"
#include "model/layers/mlp.h"

namespace lockstep {

/// One transformer layer, on the residual x [tokens / sp, hidden] (see model/context.h for the notation):
///
///   middle = x + attention(norm(x))
///   y      = middle + mlp(norm(middle)), or with parallel branches middle + mlp(norm(x))
///
/// `Branch` has what surrounds each block: the norms before and after it, dropout and the residual add. A
/// `Mixture` of experts may take the MLP's place.
///
/// Its passes are collective over the tensor and context groups. Tensor parallelism costs two all-reduces in the
/// forward pass and two in the backward pass, or with sequence parallelism reduce-scatters and all-gathers.
class TransformerLayer {
 public:
  struct Saved {
    Buffer input;
    Buffer middle;  ///< absent with parallel branches, whose backward pass does not read it
    Branch::Saved attention_branch;
    Attention::Saved attention;
    Branch::Saved mlp_branch;
    Mlp::Saved mlp;
    Mixture::Saved mixture;
  };

  /// `index` counts from the whole model's first layer.
  TransformerLayer(const ModelContext& context, const LayerSpec& spec, RotaryTables& rotary, int64_t index);

  Units units() const { return mixture_ ? Units{unit_, mixture_->unit()} : Units{unit_}; }

  Buffer forward(Buffer x, const Microbatch& batch, Saved& saved) const;
  /// Activation checkpointing: `drop` frees the activations that `recompute` names, after the forward pass, and
  /// `restore` recomputes them, with the same bits, before the backward pass.
  static void drop(Saved& saved, Recompute recompute);
  void restore(Saved& saved, const Microbatch& batch, Recompute recompute) const;
  /// Returns d_x. With `WeightGradients::later`, `backward_weight` must follow.
  Buffer backward_input(Buffer d_y, const Microbatch& batch, Saved& saved, WeightGradients when) const;
  /// Adds to the linear layers' weight gradients. It reads no weights, so ZeRO-3 need not all-gather them.
  void backward_weight(const Microbatch& batch, Saved& saved) const;

 private:
  /// Run the two pre-norms. In FP8 each also casts its output for the linear layer that follows.
  void enter_attention(const Microbatch& batch, Saved& saved, Linear::InputUse use) const;
  void enter_mlp(const ops::BiasDropoutAdd& add, const Microbatch& batch, Saved& saved, Linear::InputUse use) const;

  Slot mlp_bias() const { return mlp_ ? mlp_->down().bias_slot() : Slot(); }

  /// The residual that the MLP's branch reads, and what each block itself reads.
  Tensor mlp_source(const Saved& saved) const { return has_parallel_branches_ ? saved.input : saved.middle; }
  Tensor attention_input(const Saved& saved) const {
    return attention_branch_.block_input(saved.input, saved.attention_branch);
  }
  Tensor mlp_input(const Saved& saved) const { return mlp_branch_.block_input(mlp_source(saved), saved.mlp_branch); }

  const ModelContext& context_;
  bool has_parallel_branches_;
  Unit unit_;
  Branch attention_branch_;
  Attention attention_;
  Branch mlp_branch_;
  std::unique_ptr<Mlp> mlp_;  ///< a layer has this or the next
  std::unique_ptr<Mixture> mixture_;
};

}  // namespace lockstep
