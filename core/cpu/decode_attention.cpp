// One new token's attention to a KV cache. Each thread takes a range of query heads. A head reads each key and value
// once, so the kernel is memory-bound.
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/decode_attention.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/simd-inl.h"
#include "core/portable_math.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// Computes one query head. `scratch` has room for a score for each key, and then a sum for each channel.
void decode_head(const ops::DecodeAttention& op, int64_t head, float* scratch) {
  const int64_t keys = op.k.rows();
  const int64_t size = op.head_size;
  const int64_t kv_first = head / (op.heads() / op.kv_heads()) * size;
  const Row q(op.q);
  const Row weights(scratch);
  const Row attention_output(scratch + keys);

  for (int64_t key = 0; key < keys; ++key) {
    const Row k(op.k, key);
    LaneSums sum;
    for_each_vector(size, [&](Lanes at) HWY_ATTR { sum.add_product(q[at + head * size], k[at + kv_first]); });
    scratch[key] = sum.total() * op.scale();
  }
  if (op.soft_cap > 0) {
    for_each_vector(keys,
                    [&](Lanes at) HWY_ATTR { weights.set(at, tanh_of(weights[at] / op.soft_cap) * op.soft_cap); });
  }
  const float max = *std::max_element(scratch, scratch + keys);
  for_each_vector(keys, [&](Lanes at) HWY_ATTR { weights.set(at, exp_of(weights[at] - max)); });
  const auto total = static_cast<float>(long_sum(keys, [&](Lanes at) HWY_ATTR { return weights[at]; }));

  if (op.lse) op.lse.data<float>()[head] = max + static_cast<float>(portable::log(total));
  std::fill_n(scratch + keys, size, 0.0F);
  for (int64_t key = 0; key < keys; ++key) {
    const Row v(op.v, key);
    for_each_vector(size, [&](Lanes at) HWY_ATTR { attention_output.add(at, v[at + kv_first] * scratch[key]); });
  }
  for_each_vector(size, [&](Lanes at) HWY_ATTR { Row(op.out).set(at + head * size, attention_output[at] / total); });
}

void decode_attention(const ops::DecodeAttention& op, const Tensor& workspace) {
  parallel_for(op.heads(), op.k.rows() * op.head_size, [&](Range heads) HWY_ATTR {
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      decode_head(op, head, workspace.data<float>() + head * (op.k.rows() + op.head_size));
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::DecodeAttention, decode_attention)

int64_t workspace_bytes(const ops::DecodeAttention& op) {
  return op.heads() * (op.k.rows() + op.head_size) * size_of(DType::fp32);
}

}  // namespace lockstep::cpu
#endif
