// The KL divergence of a student's logits from a teacher's, over one shard of the vocabulary. Each thread takes a range
// of tokens.
#include "core/ops/kl_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/kl_divergence.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

ops::KlSummary summarize_pair(const ops::LogitPair& pair, int64_t token) {
  const Row student(pair.student.logits, token);
  const Row teacher(pair.teacher, token);
  const int64_t count = pair.student.vocabulary.size();
  Real largest_student = -FLT_MAX;
  Real largest_teacher = -FLT_MAX;
  for_each_vector(count, [&](Lanes at) HWY_ATTR {
    largest_student = max_of(largest_student, at.only(student[at], -FLT_MAX));
    largest_teacher = max_of(largest_teacher, at.only(teacher[at], -FLT_MAX));
  });
  const float student_max = max_lane(largest_student);
  const float teacher_max = max_lane(largest_teacher);
  const float coldness = 1 / pair.temperature;
  const auto s = [&](Lanes at) HWY_ATTR { return (student[at] - student_max) * coldness; };
  const auto t = [&](Lanes at) HWY_ATTR { return (teacher[at] - teacher_max) * coldness; };
  return {student_max, teacher_max,
          static_cast<float>(long_sum(count, [&](Lanes at) HWY_ATTR { return exp_of(s(at)); })),
          static_cast<float>(long_sum(count, [&](Lanes at) HWY_ATTR { return exp_of(t(at)); })),
          static_cast<float>(long_sum(count, [&](Lanes at) HWY_ATTR { return exp_of(t(at)) * (t(at) - s(at)); }))};
}

void write_kl_gradients(const ops::KlDivergence& op, int64_t token, ops::KlSummary whole, int64_t live) {
  const Row student(op.logits.student.logits, token);
  const Row teacher(op.logits.teacher, token);
  const float coldness = 1 / op.logits.temperature;
  const float of_q = op.scale * coldness / whole.student_sum;
  const float of_p = op.scale * coldness / whole.teacher_sum;
  for_each_vector(live, [&](Lanes at) HWY_ATTR {
    teacher.set(at, exp_of((student[at] - whole.student_max) * coldness) * of_q -
                        exp_of((teacher[at] - whole.teacher_max) * coldness) * of_p);
  });
  for_each_vector(op.logits.teacher.cols() - live, [&](Lanes at) HWY_ATTR { teacher.set(at + live, Real()); });
}

void kl_stats(const ops::KlStats& op, const Tensor& /*workspace*/) {
  for_each_row(op.logits.teacher, [&](int64_t token) HWY_ATTR {
    *op.stats.data<ops::KlSummary>(token) = summarize_pair(op.logits, token);
  });
}

void kl_divergence(const ops::KlDivergence& op, const Tensor& /*workspace*/) {
  const ops::LogitShard& student = op.logits.student;
  const int64_t tokens = student.logits.rows();
  for_each_row(student.logits, [&](int64_t token) HWY_ATTR {
    const ops::KlSummary whole = ops::join_kl_shards(op.stats.data<ops::KlSummary>(), op.stats.rows() / tokens, tokens,
                                                     token, op.logits.temperature);
    const bool has_label = student.labels.data<int32_t>()[token] >= 0;
    op.losses.data<float>()[token] = has_label ? ops::token_kl(whole) : 0;
    if (op.gradient) write_kl_gradients(op, token, whole, has_label ? student.vocabulary.size() : 0);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::KlStats, kl_stats)
LOCKSTEP_DISPATCH(ops::KlDivergence, kl_divergence)

}  // namespace lockstep::cpu
#endif
