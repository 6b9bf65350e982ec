// The gradient norm, Muon's momentum and the update: a block for each chunk, then a single block to combine their
// results.
#include "core/cuda/device.cuh"
#include "core/ops/scalar_math.h"

namespace lockstep::cuda {
namespace {

struct Segments {
  const ops::Segment* rows;
  int64_t count;

  explicit Segments(const ops::SegmentTable& table) : rows(table.rows.data<ops::Segment>()), count(table.rows.rows()) {}
  __device__ ops::Chunk own_chunk() const { return ops::find_chunk(rows, count, blockIdx.x); }
};

__global__ void chunk_norms(Rows gradients, Segments segments, double power, ops::NormPart* parts) {
  const ops::Chunk chunk = segments.own_chunk();
  const Range elements = chunk.in_the_norm();
  float max = 0;
  float zeros = 0;
  for_each_pack(elements, threadIdx.x, kBlock, [&](Lanes at) {
    const Pack values = gradients.get(0, at);
#pragma unroll
    for (int i = 0; i < kPack; ++i) max = fmaxf(max, fabsf(values[i]));
    zeros += at.only(Pack::of([&](int i) { return fabsf(values[i]) < FLT_MIN ? 1.0F : 0.0F; })).sum();
  });
  max = block_reduce(max, Max());
  zeros = block_reduce(zeros);

  const float unit = max > 0 ? max : 1.0F;
  const auto exponent = static_cast<float>(power);
  float sum = 0;
  for_each_pack(elements, threadIdx.x, kBlock, [&](Lanes at) {  // from cache
    const Pack values = gradients.get(0, at);
    const Pack ratios = Pack::of([&](int i) { return fabsf(values[i]) / unit; });
    sum += exponent == 2 ? (ratios * ratios).sum() : Pack::of([&](int i) { return powf(ratios[i], exponent); }).sum();
  });
  sum = block_reduce(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = {max, sum, zeros};
}

__global__ void join_norms(const ops::NormPart* parts, int64_t count, double p, ops::NormPart* whole) {
  ops::NormPart own{0, 0, 0};
  for (int64_t i = threadIdx.x; i < count; i += kBlock) own = ops::join_parts(own, parts[i], p);
  const double max = block_reduce(static_cast<float>(own.max), Max());  // it came from a float
  const double sum = block_reduce(ops::join_parts({max, 0, 0}, own, p).sum);
  const double zeros = block_reduce(own.zeros);
  if (threadIdx.x == 0) *whole = {max, sum, zeros};
}

__global__ void clip_factor(const ops::NormPart* parts, int64_t count, double p, double max_norm, double loss_scale,
                            ops::ClipResult* result) {
  *result = ops::clip_result(parts, count, p, max_norm, loss_scale);
}

__global__ void muon_momentum(float* gradients, float* means, Segments segments, const ops::ClipResult* clip,
                              float one_minus_momentum, bool nesterov, bool skip) {
  const ops::Chunk chunk = segments.own_chunk();
  if (chunk.rule.method != ops::UpdateMethod::muon) return;
  const bool updates = !skip && ops::is_usable_norm(clip->norm);
  const auto factor = static_cast<float>(clip->factor);
  for_each_pack({0, chunk.elements.size()}, threadIdx.x, kBlock, [&](Lanes at) {
    float* own_gradients = gradients + chunk.elements.begin + at.first;
    float* own_means = means + chunk.mean_offset + at.first;
    if (!updates) return Rows::store(Pack{}, own_gradients, at.count);
    const Pack raw = Rows::load(own_gradients, at.count);
    const Pack old = Rows::load(own_means, at.count);
    const Pack mean = Pack::of([&](int i) { return running_mean(old[i], raw[i] * factor, one_minus_momentum); });
    Rows::store(mean, own_means, at.count);
    Rows::store(Pack::of([&](int i) { return muon_direction(mean[i], raw[i] * factor, one_minus_momentum, nesterov); }),
                own_gradients, at.count);
  });
}

struct UpdateState {
  float* weights;
  float* gradients;
  float* mean;
  float* variance;
  void* working;
};

template <class Working>
__global__ void update_weights(UpdateState state, Segments segments, const ops::ClipResult* clip, double lr,
                               ops::AdamCoefficients coefficients, bool skip, double* sums) {
  const ops::Chunk chunk = segments.own_chunk();
  const ops::UpdateMethod method =
      !skip && ops::is_usable_norm(clip->norm) ? chunk.rule.method : ops::UpdateMethod::frozen;
  const auto factor = static_cast<float>(clip->factor);
  const ops::StepSizes sizes = ops::step_sizes(chunk.rule, lr, coefficients);
  float squares = 0;
  for_each_pack(chunk.elements, threadIdx.x, kBlock, [&](Lanes at) {
    Pack weights = Rows::load(state.weights + at.first, at.count);
    const Pack gradients = Rows::load(state.gradients + at.first, at.count);
    if (method == ops::UpdateMethod::adamw) {
      float* means = state.mean + chunk.mean_offset + (at.first - chunk.elements.begin);
      float* variances = state.variance + chunk.variance_offset + (at.first - chunk.elements.begin);
      Pack mean = Rows::load(means, at.count);
      Pack variance = Rows::load(variances, at.count);
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const AdamElement next = adamw({weights[i], mean[i], variance[i]}, gradients[i] * factor, sizes, coefficients);
        weights.values[i] = next.weight;
        mean.values[i] = next.mean;
        variance.values[i] = next.variance;
      }
      Rows::store(mean, means, at.count);
      Rows::store(variance, variances, at.count);
    } else if (method == ops::UpdateMethod::muon) {
      weights = Pack::of([&](int i) { return muon_step(weights[i], gradients[i], sizes); });
    }
    if (method != ops::UpdateMethod::frozen) {
      Rows::store(weights, state.weights + at.first, at.count);
      if (state.working != nullptr) Rows::store(weights, static_cast<Working*>(state.working) + at.first, at.count);
    }
    Rows::store(Pack{}, state.gradients + at.first, at.count);
    squares += at.only(weights * weights).sum();
  });
  squares = block_reduce(squares);
  if (threadIdx.x == 0) sums[blockIdx.x] = chunk.counts ? squares : 0.0;
}

__global__ void join_sums(const double* sums, int64_t count, double* total) {
  double own = 0;
  for (int64_t i = threadIdx.x; i < count; i += kBlock) own += sums[i];
  own = block_reduce(own);
  if (threadIdx.x == 0) *total = own;
}

}  // namespace

void run(const ops::GradientNorm& op, const Queue& queue) {
  auto* parts = op.chunks.data<ops::NormPart>();
  launch(chunk_norms, reducing_blocks(op.segments.chunks), queue.stream, op.gradients, Segments(op.segments),
         ops::summed_power(op.p), parts);
  launch(join_norms, reducing_blocks(1), queue.stream, parts, op.segments.chunks, op.p, op.part.data<ops::NormPart>());
}

void run(const ops::ClipFactor& op, const Queue& queue) {
  launch(clip_factor, {1, 1}, queue.stream, op.parts.data<ops::NormPart>(), op.parts.rows(), op.p, op.max_norm,
         op.loss_scale, op.result.data<ops::ClipResult>());
}

void run(const ops::MuonMomentum& op, const Queue& queue) {
  launch(muon_momentum, {op.segments.chunks, kBlock}, queue.stream, op.gradients.data<float>(), op.mean.data<float>(),
         Segments(op.segments), op.clip.data<ops::ClipResult>(), op.one_minus_momentum, op.nesterov, op.skip);
}

void run(const ops::UpdateWeights& op, const Queue& queue) {
  auto* sums = queue.workspace.data<double>();
  const UpdateState state{op.weights.data<float>(), op.gradients.data<float>(), op.mean.data<float>(),
                          op.variance.data<float>(), op.working.data()};
  const auto update = op.working.dtype() == DType::fp16 ? update_weights<__half> : update_weights<__nv_bfloat16>;
  launch(update, reducing_blocks(op.segments.chunks), queue.stream, state, Segments(op.segments),
         op.clip.data<ops::ClipResult>(), op.lr, op.adam, op.skip, sums);
  launch(join_sums, reducing_blocks(1), queue.stream, sums, op.segments.chunks, op.sum_squares.data<double>());
}

int64_t workspace_bytes(const ops::UpdateWeights& op) { return op.segments.chunks * int64_t{sizeof(double)}; }

}  // namespace lockstep::cuda
