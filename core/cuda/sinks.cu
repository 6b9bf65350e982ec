// Attention sinks, with a thread for each head of each token.
#include "core/cuda/device.cuh"
#include "core/ops/scalar_math.h"

namespace lockstep::cuda {
namespace {

__global__ void attention_sinks(Rows sinks, Rows out, Rows lse, Rows d_out, Rows terms, int64_t head_size) {
  const Division place = divide(global_thread(), sinks.cols());
  const int64_t token = place.quotient;
  if (token >= out.rows()) return;
  const Lanes head{place.remainder, 1};
  const Range channels{head.first * head_size, (head.first + 1) * head_size};
  const double sink = sinks.get(0, head)[0];
  const double before = lse.get(token, head)[0];
  if (d_out) {
    float product = 0;
    for_each_pack(channels, 0, 1, [&](Lanes at) { product += (d_out.get(token, at) * out.get(token, at)).sum(); });
    terms.set(token, head, Pack{{static_cast<float>(-portable::exp(sink - before) * product)}});
    return;
  }
  const double with_sink = ops::log_add_exp(before, sink);
  const auto kept = static_cast<float>(portable::exp(before - with_sink));
  for_each_pack(channels, 0, 1,
                [&](Lanes at) { out.set(token, at, out.get(token, at) * Pack::of([&](int /*i*/) { return kept; })); });
  lse.set(token, head, Pack{{static_cast<float>(with_sink)}});
}

}  // namespace

void run(const ops::AttentionSinks& op, const Queue& queue) {
  launch(attention_sinks, LaunchShape::of_threads(op.lse.size()), queue.stream, op.sinks, op.out, op.lse, op.d_out,
         op.terms, op.head_size());
}

}  // namespace lockstep::cuda
