#pragma once

#include <memory>

#include "model/layers/norm.h"
#include "model/layers/parallel_linear.h"

namespace lockstep {

/// DeepSeek's latent attention: makes the heads' queries, keys and values from narrow projections of the input. See
/// model/context.h for the notation.
///
///   Q            = norm(x W_qaᵀ) W_qbᵀ, or without a query rank x W_qᵀ
///   latent | k_r = x W_kvaᵀ
///   K_plain | V  = norm(latent) W_kvbᵀ, head by head; every head's key also has k_r, which alone rotates
///
/// The weights are laid out as transformers has them. The result is laid out as the attention ops need it: the rotary
/// channels come first, and zeros fill each value up to a key's size. So those ops serve as they are.
///
/// Every projection is column-parallel. The narrow ones are joined in the residual's layout for their norms.
class LatentHeads {
 public:
  /// What a norm and the projection after it save.
  struct Widening {
    Buffer latent;  ///< [tokens / sp, the narrow projection's outputs]
    Norm::Saved norm;
    Linear::Saved linear;
  };
  struct Saved {
    Widening q;
    Widening kv;
  };

  /// The projections of the input, which the caller makes.
  static std::vector<Projection> projections(const ModelContext& context, int64_t heads, const LatentSpec& spec,
                                             const std::string& name);

  LatentHeads(const ModelContext& context, int64_t heads, const LatentSpec& spec, const std::string& name);

  /// From this rank's outputs of `projections` to its Q | K | V, [tokens, 3 × heads / tp × head_size].
  Buffer forward(const Tensor& projected, const Microbatch& batch, Saved& saved) const;
  /// Returns the gradient of `projected`, and adds to all of its own parameters' gradients.
  Buffer backward(const Tensor& d_qkv, const Microbatch& batch, Saved saved) const;

  /// Removes the zeros from each head's output, and puts them back.
  Buffer trim(const Tensor& heads) const { return select(heads, trim_.forward); }
  Buffer pad(const Tensor& values) const { return select(values, trim_.backward); }

 private:
  /// The `columns` of an ops::SelectColumns that takes no column twice, and those of its backward pass.
  struct Selection {
    Buffer forward;
    Buffer backward;
  };
  struct Path {
    Extent narrow;
    int64_t rank;  ///< how many of the narrow outputs are normalised
    Norm norm;
    ColumnParallelLinear linear;

    Path(const ModelContext& context, const std::string& prefix, const Extent& inputs, int64_t normalised,
         int64_t outputs);
  };

  Buffer upload(const std::vector<int32_t>& columns, int64_t terms = 1) const;
  Selection selection_of(const std::vector<int32_t>& columns, int64_t inputs) const;
  Buffer select(const Tensor& in, const Tensor& columns) const;

  /// From this rank's narrow outputs to its heads' channels, which it writes to `out`.
  void widen(const Path& path, const Tensor& own, const Tensor& out, const Microbatch& batch, Widening& saved) const;
  /// `d_rest` is the gradient of the narrow outputs that are not normalised, [tokens / sp, their number].
  void widen_backward(const Path& path, const Tensor& d_out, const Tensor& d_rest, const Tensor& d_own,
                      const Microbatch& batch, Widening& saved) const;
  /// The gradient of k_r, [tokens / sp, rotary channels], from that of this rank's repeats of it.
  Buffer sum_repeats(const Tensor& d_repeats, const Microbatch& batch) const;

  const ModelContext& context_;
  LatentSpec spec_;
  // The widths of this rank's Q, K_plain | V, and repeats of k_r, which lie side by side before they are selected.
  int64_t q_width_;
  int64_t kv_width_;
  int64_t repeats_width_;
  std::unique_ptr<Path> q_;  ///< null without a query rank
  Path kv_;
  SplitDepth repeats_;
  Buffer repeat_;  ///< the columns that repeat k_r, and those that sum the whole model's repeats
  Buffer sum_;
  Selection heads_;
  Selection trim_;
};

}  // namespace lockstep
