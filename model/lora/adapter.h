#pragma once

#include <string>
#include <vector>

#include "model/layers/split_depth.h"
#include "model/microbatch.h"

namespace lockstep {

/// One of the projections that a linear layer fuses into one GEMM, such as Q, K or V. Their outputs lie side by side.
struct Projection {
  std::string name;
  Extent outputs;
  Copies copies;
  int64_t padding = 0;  ///< columns after this rank's outputs

  int64_t width() const { return outputs.held.size() + padding; }
  /// The outputs of a column-parallel projection, as the depth of its input gradient's GEMM.
  SplitDepth::Part as_depth() const {
    return {outputs.global, width(), copies.group != nullptr ? copies.group->size() : 1};
  }
};

/// The LoRA adapter of one linear layer: y += scale × dropout(x) Aᵀ Bᵀ, of rank r, for each of the layer's projections
/// that is a LoRA target. If none is, every method does nothing.
///
///   column-parallel layer  A [r, in] replicated  B [out / tp, r]
///   row-parallel layer     A [r, in / tp]        B [out, r] replicated
///
/// Neither pass has a collective of its own: the layer's all-reduce or reduce-scatter sums the adapter's partial result
/// with its own. The replicated factor gets a partial gradient on each tensor rank, which `GradientReducer` all-reduces
/// once a step. In a bitwise run the adapter gathers the depths that the tensor ranks split, as its layer does.
class Adapter {
 public:
  struct Saved {
    Buffer low_rank;  ///< [tokens, r for each A]: scale × dropout(x) Aᵀ
    Buffer gradient;  ///< the gradient of dropout(x) Aᵀ, left by `backward_input` for `backward_weight`
  };

  /// `copies` says how A is replicated. The projections' A matrices are fused into one GEMM, and so share a dropout
  /// mask.
  Adapter(const ModelContext& context, const std::vector<Projection>& projections, const Extent& inputs, Copies copies);

  explicit operator bool() const { return static_cast<bool>(a_); }
  /// The `dropout` argument of the passes below. `linear` is the layer's number in `LinearNumbers`.
  Dropout dropout(const Microbatch& batch, int64_t linear) const;

  /// Adds the adapter's output to `y`.
  void forward(const Tensor& x, const Tensor& y, const Dropout& dropout, Saved& saved) const {
    forward_rows({0, y.rows()}, x, y, dropout, saved);
  }
  /// `forward` for one chunk of the tokens. The chunks must come in order.
  void forward_rows(Range rows, const Tensor& x, const Tensor& y, Dropout dropout, Saved& saved) const;
  /// Adds the adapter's input gradient to `d_x`.
  void backward_input(const Tensor& d_y, const Tensor& d_x, Dropout dropout, Saved& saved) const;
  /// Adds to the gradients of A and B. `backward_input` must have run.
  void backward_weight(const Tensor& x, const Tensor& d_y, const Dropout& dropout, const Saved& saved,
                       const Microbatch& batch) const;

 private:
  /// One projection's B, and where its columns lie in y and in `low_rank`.
  struct Part {
    Slot b;
    int64_t first_output;
    int64_t first_rank;  ///< the first row of its A in `a_`; GPT-2's Q, K and V share one A
    SplitDepth outputs;

    Tensor outputs_in(const Tensor& y) const { return y.slice_cols(first_output, b.rows); }
    Tensor ranks_in(const Tensor& low_rank) const { return low_rank.slice_cols(first_rank, b.cols); }
  };

  /// Returns dropout(x), or an absent buffer if dropout is off.
  Buffer dropped(const Tensor& x, const Dropout& dropout) const;
  void scale(const Tensor& low_rank) const;

  const ModelContext& context_;
  int64_t first_input_;
  SplitDepth inputs_;
  Slot a_;
  std::vector<Part> parts_;
};

}  // namespace lockstep
