// The scalar parts of ops, which every back end shares. The per-element parts are in element_math.inc.
#pragma once

#include <cfloat>
#include <cmath>

#include "core/ops/op.h"

namespace lockstep::ops {

/// log₂ of the scale for FP8 current scaling, from the fp32 bits of the amax and of the format's largest value.
/// Subtracting the bits borrows from the exponent exactly when the amax has the larger fraction, which rounds down.
LOCKSTEP_PORTABLE inline int current_scale_exponent(int32_t amax_bits, int32_t largest_bits) {
  constexpr int kLimit = 60;  // within it, multiplying two unscales stays inside fp32's range
  if (amax_bits == 0 || amax_bits >= 0x7F800000) return 0;
  const int exponent = (largest_bits - amax_bits) >> 23;
  return exponent < -kLimit ? -kLimit : exponent > kLimit ? kLimit : exponent;
}

LOCKSTEP_PORTABLE inline Summary summary_of(double value) {
  return {1, value, value, value, fabs(value), value * value};
}

LOCKSTEP_PORTABLE inline Summary join_summaries(const Summary& a, const Summary& b) {
  if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
  return {a.count + b.count, fmin(a.min, b.min),    fmax(a.max, b.max),
          a.sum + b.sum,     a.sum_abs + b.sum_abs, a.sum_squares + b.sum_squares};
}

inline constexpr uint32_t kScrambler = 0x9E3779B1U;  ///< odd, so that multiplying by it can be undone

/// Checksum's hash of one element. Every step is invertible, so unequal elements stay unequal; and it is not linear, so
/// small changes to several elements do not cancel.
LOCKSTEP_PORTABLE inline uint32_t scramble(uint32_t bits) {
  const uint32_t spread = (~bits ^ bits >> 16U) * kScrambler;
  return spread ^ spread >> 15U;
}

LOCKSTEP_PORTABLE inline uint64_t checksum_term(uint32_t bits, int64_t index) {
  return scramble(bits) * static_cast<uint64_t>(2 * index + 1);
}

/// One token's summary over the whole vocabulary, from `stats` as CrossEntropy takes it.
LOCKSTEP_PORTABLE inline LogitSummary join_shards(const LogitSummary* stats, int64_t shards, int64_t tokens,
                                                  int64_t token) {
  LogitSummary whole{-FLT_MAX, 0, 0};
  for (int64_t shard = 0; shard < shards; ++shard) whole.max = fmaxf(whole.max, stats[shard * tokens + token].max);
  for (int64_t shard = 0; shard < shards; ++shard) {
    const LogitSummary& part = stats[shard * tokens + token];
    whole.sum_exp += part.sum_exp * expf(part.max - whole.max);
    whole.target += part.target;
  }
  return whole;
}

LOCKSTEP_PORTABLE inline float token_loss(LogitSummary whole) {
  return static_cast<float>(portable::log(whole.sum_exp)) + (whole.max - whole.target);
}

LOCKSTEP_PORTABLE inline float log_sum_exp(LogitSummary whole) {
  return static_cast<float>(portable::log(whole.sum_exp)) + whole.max;
}

LOCKSTEP_PORTABLE inline float token_z_loss(LogitSummary whole) {
  const float lse = log_sum_exp(whole);
  return lse * lse;
}

/// The factor that turns exp(logit − max) into the softmax's part of that logit's gradient.
LOCKSTEP_PORTABLE inline float softmax_weight(LogitSummary whole, float scale, float z_weight) {
  return (z_weight == 0 ? scale : scale * (1 + 2 * z_weight * log_sum_exp(whole))) / whole.sum_exp;
}

/// Up to Segment::kChunkSize elements of the flat buffers, with what their segment says of them.
struct Chunk {
  Range elements;
  bool counts;
  int64_t mean_offset;
  int64_t variance_offset;
  UpdateRule rule;

  /// The elements that the gradient norm includes.
  LOCKSTEP_PORTABLE Range in_the_norm() const {
    return counts && rule.method != UpdateMethod::frozen ? elements : Range{elements.begin, elements.begin};
  }
};

/// Finds chunk number `chunk` among `count` segments, by binary search.
LOCKSTEP_PORTABLE inline Chunk find_chunk(const Segment* segments, int64_t count, int64_t chunk) {
  int64_t low = 0;  // ends as the last segment that starts at or before the chunk, which skips empty ones
  for (int64_t high = count; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (segments[middle].first_chunk <= chunk ? low : high) = middle;
  }
  const Segment& segment = segments[low];
  const int64_t skipped = (chunk - segment.first_chunk) * Segment::kChunkSize;
  const int64_t left = segment.size - skipped;
  const int64_t begin = segment.offset + skipped;
  return {{begin, begin + (left < Segment::kChunkSize ? left : Segment::kChunkSize)},
          segment.counts != 0,
          segment.mean_offset + skipped,
          segment.variance_offset + skipped,
          segment.rule};
}

LOCKSTEP_PORTABLE inline StepSizes step_sizes(const UpdateRule& rule, double lr, const AdamCoefficients& adam) {
  const double rate = lr * rule.lr_scale;
  return {static_cast<float>(rule.method == UpdateMethod::muon ? rate * rule.muon_scale : rate / adam.mean_correction),
          static_cast<float>(1 - rate * rule.weight_decay)};
}

/// The exponent of NormPart::sum. The maximum norm needs no sum, but keeps one to notice a NaN.
LOCKSTEP_PORTABLE inline double summed_power(double p) { return p > DBL_MAX ? 2.0 : p; }

LOCKSTEP_PORTABLE inline NormPart join_parts(NormPart a, NormPart b, double p) {
  const NormPart& larger = a.max < b.max ? b : a;
  const NormPart& smaller = a.max < b.max ? a : b;
  const double ratio = larger.max > 0 ? smaller.max / larger.max : 1.0;

  return {larger.max, larger.sum + smaller.sum * portable::pow(ratio, summed_power(p)), a.zeros + b.zeros};
}

LOCKSTEP_PORTABLE inline ClipResult clip_result(const NormPart* parts, int64_t count, double p, double max_norm,
                                                double loss_scale) {
  NormPart whole{0, 0, 0};
  for (int64_t i = 0; i < count; ++i) whole = join_parts(whole, parts[i], p);
  // 0 × sum carries a NaN into the maximum norm.
  const double scaled = p > DBL_MAX ? whole.max + 0.0 * whole.sum : whole.max * portable::pow(whole.sum, 1.0 / p);
  const double norm = scaled / loss_scale;
  return {norm, (max_norm > 0 ? fmin(1.0, max_norm / (norm + 1e-6)) : 1.0) / loss_scale, whole.zeros};
}

/// False for infinity and NaN.
LOCKSTEP_PORTABLE inline bool is_usable_norm(double norm) { return norm <= DBL_MAX; }

/// log(exp(a) + exp(b)).
LOCKSTEP_PORTABLE inline double log_add_exp(double a, double b) {
  return (a > b ? a : b) + portable::log(1 + portable::exp(-fabs(a - b)));
}

/// The first key that the query at `position` sees, under its document mask and a sliding window (0: none).
LOCKSTEP_PORTABLE inline int64_t first_key_in_window(int64_t first_visible, int64_t position, int64_t window) {
  return window > 0 && position + 1 - window > first_visible ? position + 1 - window : first_visible;
}

}  // namespace lockstep::ops
