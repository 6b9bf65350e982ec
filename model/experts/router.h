#pragma once

#include "model/microbatch.h"

namespace lockstep {

/// Scores the experts for each token, and chooses among them: logits = x Wᵀ, in fp32, and then ops::Route. The weight
/// is [experts, hidden], whole on every rank.
class Router {
 public:
  struct Saved {
    Buffer logits;
    Buffer scores;
    Buffer experts;     ///< int32 [tokens, chosen]
    Buffer favourites;  ///< absent if they are `experts`
    Buffer weights;     ///< fp32 [tokens, chosen]
  };

  /// With a `layer` it is that layer's router, and takes a microbatch's `routed()` tokens. Without, it is a gate on the
  /// residual, which has no losses of its own.
  Router(const ModelContext& context, const RouterSpec& spec, const std::string& name, std::optional<int64_t> layer);

  Saved forward(const Tensor& x, const Microbatch& batch) const;
  /// Adds to `d_x` and to the parameters' gradients, for `d_weights` and for the router's losses. Those are collective
  /// over the tensor and context groups.
  void backward(const Tensor& x, const Tensor& d_weights, const Tensor& d_x, const Microbatch& batch,
                Saved saved) const;

 private:
  ops::Route op_for(const Saved& saved) const;
  /// Passes the input or the logits to the activation observer.
  void show(ActivationObserver::End end, const Tensor& values, const Microbatch& batch) const;
  void replay(RoutingReplay& recorded, int64_t layer, const RoutedTokens& tokens, const Saved& saved) const;
  /// Runs `op` with the balance loss and the z-loss, and adds those and the experts' loads to the step's tally.
  void run_with_losses(ops::RouteBackward op, int64_t layer, const Microbatch& batch) const;

  const ModelContext& context_;
  RouterSpec spec_;
  std::string name_;
  std::optional<int64_t> layer_;
  Slot weight_;
  Slot bias_;
  Tensor balancing_bias_;
};

}  // namespace lockstep
