// A quick, optimistic formula for a layout's time and memory. It only decides which layouts are worth estimating, and
// in what order; none of its figures is ever shown.
#pragma once

#include <map>
#include <tuple>

#include "training/plan/hardware.h"

namespace lockstep {

class RoughModel {
 public:
  struct Guess {
    double seconds = 0;
    bool may_fit = false;
  };

  /// The hardware must outlive it.
  RoughModel(int ranks, const Hardware& hardware) : ranks_(ranks), hardware_(hardware) {}

  /// The configs of all calls may differ only in their layout, which must be valid.
  Guess guess(const Config& config);

 private:
  /// The time and memory of some part of the model on one rank, without ZeRO, for one microbatch.
  struct Part {
    double seconds = 0;
    double weights = 0;  ///< this and the next three are bytes
    double gradients = 0;
    double optimizer = 0;
    double activations = 0;

    Part plus(double times, const Part& other) const;
  };
  struct Parts {
    Part layer;
    Part ends;                 ///< the embedding and the output head; its `activations` are all the transient memory
    double experts_share = 0;  ///< of the layer's parameters
  };
  /// The number of layers on the first, the last and the fullest pipeline rank.
  struct Layers {
    double first = 0;
    double last = 0;
    double most = 0;
  };
  struct Case;

  static double bytes_of(const Case& layout);
  double seconds_of(const Case& layout) const;
  const Parts& parts_of(const Config& config);
  const Layers& layers_of(const Config& config);
  Part simulate_whole_model(Config config, int64_t layers) const;

  int ranks_;
  const Hardware& hardware_;
  std::map<std::tuple<int64_t, int64_t, int64_t, bool, int64_t, Recompute>, Parts> parts_;
  std::map<int64_t, Layers> layers_;
};

}  // namespace lockstep
