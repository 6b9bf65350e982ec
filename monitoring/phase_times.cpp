#include "monitoring/phase_times.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {

PhaseTimes::PhaseTimes(Job& job, const PhaseSeconds& before, const PhaseSeconds& after, int64_t steps)
    : names_ranks_(job.size() > 1) {
  PhaseSeconds own{};
  std::ranges::transform(after, before, own.begin(), std::minus());
  const std::vector<PhaseSeconds> ranks = all_gather_values(job, own);
  for (size_t phase = 0; phase < own.size(); ++phase) {
    const auto slowest = std::ranges::max_element(ranks, {}, [&](const PhaseSeconds& rank) { return rank[phase]; });
    const double milliseconds = 1e3 * (*slowest)[phase] / static_cast<double>(steps);
    if (milliseconds > 0) entries_.push_back({kPhaseNames[phase], milliseconds, slowest - ranks.begin()});
  }
}

std::vector<Metric> PhaseTimes::metrics() const {
  std::vector<Metric> metrics;
  for (const auto& [phase, milliseconds, rank] : entries_) {
    metrics.push_back({fmt::format("time/{}_ms", phase), milliseconds});
    metrics.push_back({fmt::format("time/{}_slowest_rank", phase), rank});
  }
  return metrics;
}

std::string PhaseTimes::summary() const {
  std::string text;
  for (const auto& [phase, milliseconds, rank] : entries_) {
    text += fmt::format("{}{} {:.{}f}", text.empty() ? "" : ", ", phase, milliseconds, milliseconds < 10 ? 2 : 1);
    if (names_ranks_) text += fmt::format(" (rank {})", rank);
  }
  return text;
}

}  // namespace lockstep
