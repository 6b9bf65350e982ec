#pragma once

#include <memory>

#include "model/experts/dispatcher.h"
#include "model/experts/router.h"
#include "model/layers/mlp.h"
#include "model/layers/split_depth.h"

namespace lockstep {

/// A mixture of experts, in place of a layer's MLP. See model/context.h for the notation.
///
///   y = Σ weight × expert(x) over the experts that the router chooses, + gate(x) × shared_expert(x)
///
/// x and y are [tokens / sp, hidden]. The shared expert is an ordinary, tensor-parallel MLP. A routed expert is never
/// split: the tensor ranks divide the tokens instead, and without sequence parallelism all-gather their results.
///
/// It has no `backward_weight`: the experts' weight gradients need their rows, which only the exchange brings together.
class Mixture {
 public:
  struct Saved {
    Router::Saved router;
    Dispatcher::Saved dispatcher;
    Mlp::Saved shared;
    Router::Saved gate;
    Buffer shared_output;  ///< only with the gate
  };

  Mixture(const ModelContext& context, const MixtureSpec& spec, int64_t layer, const std::string& name);

  /// The routed experts' unit. The other parameters are in the one that was open before.
  Unit unit() const { return dispatcher_.unit(); }

  Buffer forward(const Tensor& x, const Microbatch& batch, Saved& saved) const;
  /// Returns d_x, and adds to every parameter's gradient.
  Buffer backward(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved saved) const;

 private:
  /// This rank's routed tokens, from a tensor that is laid out as the residual.
  Gathered routed_rows(const Tensor& residual, const RoutedTokens& tokens) const;
  /// The inverse: `fill` writes this rank's rows, and the result has every tensor rank's.
  Buffer as_residual(const Tensor& like, const RoutedTokens& tokens, FunctionRef<void(const Tensor& own)> fill) const;
  Buffer shared_backward(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const;

  const ModelContext& context_;
  Router router_;
  std::unique_ptr<Mlp> shared_;
  std::unique_ptr<Router> gate_;
  Dispatcher dispatcher_;
};

}  // namespace lockstep
