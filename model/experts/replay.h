#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "parallel/world.h"

namespace lockstep {

/// Makes one trainer route as another did. Rounding can flip a choice between two nearly equal experts, after which two
/// layouts' gradients would differ by far more than rounding. Each use makes the host wait for the device.
class RoutingReplay {
 public:
  /// Records the choices of the tokens at these places in the global batch or, after `share`, replaces them with the
  /// recorded ones. `choices` has as many for each token, and `list` tells a model's tensors of choices apart.
  void exchange(int64_t list, std::span<const int64_t> places, std::span<int32_t> choices);
  /// Collective. Gives every rank what rank 0 has recorded.
  void share(World& world);

  /// On this rank, how often a token would have chosen another set of experts.
  int64_t flips() const { return std::ssize(flips_); }

 private:
  bool replays_ = false;
  std::map<int64_t, std::vector<int32_t>> lists_;
  std::set<std::pair<int64_t, int64_t>> flips_;  ///< a set, because a recomputed layer meets its flips again
};

}  // namespace lockstep
