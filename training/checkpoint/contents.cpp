#include "training/checkpoint/contents.h"

#include <algorithm>
#include <cmath>

#include "core/io/checksum.h"

namespace lockstep {
namespace {

TensorSummary summarize(const WeightSource& tensors, TensorSummary summary) {
  const int64_t rows = summary.shape.size() == 2 ? summary.shape[0] : 1;
  const int64_t cols = summary.shape.back();
  const int64_t rows_at_a_time = ceil_div(kMiB, cols);
  Checksum checksum;
  summary.min = INFINITY;
  summary.max = -INFINITY;
  for (int64_t row = 0; row < rows; row += rows_at_a_time) {
    const std::vector<float> values =
        tensors.read(summary.name, {row, std::min(row + rows_at_a_time, rows)}, {0, cols});
    checksum.add(std::as_bytes(std::span(values)));
    for (const double value : values) {
      summary.min = std::min(summary.min, value);
      summary.max = std::max(summary.max, value);
      summary.mean += value;
      summary.norm += value * value;
    }
  }
  summary.mean /= static_cast<double>(rows * cols);
  summary.norm = std::sqrt(summary.norm);
  summary.checksum = checksum.text();
  return summary;
}

}  // namespace

std::vector<TensorSummary> summarize_tensors(const Checkpoint& checkpoint) {
  std::vector<std::string> kinds;
  for (const ShardFile& file : checkpoint.manifest().files) {
    if (!file.pieces.empty() && std::ranges::count(kinds, file.kind) == 0) kinds.push_back(file.kind);
  }
  std::vector<TensorSummary> summaries;
  for (const std::string& kind : kinds) {
    const std::shared_ptr<const WeightSource> tensors = weights_in(checkpoint, kind);
    for (const auto& [name, shape] : tensors->shapes()) {
      summaries.push_back(summarize(*tensors, {kind, name, shape}));
    }
  }
  return summaries;
}

}  // namespace lockstep
