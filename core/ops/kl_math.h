// The scalar part of the KL divergence, which every back end shares.
#pragma once

#include <cfloat>
#include <cmath>

#include "core/ops/loss.h"
#include "core/portable_math.h"

namespace lockstep::ops {

/// One token's summary over the whole vocabulary, from `stats` as KlDivergence takes it.
LOCKSTEP_PORTABLE inline KlSummary join_kl_shards(const KlSummary* stats, int64_t shards, int64_t tokens, int64_t token,
                                                  float temperature) {
  if (shards == 1) return stats[token];
  KlSummary whole{-FLT_MAX, -FLT_MAX, 0, 0, 0};
  for (int64_t shard = 0; shard < shards; ++shard) {
    whole.student_max = fmaxf(whole.student_max, stats[shard * tokens + token].student_max);
    whole.teacher_max = fmaxf(whole.teacher_max, stats[shard * tokens + token].teacher_max);
  }
  for (int64_t shard = 0; shard < shards; ++shard) {
    const KlSummary& part = stats[shard * tokens + token];
    if (part.teacher_sum == 0) continue;  // all padding
    const float student_shift = (part.student_max - whole.student_max) / temperature;
    const float teacher_shift = (part.teacher_max - whole.teacher_max) / temperature;
    const float teacher_factor = expf(teacher_shift);
    whole.student_sum += part.student_sum * expf(student_shift);
    whole.teacher_sum += part.teacher_sum * teacher_factor;
    whole.gap_sum += (part.gap_sum + part.teacher_sum * (teacher_shift - student_shift)) * teacher_factor;
  }
  return whole;
}

/// Σ p (log p − log q), where log p = t − max t − log(teacher_sum), and log q likewise.
LOCKSTEP_PORTABLE inline float token_kl(KlSummary whole) {
  const double teacher_sum = whole.teacher_sum;
  return static_cast<float>(whole.gap_sum / teacher_sum + portable::log(whole.student_sum / teacher_sum));
}

}  // namespace lockstep::ops
