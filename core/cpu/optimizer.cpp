// The gradient norm, Muon's momentum and the update. Each thread takes a range of chunks. Each chunk leaves a partial
// result, and these are combined in order, so the number of threads changes no bits.
#include <numeric>

#include "core/ops/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// The prefetch distance: the processor's own prefetcher stops at the end of each 4 KiB page.
constexpr int64_t kFloatsAhead = 1024;

template <class Body>
void for_each_chunk(const ops::SegmentTable& table, const Body& body) {
  parallel_for(table.chunks, ops::Segment::kChunkSize, [&](Range part) HWY_ATTR __attribute__((flatten)) {
    for (int64_t index = part.begin; index < part.end; ++index) {
      body(index, ops::find_chunk(table.rows.data<ops::Segment>(), table.rows.rows(), index));
    }
  });
}

LOCKSTEP_ELEMENT Row chunk_of(const Tensor& flat, const ops::Chunk& chunk) {
  return Row(flat.data<float>() + chunk.elements.begin);
}

/// Σ (|g| / unit)^power, in a second pass over values that are still in the cache.
LOCKSTEP_ELEMENT double power_sum(float* values, int64_t count, float unit, double power) {
  if (power != 1 && power != 2) {
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += std::pow(std::abs(static_cast<double>(values[i])) / unit, power);
    return sum;
  }
  return long_sum(count, [&](Lanes at) HWY_ATTR {
    const Real ratio = abs_of(Row(values)[at]) / unit;
    return power == 2 ? ratio * ratio : ratio;
  });
}

void gradient_norm(const ops::GradientNorm& op, const Tensor& /*workspace*/) {
  auto* parts = op.chunks.data<ops::NormPart>();
  for_each_chunk(op.segments, [&](int64_t index, ops::Chunk chunk) HWY_ATTR {
    const int64_t count = chunk.in_the_norm().size();
    const Row gradients = chunk_of(op.gradients, chunk);
    float* values = op.gradients.data<float>() + chunk.elements.begin;
    Real largest;
    Real zeros;
    const double squares = long_sum(count, [&](Lanes at) HWY_ATTR {
      __builtin_prefetch(values + at.first + kFloatsAhead, 0, 2);
      const Real size = abs_of(gradients[at]);
      largest = max_of(largest, size);
      zeros += at.only(if_less(size, FLT_MIN, 1.0F, 0.0F));
      return size * size;
    });
    const float max = max_lane(largest);
    const double power = ops::summed_power(op.p);
    const bool squares_fit = max > 0x1p-40F && max < 0x1p40F;
    parts[index] = {
        max, power == 2 && squares_fit ? squares / max / max : power_sum(values, count, max > 0 ? max : 1.0F, power),
        sum_lanes(zeros)};
  });
  ops::NormPart whole{0, 0, 0};
  for (int64_t index = 0; index < op.segments.chunks; ++index) whole = ops::join_parts(whole, parts[index], op.p);
  *op.part.data<ops::NormPart>() = whole;
}

/// A chunk's values in one fp32 buffer. Reading them prefetches later ones.
class Stream {
 public:
  LOCKSTEP_ELEMENT Stream(const Tensor& buffer, int64_t first) : data_(buffer.data<float>() + first) {}

  LOCKSTEP_ELEMENT Real operator[](Lanes at) const {
    __builtin_prefetch(data_ + at.first + kFloatsAhead, 0, 2);
    return Row(data_)[at];
  }
  LOCKSTEP_ELEMENT void set(Lanes at, Real value) const { Row(data_).set(at, value); }

 private:
  float* data_;
};

void muon_momentum(const ops::MuonMomentum& op, const Tensor& /*workspace*/) {
  const ops::ClipResult clip = *op.clip.data<ops::ClipResult>();
  const bool updates = !op.skip && ops::is_usable_norm(clip.norm);
  for_each_chunk(op.segments, [&](int64_t /*index*/, ops::Chunk chunk) HWY_ATTR {
    if (chunk.rule.method != ops::UpdateMethod::muon) return;
    const Stream gradients(op.gradients, chunk.elements.begin);
    const Stream means(op.mean, chunk.mean_offset);
    const auto factor = static_cast<float>(clip.factor);
    for_each_vector(chunk.elements.size(), [&](Lanes at) HWY_ATTR {
      if (!updates) return gradients.set(at, Real());
      const Real gradient = gradients[at] * factor;
      const Real mean = running_mean(means[at], gradient, op.one_minus_momentum);
      means.set(at, mean);
      gradients.set(at, muon_direction(mean, gradient, op.one_minus_momentum, op.nesterov));
    });
  });
}

/// Updates one chunk by `method`, and returns the sum of its squared weights.
LOCKSTEP_ELEMENT double update_chunk(const ops::UpdateWeights& op, const ops::Chunk& chunk, ops::UpdateMethod method) {
  const Stream weights(op.weights, chunk.elements.begin);
  const Stream gradients(op.gradients, chunk.elements.begin);
  const Row working(op.working);
  const ops::StepSizes sizes = ops::step_sizes(chunk.rule, op.lr, op.adam);
  const auto sweep = [&](const auto& new_weight) HWY_ATTR {
    return long_sum(chunk.elements.size(), [&](Lanes at) HWY_ATTR {
      const Real weight = new_weight(at);
      if (method != ops::UpdateMethod::frozen) {
        weights.set(at, weight);
        if (working) working.set(at + chunk.elements.begin, weight);
      }
      gradients.set(at, Real());
      return weight * weight;
    });
  };
  if (method == ops::UpdateMethod::frozen) return sweep([&](Lanes at) HWY_ATTR { return weights[at]; });
  if (method == ops::UpdateMethod::muon)
    return sweep([&](Lanes at) HWY_ATTR { return muon_step(weights[at], gradients[at], sizes); });

  const Stream mean(op.mean, chunk.mean_offset);
  const Stream variance(op.variance, chunk.variance_offset);
  const ops::AdamCoefficients coefficients = op.adam;
  const auto factor = static_cast<float>(op.clip.data<ops::ClipResult>()->factor);
  return sweep([&](Lanes at) HWY_ATTR {
    const AdamElement next = adamw({weights[at], mean[at], variance[at]}, gradients[at] * factor, sizes, coefficients);
    mean.set(at, next.mean);
    variance.set(at, next.variance);
    return next.weight;
  });
}

void update_weights(const ops::UpdateWeights& op, const Tensor& workspace) {
  const bool updates = !op.skip && ops::is_usable_norm(op.clip.data<ops::ClipResult>()->norm);
  auto* sums = workspace.data<double>();
  for_each_chunk(op.segments, [&](int64_t index, ops::Chunk chunk) HWY_ATTR {
    const double squares = update_chunk(op, chunk, updates ? chunk.rule.method : ops::UpdateMethod::frozen);
    sums[index] = chunk.counts ? squares : 0.0;
  });
  *op.sum_squares.data<double>() = std::accumulate(sums, sums + op.segments.chunks, 0.0);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::GradientNorm, gradient_norm)
LOCKSTEP_DISPATCH(ops::MuonMomentum, muon_momentum)
LOCKSTEP_DISPATCH(ops::UpdateWeights, update_weights)

void run(const ops::ClipFactor& op, const Tensor& /*workspace*/) {
  *op.result.data<ops::ClipResult>() =
      ops::clip_result(op.parts.data<ops::NormPart>(), op.parts.rows(), op.p, op.max_norm, op.loss_scale);
}

int64_t workspace_bytes(const ops::UpdateWeights& op) { return op.segments.chunks * int64_t{sizeof(double)}; }

}  // namespace lockstep::cpu
#endif
