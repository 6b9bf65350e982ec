// RoundToFp8. Each thread takes a range of groups. FP8 on a CPU is for studying the numerics, so this is not
// vectorised.
#include <algorithm>
#include <mutex>

#include "core/cpu/kernels.h"
#include "core/cpu/threads.h"
#include "core/ops/bitwise_math.h"

namespace lockstep::cpu {

void run(const ops::RoundToFp8& op, const Tensor& /*workspace*/) {
  const ops::Fp8Groups groups(op);
  const ops::Fp8Rounding round(op.format);
  // Rounds one group, and returns the bits of its amax.
  const auto round_group = [&](const ops::Fp8Groups::Group& group) {
    const auto for_each_value = [&](const auto& body) {
      for (int64_t row = group.rows.begin; row < group.rows.end; ++row) {
        for (int64_t col = group.cols.begin; col < group.cols.end; ++col)
          body(static_cast<float>(op.in.data<BFloat16>(row)[col]), op.out.data<BFloat16>(row)[col]);
      }
    };
    uint32_t amax = 0;
    for_each_value([&](float value, BFloat16& /*out*/) { amax = std::max(amax, ops::magnitude_of(value)); });
    const int exponent = round.exponent_for(op.scale.data<float>(), amax);
    for_each_value([&](float value, BFloat16& out) { out = BFloat16(round(value, exponent)); });
    return amax;
  };
  std::mutex mutex;
  const auto round_groups = [&](Range part) {
    uint32_t amax = 0;
    for (int64_t index = part.begin; index < part.end; ++index) amax = std::max(amax, round_group(groups.at(index)));
    if (!op.amax) return;
    const std::lock_guard lock(mutex);
    *op.amax.data<float>() = std::bit_cast<float>(std::max(amax, ops::magnitude_of(*op.amax.data<float>())));
  };
  parallel_for(groups.count(), groups.by_columns ? op.leaves.length : op.in.cols(), round_groups, Subnormals::keep);
}

}  // namespace lockstep::cpu
