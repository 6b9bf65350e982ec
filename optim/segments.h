#pragma once

#include <map>
#include <string>
#include <vector>

#include "parallel/sharding/parameters.h"

namespace lockstep {

/// The rule of each of the whole model's parameters that has a gradient, by name.
using UpdateRules = std::map<std::string, ops::UpdateRule>;

/// What this rank updates, in the form that the multi-tensor kernels take: for each of the table's owned ranges, a
/// table on the device with one segment for each parameter in that range.
class OwnedSegments {
 public:
  struct OwnedRange {
    Range flat;
    ops::SegmentTable segments;
  };
  struct ParameterChunks {
    const Parameter* parameter;
    int64_t chunks;
  };

  /// The table must have allocated its weights, and must outlive this object.
  OwnedSegments(const ParameterTable& table, UpdateRules rules);

  const ops::UpdateRule& rule_of(const std::string& parameter) const { return rules_.at(parameter); }
  const std::vector<OwnedRange>& ranges() const { return ranges_; }
  /// The parameter and the number of chunks of each segment, over all the ranges in order.
  const std::vector<ParameterChunks>& parameters() const { return parameters_; }
  int64_t chunks() const { return chunks_; }
  /// The flat positions for which the optimizer keeps a mean, and a variance. The segments' offsets are those of a
  /// FlatBuffer that holds these ranges.
  const std::vector<Range>& with_a_mean() const { return with_a_mean_; }
  const std::vector<Range>& with_a_variance() const { return with_a_variance_; }

 private:
  UpdateRules rules_;
  Buffer rows_;
  std::vector<OwnedRange> ranges_;
  std::vector<ParameterChunks> parameters_;
  int64_t chunks_ = 0;
  std::vector<Range> with_a_mean_;
  std::vector<Range> with_a_variance_;
};

}  // namespace lockstep
