#include "model/experts/rounds.h"

#include <numeric>
#include <utility>

namespace lockstep {
namespace {

/// Adds rows to the last message if they `continue` it, and otherwise starts one.
void add_to(std::vector<ExchangeRound::Message>& messages, int peer, Range rows, bool continues) {
  if (continues) {
    messages.back().rows.end = rows.end;
  } else {
    messages.push_back({peer, rows});
  }
}

}  // namespace

std::vector<ExchangeRound> plan_rounds(std::span<const int32_t> offsets, Axis place, int64_t experts,
                                       int64_t capacity) {
  const int64_t stride = std::ssize(offsets) / place.size;
  const int64_t pieces = stride - 1;  // that a rank sends, and as many that it gets
  const int64_t leaves = pieces / experts;
  std::vector<ExchangeRound> rounds;
  for (int host = 0; host < place.size; ++host) {
    size_t number = 0;
    int64_t filled = 0;
    int64_t last_run = -1;  // a run is the pieces from one rank for one expert, which are adjacent on both ranks
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t run = piece / leaves;
      const auto source = static_cast<int>(run % place.size);
      const int64_t expert = Axis{host, place.size}.share_of(experts).begin + run / place.size;
      const int64_t first = source * stride + expert * leaves + piece % leaves;
      const Range rows{offsets[first], offsets[first + 1]};
      if (rows.size() == 0) continue;
      if (filled + rows.size() > capacity) {
        ++number;
        filled = 0;
      }
      if (number == rounds.size()) rounds.push_back({.offsets = std::vector<int32_t>(stride)});
      ExchangeRound& round = rounds[number];
      const bool continues = std::exchange(last_run, run) == run && filled > 0;
      if (source == place.rank) add_to(round.own, host, rows, continues);
      if (host == place.rank) {
        add_to(round.guests, source, {filled, filled + rows.size()}, continues);
        round.offsets[piece + 1] = static_cast<int32_t>(rows.size());
      }
      filled += rows.size();
    }
  }
  for (ExchangeRound& round : rounds)
    std::partial_sum(round.offsets.begin(), round.offsets.end(), round.offsets.begin());
  return rounds;
}

}  // namespace lockstep
