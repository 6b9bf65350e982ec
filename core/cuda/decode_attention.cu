// One new token's attention to a KV cache, with a block for each head.
#include <cfloat>

#include "core/cuda/device.cuh"

namespace lockstep::cuda {
namespace {

struct DecodeProblem {
  Rows q;
  Rows k;
  Rows v;
  Rows out;
  int64_t head_size;
  int64_t group;  ///< query heads for each KV head
  float scale;
  float soft_cap;
  float* lse;
};

/// Each thread takes every kBlock-th key, and alone touches those keys' entries of `all_scores`.
__global__ void decode_attention(DecodeProblem p, float* all_scores) {
  const int64_t keys = p.k.rows();
  const int64_t q_first = blockIdx.x * p.head_size;
  const int64_t kv_first = blockIdx.x / p.group * p.head_size;
  float* scores = all_scores + blockIdx.x * keys;

  float max = -FLT_MAX;
  for (int64_t key = threadIdx.x; key < keys; key += kBlock) {
    float sum = 0;
    for_each_pack({0, p.head_size}, 0, 1,
                  [&](Lanes at) { sum += (p.q.get(0, at + q_first) * p.k.get(key, at + kv_first)).sum(); });
    scores[key] = p.soft_cap > 0 ? tanh_of(sum * p.scale / p.soft_cap) * p.soft_cap : sum * p.scale;
    max = fmaxf(max, scores[key]);
  }
  max = block_reduce(max, Max());
  float total = 0;
  for (int64_t key = threadIdx.x; key < keys; key += kBlock) total += scores[key] = exp_of(scores[key] - max);
  total = block_reduce(total);
  if (p.lse != nullptr && threadIdx.x == 0) p.lse[blockIdx.x] = max + logf(total);

  for_each_pack({0, p.head_size}, 0, 1, [&](Lanes at) {
    Pack sum{};
    for (int64_t key = threadIdx.x; key < keys; key += kBlock) {
      const Pack values = p.v.get(key, at + kv_first);
      sum = Pack::of([&](int i) { return sum[i] + scores[key] * values[i]; });
    }
    const Pack attention_output = Pack::of([&](int i) { return block_reduce(sum[i]) / total; });
    if (threadIdx.x == 0) p.out.set(0, at + q_first, attention_output);
  });
}

}  // namespace

int64_t workspace_bytes(const ops::DecodeAttention& op) { return op.heads() * op.k.rows() * size_of(DType::fp32); }

void run(const ops::DecodeAttention& op, const Queue& queue) {
  launch(decode_attention, reducing_blocks(op.heads()), queue.stream,
         DecodeProblem{op.q, op.k, op.v, op.out, op.head_size, op.heads() / op.kv_heads(), op.scale(), op.soft_cap,
                       op.lse.data<float>()},
         queue.workspace.data<float>());
}

}  // namespace lockstep::cuda
