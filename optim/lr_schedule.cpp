#include "optim/lr_schedule.h"

#include <algorithm>
#include <cmath>

#include "core/portable_math.h"

namespace lockstep {

double LrSchedule::at(int64_t step) const {
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  if (step <= warmup_steps) return peak * ratio(step, warmup_steps);
  if (style == DecayStyle::constant) return peak;
  if (step > decay_end) return floor;
  if (style == DecayStyle::inverse_square_root) {
    return std::max(floor, peak * std::sqrt(ratio(std::max<int64_t>(warmup_steps, 1), step)));
  }

  const int64_t start = style == DecayStyle::wsd ? std::max(warmup_steps, decay_end - wsd_decay_steps) : warmup_steps;
  if (step <= start) return peak;
  const double progress = ratio(step - start, decay_end - start);
  const double left =
      style == DecayStyle::cosine ? 0.5 * (1 + portable::cos_sin_of_turns(progress / 2).cos) : 1 - progress;
  return floor + (peak - floor) * left;
}

}  // namespace lockstep
