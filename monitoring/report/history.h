#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <string>

#include "monitoring/report/series.h"

namespace lockstep {

/// What a report shows of one metrics.jsonl. Its size does not grow with the run's length.
struct History {
  struct Text {
    int64_t step = 0;
    std::string text;
  };
  struct PhaseTotal {
    double milliseconds = 0;
    std::map<int64_t, int64_t> slowest_steps;  ///< for each rank, in how many steps it was the slowest
  };

  std::map<std::string, Series, std::less<>> series;  ///< every numeric metric except the slowest ranks
  std::map<std::string, PhaseTotal, std::less<>> phases;
  int64_t timed_steps = 0;  ///< the number of steps that `phases` covers
  std::deque<Text> alerts;  ///< only the earliest and the latest, if there are very many
  int64_t alert_count = 0;
  Text expert_load;  ///< the last value of that metric
  int64_t last_step = 0;
  int64_t unreadable_lines = 0;
};

/// Reads a metrics.jsonl, which may still be growing: an incomplete last line is ignored. Failures are InputErrors.
History read_history(const std::filesystem::path& path);

/// Whether the metric is one of the norm monitor's, of which a report keeps only the peaks.
inline bool is_tensor_statistic(std::string_view name) { return name.starts_with("stats/"); }

}  // namespace lockstep
