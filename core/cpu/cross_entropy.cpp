// Cross entropy and the statistics of predictions, over one shard of the vocabulary. Each thread takes a range of
// tokens; one thread then adds the losses in token order.
#include "core/ops/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

float largest_of_first(const Row& logits, int64_t count) {
  Real largest = -FLT_MAX;
  for_each_vector(count, [&](Lanes at) HWY_ATTR { largest = max_of(largest, at.only(logits[at], -FLT_MAX)); });
  return max_lane(largest);
}

ops::LogitSummary summarize_logits(const ops::LogitShard& shard, int64_t token) {
  const Row logits(shard.logits, token);
  const float max = largest_of_first(logits, shard.vocabulary.size());
  const double sum = long_sum(shard.vocabulary.size(), [&](Lanes at) HWY_ATTR { return exp_of(logits[at] - max); });

  const int32_t label = shard.labels.data<int32_t>()[token];
  const float target = shard.vocabulary.contains(label) ? sum_lanes(logits[{label - shard.vocabulary.begin, 1}]) : 0;
  return {max, static_cast<float>(sum), target};
}

void write_logit_gradients(const ops::CrossEntropy& op, int64_t token, ops::LogitSummary whole) {
  const ops::LogitShard& shard = op.shard;
  const Row logits(shard.logits, token);
  const int32_t label = shard.labels.data<int32_t>()[token];
  const float scale = op.weights ? op.scale * op.weights.data<float>()[token] : op.scale;
  const float weight = ops::softmax_weight(whole, scale, op.z_weight);
  const int64_t live = label >= 0 ? shard.vocabulary.size() : 0;
  for_each_vector(live, [&](Lanes at) HWY_ATTR { logits.set(at, exp_of(logits[at] - whole.max) * weight); });
  for_each_vector(shard.logits.cols() - live, [&](Lanes at) HWY_ATTR { logits.set(at + live, Real()); });
  if (shard.vocabulary.contains(label)) {
    // The label's gradient is recomputed: subtracting from a probability already rounded to bf16 would lose the small
    // gradient of a confidently predicted token.
    logits.set({label - shard.vocabulary.begin, 1}, mul_add(exp_of(whole.target - whole.max), weight, -scale));
  }
}

void logit_stats(const ops::LogitStats& op, const Tensor& /*workspace*/) {
  for_each_row(op.shard.logits, [&](int64_t token) HWY_ATTR {
    *op.stats.data<ops::LogitSummary>(token) = summarize_logits(op.shard, token);
  });
}

void cross_entropy(const ops::CrossEntropy& op, const Tensor& /*workspace*/) {
  const ops::LogitShard& shard = op.shard;
  const int64_t tokens = shard.logits.rows();
  const auto summary = [&](int64_t token) HWY_ATTR {
    return ops::join_shards(op.stats.data<ops::LogitSummary>(), op.stats.rows() / tokens, tokens, token);
  };
  for_each_row(shard.logits, [&](int64_t token) HWY_ATTR {
    if (op.computes_stats) *op.stats.data<ops::LogitSummary>(token) = summarize_logits(shard, token);
    if (op.gradient) write_logit_gradients(op, token, summary(token));
  });
  for (int64_t token = 0; token < tokens; ++token) {
    const bool has_label = shard.labels.data<int32_t>()[token] >= 0;
    const float loss = has_label ? ops::token_loss(summary(token)) : 0;
    if (op.loss_sum) *op.loss_sum.data<double>() += loss;
    if (op.losses) op.losses.data<float>()[token] = loss;
    if (!op.z_sum && !op.z_losses) continue;
    const float z_loss = has_label ? ops::token_z_loss(summary(token)) : 0;
    if (op.z_sum) *op.z_sum.data<double>() += z_loss;
    if (op.z_losses) op.z_losses.data<float>()[token] = z_loss;
  }
}

void prediction_stats(const ops::PredictionStats& op, const Tensor& /*workspace*/) {
  const Range ids = op.shard.vocabulary;
  for_each_row(op.shard.logits, [&](int64_t token) HWY_ATTR {
    const Row logits(op.shard.logits, token);
    const int32_t label = op.shard.labels.data<int32_t>()[token];
    const int64_t count = label >= 0 ? ids.size() : 0;
    const float max = largest_of_first(logits, count);
    const auto sum_of = [&](const auto& term) HWY_ATTR { return static_cast<float>(long_sum(count, term)); };
    *op.stats.data<ops::PredictionSummary>(token) = {
        max,
        largest_of_first(logits, std::clamp<int64_t>(label - ids.begin, 0, count)),
        ids.contains(label) ? sum_lanes(logits[{label - ids.begin, 1}]) : -FLT_MAX,
        sum_of([&](Lanes at) HWY_ATTR { return logits[at]; }),
        sum_of([&](Lanes at) HWY_ATTR { return exp_of(logits[at] - max); }),
        sum_of([&](Lanes at) HWY_ATTR { return exp_of(logits[at] - max) * (logits[at] - max); })};
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::LogitStats, logit_stats)
LOCKSTEP_DISPATCH(ops::CrossEntropy, cross_entropy)
LOCKSTEP_DISPATCH(ops::PredictionStats, prediction_stats)

}  // namespace lockstep::cpu
#endif
