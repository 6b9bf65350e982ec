#pragma once

#include "data/batches.h"
#include "parallel/timeline.h"
#include "parallel/world.h"
#include "training/config/config.h"

namespace lockstep {

/// One rank's config, world, back end, place in the parallel grid and timeline. The world and the back end must outlive
/// the context, and the context must outlive everything that it is passed to.
struct RankContext {
  /// The config must be fully resolved.
  RankContext(Config resolved, World& all_ranks, Backend& device)
      : config(std::move(resolved)),
        world(all_ranks),
        backend(device),
        grid(make_grid(config, world.place())),
        timeline(backend) {
    backend.set_bitwise(config.run.bitwise);
  }
  RankContext(const RankContext&) = delete;
  RankContext& operator=(const RankContext&) = delete;

  /// This rank's data-parallel share of a global batch of this shape or, without one, of the config's full size.
  BatchShare batch_share(const BatchShape& shape) const {
    return {grid.data().share_of(shape.samples), config.training.micro_batch_size, shape.seq_length,
            sequences_per_sample(config)};
  }
  BatchShare batch_share() const { return batch_share({config.training.global_batch_size, config.data.seq_length}); }

  const Config config;
  World& world;
  Backend& backend;
  const Grid grid;
  Timeline timeline;
};

}  // namespace lockstep
