#include "optim/segments.h"

namespace lockstep {
namespace {

bool has_weight_decay(ParameterRole role) { return role != ParameterRole::vector; }

}  // namespace

OwnedSegments::OwnedSegments(const ParameterTable& table) {
  std::vector<ops::Segment> segments;
  std::vector<Range> rows;
  for (const Range& flat : table.owned()) {
    const int64_t first_row = std::ssize(segments);
    int64_t chunks = 0;
    for (const Parameter& parameter : table.parameters()) {
      const Range own = parameter.slot.flat().overlap(flat);
      if (own.size() == 0) continue;
      segments.push_back({.offset = own.begin - flat.begin,
                          .size = own.size(),
                          .first_chunk = chunks,
                          .decays = has_weight_decay(parameter.spec.role) ? 1 : 0,
                          .counts = table.counts_in_norms(parameter) ? 1 : 0});
      parameters_.push_back({&parameter, ceil_div(own.size(), ops::Segment::kChunkSize)});
      chunks += parameters_.back().chunks;
    }
    rows.push_back({first_row, std::ssize(segments)});
    ranges_.push_back({flat, {.chunks = chunks}});
    chunks_ += chunks;
  }

  Backend& backend = table.backend();
  rows_ = backend.allocate({"parameter table", MemoryCategory::optimizer}, DType::int64, std::ssize(segments),
                           ops::Segment::kFields);
  if (!segments.empty()) backend.upload(segments.data(), rows_);
  for (size_t i = 0; i < rows.size(); ++i) ranges_[i].segments.rows = rows_.slice_rows(rows[i].begin, rows[i].size());
}

}  // namespace lockstep
