#include "model/experts/replay.h"

#include <algorithm>

namespace lockstep {

void RoutingReplay::exchange(int64_t list, std::span<const int64_t> places, std::span<int32_t> choices) {
  if (places.empty()) return;
  const size_t each = choices.size() / places.size();
  std::vector<int32_t>& recorded = lists_[list];
  recorded.resize(std::max(recorded.size(), (std::ranges::max(places) + 1) * each));
  for (size_t token = 0; token < places.size(); ++token) {
    const std::span own = choices.subspan(token * each, each);
    const std::span theirs = std::span(recorded).subspan(places[token] * each, each);
    if (replays_ && !std::ranges::is_permutation(own, theirs)) flips_.emplace(list, places[token]);
    std::ranges::copy(replays_ ? theirs : own, (replays_ ? own : theirs).begin());
  }
}

void RoutingReplay::share(World& world) {
  std::vector<int64_t> own;
  own.reserve(lists_.size());
  for (const auto& [list, choices] : lists_) own.push_back(list);
  const std::vector<int64_t> lists = all_gather_vectors(world, own).front();
  for (const int64_t list : lists) lists_[list] = all_gather_vectors(world, lists_[list]).front();
  replays_ = true;
}

}  // namespace lockstep
