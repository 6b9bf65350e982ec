// The KL divergence of a student's logits from a teacher's, over one shard of the vocabulary, with a block for each
// token.
#include "core/cuda/logit_rows.cuh"
#include "core/ops/kl_math.h"

namespace lockstep::cuda {
namespace {

/// The second pass over the two rows finds them in L2.
__global__ void __launch_bounds__(kMostRowThreads)
    kl_stats(Shard student, Rows teacher, float coldness, ops::KlSummary* stats) {
  const int64_t token = blockIdx.x;
  const Range ids{0, student.vocabulary.size()};
  float student_max = -FLT_MAX;
  float teacher_max = -FLT_MAX;
  for_each_pack(ids, threadIdx.x, blockDim.x, [&](Lanes at) {
    const Pack s = at.only(student.logits.get(token, at), -FLT_MAX);
    const Pack t = at.only(teacher.get(token, at), -FLT_MAX);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      student_max = fmaxf(student_max, s[i]);
      teacher_max = fmaxf(teacher_max, t[i]);
    }
  });
  ops::KlSummary sums{row_reduce(student_max, -FLT_MAX, Max()), row_reduce(teacher_max, -FLT_MAX, Max()), 0, 0, 0};
  for_each_pack(ids, threadIdx.x, blockDim.x, [&](Lanes at) {
    const Pack of_student = student.logits.get(token, at);
    const Pack of_teacher = teacher.get(token, at);
    const Pack s = Pack::of([&](int i) { return (of_student[i] - sums.student_max) * coldness; });
    const Pack t = Pack::of([&](int i) { return (of_teacher[i] - sums.teacher_max) * coldness; });
    const Pack p = at.only(Pack::of([&](int i) { return exp_of(t[i]); }));
    sums.student_sum += at.only(Pack::of([&](int i) { return exp_of(s[i]); })).sum();
    sums.teacher_sum += p.sum();
    sums.gap_sum += at.only(Pack::of([&](int i) { return p[i] * (t[i] - s[i]); })).sum();
  });
  sums.student_sum = row_reduce(sums.student_sum, 0, Add());
  sums.teacher_sum = row_reduce(sums.teacher_sum, 0, Add());
  sums.gap_sum = row_reduce(sums.gap_sum, 0, Add());
  if (threadIdx.x == 0) stats[token] = sums;
}

struct KlGradient {
  bool is_wanted;
  float scale;
};

__global__ void __launch_bounds__(kMostRowThreads)
    kl_divergence(Shard student, Rows teacher, float temperature, const ops::KlSummary* stats, int64_t shards,
                  float* losses, KlGradient gradient) {
  const int64_t token = blockIdx.x;
  const ops::KlSummary whole = ops::join_kl_shards(stats, shards, teacher.rows(), token, temperature);
  const bool has_label = student.labels[token] >= 0;
  if (threadIdx.x == 0) losses[token] = has_label ? ops::token_kl(whole) : 0;
  if (!gradient.is_wanted) return;
  const float coldness = 1 / temperature;
  const float of_q = gradient.scale * coldness / whole.student_sum;
  const float of_p = gradient.scale * coldness / whole.teacher_sum;
  const int64_t live = has_label ? student.vocabulary.size() : 0;
  for_each_pack({0, teacher.cols()}, threadIdx.x, blockDim.x, [&](Lanes at) {
    const Pack s = student.logits.get(token, at);
    const Pack t = teacher.get(token, at);
    const auto live_lanes = static_cast<int>(live - at.first);  // a vocabulary fits 32 bits
    teacher.set(token, at, Pack::of([&](int i) {
                  return i < live_lanes ? exp_of((s[i] - whole.student_max) * coldness) * of_q -
                                              exp_of((t[i] - whole.teacher_max) * coldness) * of_p
                                        : 0.0F;
                }));
  });
}

}  // namespace

void run(const ops::KlStats& op, const Queue& queue) {
  const ops::LogitPair& pair = op.logits;
  launch(kl_stats, block_for_each_row(pair.teacher), queue.stream, Shard(pair.student), Rows(pair.teacher),
         1 / pair.temperature, op.stats.data<ops::KlSummary>());
}

void run(const ops::KlDivergence& op, const Queue& queue) {
  const ops::LogitPair& pair = op.logits;
  launch(kl_divergence, block_for_each_row(pair.teacher), queue.stream, Shard(pair.student), Rows(pair.teacher),
         pair.temperature, op.stats.data<ops::KlSummary>(), op.stats.rows() / pair.teacher.rows(),
         op.losses.data<float>(), KlGradient{op.gradient, op.scale});
}

}  // namespace lockstep::cuda
