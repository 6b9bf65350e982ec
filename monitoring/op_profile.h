#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/ops.h"

namespace lockstep {

/// The time that each kind of op took over some steps.
class OpProfile {
 public:
  void add(const Op& op, double seconds);
  /// A table for an average step, the costliest first. `seconds` is all the steps' time, outside ops too.
  std::vector<std::string> lines(int64_t steps, double seconds) const;

 private:
  struct Total {
    int64_t calls = 0;
    double seconds = 0;
    double flops = 0;  ///< only of products
  };
  std::map<std::string_view, Total> totals_;
};

}  // namespace lockstep
