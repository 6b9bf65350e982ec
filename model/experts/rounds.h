#pragma once

#include <span>
#include <vector>

#include "parallel/grid.h"

namespace lockstep {

/// One rank's part in one round of the exchange among the expert ranks.
struct ExchangeRound {
  struct Message {
    int peer;
    Range rows;
  };

  std::vector<Message> own;     ///< rows of this rank's sorted choices, and the rank that has their expert
  std::vector<Message> guests;  ///< rows of the round's buffer, and the rank that they come from
  /// The buffer's ops::RowGroups. Its pieces are in the order by expert, then by rank, and then by leaf.
  std::vector<int32_t> offsets;

  int64_t rows() const { return offsets.back(); }
};

/// Divides the exchange into rounds, in each of which a rank's experts get at most `capacity` rows, however the tokens
/// are routed. No piece is cut, and none may be longer than that. `offsets` has each rank's ops::SortByExpert::offsets,
/// one after another. All ranks get as many rounds, and their messages match in order.
std::vector<ExchangeRound> plan_rounds(std::span<const int32_t> offsets, Axis place, int64_t experts, int64_t capacity);

}  // namespace lockstep
