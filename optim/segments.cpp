#include "optim/segments.h"

namespace lockstep {
namespace {

/// Collects the ascending ranges of flat positions that have some kind of state, and packs them one after another.
class StateLayout {
 public:
  /// Returns where the state of `flat` starts. It is aligned as the position is, for the kernels' vector accesses.
  int64_t add(Range flat) {
    constexpr int64_t kAlignment = 8;
    const Range aligned{flat.begin / kAlignment * kAlignment, round_up(flat.end, kAlignment)};
    if (ranges_.empty() || aligned.begin > ranges_.back().end) ranges_.push_back({aligned.begin, aligned.begin});
    size_ += aligned.end - std::exchange(ranges_.back().end, aligned.end);
    return size_ - (aligned.end - flat.begin);
  }
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
  int64_t size_ = 0;
};

}  // namespace

OwnedSegments::OwnedSegments(const ParameterTable& table, UpdateRules rules) : rules_(std::move(rules)) {
  StateLayout means;
  StateLayout variances;
  std::vector<ops::Segment> segments;
  std::vector<Range> rows;
  for (const Range& flat : table.owned()) {
    const int64_t first_row = std::ssize(segments);
    int64_t chunks = 0;
    for (const Parameter& parameter : table.parameters()) {
      const Range own = parameter.slot.flat().overlap(flat);
      if (own.size() == 0) continue;
      const ops::UpdateRule& rule = rule_of(parameter.spec.name);
      segments.push_back({.offset = own.begin - flat.begin,
                          .size = own.size(),
                          .first_chunk = chunks,
                          .counts = table.counts_in_norms(parameter) ? 1 : 0,
                          .mean_offset = rule.has_mean() ? means.add(own) : 0,
                          .variance_offset = rule.has_variance() ? variances.add(own) : 0,
                          .rule = rule});
      parameters_.push_back({&parameter, ceil_div(own.size(), ops::Segment::kChunkSize)});
      chunks += parameters_.back().chunks;
    }
    rows.push_back({first_row, std::ssize(segments)});
    ranges_.push_back({flat, {.chunks = chunks}});
    chunks_ += chunks;
  }
  with_a_mean_ = means.ranges();
  with_a_variance_ = variances.ranges();

  Backend& backend = table.backend();
  rows_ = backend.allocate({"parameter table", MemoryCategory::optimizer}, DType::int64, std::ssize(segments),
                           ops::Segment::kFields);
  if (!segments.empty()) backend.upload(segments.data(), rows_);
  for (size_t i = 0; i < rows.size(); ++i) ranges_[i].segments.rows = rows_.slice_rows(rows[i].begin, rows[i].size());
}

}  // namespace lockstep
