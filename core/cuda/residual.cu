// The ops on the residual stream: bias, dropout and add, the norms, and the gradient of a bias.
//
// A norm gives each row to one warp, which needs no block barrier. Its later passes over the row hit the L1 cache.
#include "core/cuda/row_sums.cuh"

namespace lockstep::cuda {
namespace {

struct ResidualAdd {
  Rows in;
  Rows bias;
  Rows residual;
  Rows out;
  Dropout dropout;
  float scale;

  explicit ResidualAdd(const ops::BiasDropoutAdd& op)
      : in(op.in), bias(op.bias), residual(op.residual), out(op.out), dropout(op.dropout), scale(op.scale) {}

  __device__ void operator()(int64_t row, Lanes at) const {
    Pack value = in.get(row, at);
    const Pack stream = residual ? residual.get(row, at) : Pack{};
    if (bias) value = value + bias.get(0, at);
    if (dropout.active()) {
      Pack factors;
      dropout.channel_factors(row, at.first, factors.values);
      value = value * factors;
    }
    out.set(row, at, Pack::of([&](int i) { return stream[i] + value[i] * scale; }));
  }
};

__global__ void bias_dropout_add(ResidualAdd add) { with_own_pack(add.out, add); }

/// A norm's input, normalised by its saved statistics.
struct Normalized {
  Rows x;
  Rows stats;

  __device__ float2 stats_of(int64_t row) const {
    const Pack saved = stats.get(row, {0, 2});
    return {saved[0], saved[1]};
  }
  __device__ Pack get(int64_t row, Lanes at, float2 mean_and_scale) const {
    const Pack value = x.get(row, at);
    return Pack::of([&](int i) { return (value[i] - mean_and_scale.x) * mean_and_scale.y; });
  }
};

template <class Body>
__device__ void across_warp(const Rows& tensor, const Body& body) {
  for_each_pack({0, tensor.cols()}, lane(), kWarp, body);
}

__global__ void norm(ResidualAdd add, Normalized input, Rows gain, Rows bias, Rows out, bool centres, float epsilon) {
  const int64_t row = global_warp();
  if (row >= out.rows()) return;
  const auto width = static_cast<float>(out.cols());
  float sum = 0;
  across_warp(out, [&](Lanes at) {
    if (add.in) add(row, at);
    if (centres) sum += input.x.get(row, at).sum();
  });
  const float mean = centres ? warp_reduce(sum) / width : 0.0F;

  float squares = 0;
  across_warp(out, [&](Lanes at) {
    const Pack centred = at.only(input.get(row, at, {mean, 1.0F}));
    squares += (centred * centred).sum();
  });
  const float scale = 1.0F / sqrtf(warp_reduce(squares) / width + epsilon);
  if (lane() == 0) input.stats.set(row, {0, 2}, {{mean, scale}});

  across_warp(out, [&](Lanes at) {
    const Pack scaled = input.get(row, at, {mean, scale}) * gain.get(0, at);
    out.set(row, at, bias ? scaled + bias.get(0, at) : scaled);
  });
}

/// The gain's, and then the bias's.
template <int kCount>
struct NormTerms {
  Normalized input;
  Rows d_out;

  __device__ Several<Pack, kCount> operator()(int64_t row, Lanes at) const {
    Several<Pack, kCount> terms{};
    const Pack d = terms.each[kCount - 1] = d_out.get(row, at);
    terms.each[0] = d * input.get(row, at, input.stats_of(row));
    return terms;
  }
};

__global__ void norm_backward(Normalized input, Rows gain, Rows d_out, Rows d_residual, Rows d_x, bool centres) {
  const int64_t row = global_warp();
  if (row >= d_x.rows()) return;
  const float2 stats = input.stats_of(row);
  float sum = 0;
  float dot = 0;
  across_warp(d_x, [&](Lanes at) {
    const Pack d = d_out.get(row, at) * gain.get(0, at);
    sum += d.sum();
    dot += (d * input.get(row, at, stats)).sum();
  });
  const auto width = static_cast<float>(d_x.cols());
  const float shift = centres ? warp_reduce(sum) / width : 0.0F;
  const float slope = warp_reduce(dot) / width;

  across_warp(d_x, [&](Lanes at) {
    const Pack stream = d_residual ? d_residual.get(row, at) : Pack{};
    const Pack d = d_out.get(row, at) * gain.get(0, at);
    const Pack normal = input.get(row, at, stats);
    d_x.set(row, at, Pack::of([&](int i) { return stream[i] + (d[i] - shift - normal[i] * slope) * stats.y; }));
  });
}

}  // namespace

void run(const ops::BiasDropoutAdd& op, const Queue& queue) {
  launch(bias_dropout_add, thread_for_each_pack(op.out), queue.stream, ResidualAdd(op));
}

void run(const ops::Norm& op, const Queue& queue) {
  launch(norm, LaunchShape::of_warps(op.x.rows()), queue.stream, ResidualAdd(op.add), Normalized{op.x, op.stats},
         op.gain, op.bias, op.out, op.kind == ops::NormKind::layernorm, op.epsilon);
}

void run(const ops::NormBackward& op, const Queue& queue) {
  const Normalized input{op.x, op.stats};
  // These come first, because d_x may overwrite d_out.
  if (op.d_bias) {
    add_row_sums(NormTerms<2>{input, op.d_out}, op.x, Several<Rows, 2>{{op.d_gain, op.d_bias}}, queue);
  } else if (op.d_gain) {
    add_row_sums(NormTerms<1>{input, op.d_out}, op.x, Several<Rows, 1>{{op.d_gain}}, queue);
  }
  launch(norm_backward, LaunchShape::of_warps(op.x.rows()), queue.stream, input, op.gain, op.d_out, op.d_residual,
         op.d_x, op.kind == ops::NormKind::layernorm);
}

void run(const ops::SumRows& op, const Queue& queue) {
  add_row_sums(PlainTerms<1>{{{op.in}}}, op.in, Several<Rows, 1>{{op.out}}, queue);
}

int64_t workspace_bytes(const ops::NormBackward& op) { return 2 * row_sum_bytes(op.x); }
int64_t workspace_bytes(const ops::SumRows& op) { return row_sum_bytes(op.in); }

}  // namespace lockstep::cuda
