#pragma once

#include <string>
#include <vector>

#include "training/trainer.h"

namespace lockstep {

/// Checksums of a trainer's whole state, which no layout changes: the same values give the same checksums however they
/// are sharded. They detect accidents, and are no defence against someone who forges a state.
struct StateChecksums {
  struct Entry {
    std::string name;  ///< such as "exp_avg of model.norm.weight"
    uint64_t checksum;
    bool operator==(const Entry&) const = default;
  };
  /// Each tensor of each kind, in the order of the forward pass, and then the small named state.
  std::vector<Entry> entries;

  /// All of them in one, as 16 hexadecimal digits.
  std::string digest() const;
};

/// Collective over `world`, and waits for the device. Every rank gets the same result.
StateChecksums checksum_state(Trainer& trainer, World& world);

}  // namespace lockstep
