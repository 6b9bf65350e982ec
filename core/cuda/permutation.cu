// Moving values about: tokens to their experts' rows and back, and columns.
#include "core/cuda/device.cuh"
#include "core/ops/routing_math.h"

namespace lockstep::cuda {
namespace {

/// The tokens' choices, as Permute and Combine have them.
struct TokenChoices {
  ops::RowsOf<const int32_t> rows;
  ops::RowsOf<const float> weights;
  int64_t count;  ///< of each token

  TokenChoices(const Tensor& all_rows, const Tensor& all_weights)
      : rows(all_rows), weights(all_weights), count(all_rows ? all_rows.cols() : 1) {}
  __device__ int64_t row(int64_t token, int64_t k) const { return rows ? rows[token][k] : token; }
  __device__ float weight(int64_t token, int64_t k) const { return weights ? weights[token][k] : 1.0F; }
};

/// A warp for each choice.
__global__ void permute(Rows in, TokenChoices choices, Rows out, ops::RowsOf<float> d_weights) {
  const Division place = divide(global_warp(), choices.count);
  const int64_t token = place.quotient;
  if (token >= in.rows()) return;
  const int64_t row = choices.row(token, place.remainder);
  const float weight = choices.weight(token, place.remainder);
  float product = 0;
  for_each_pack({0, in.cols()}, lane(), kWarp, [&](Lanes at) {
    const Pack values = in.get(token, at);
    if (d_weights) product += (values * out.get(row, at)).sum();
    out.set(row, at, Pack::of([&](int i) { return values[i] * weight; }));
  });
  if (!d_weights) return;
  product = warp_reduce(product);
  if (lane() == 0) d_weights[token][place.remainder] = product;
}

__global__ void combine(Rows in, TokenChoices choices, Rows out, bool accumulate) {
  with_own_pack(out, [&](int64_t token, Lanes at) {
    Pack sum = accumulate ? out.get(token, at) : Pack{};
    for (int64_t k = 0; k < choices.count; ++k) {
      const Pack values = in.get(choices.row(token, k), at);
      const float weight = choices.weight(token, k);
      sum = Pack::of([&](int i) { return mul_add(values[i], weight, sum[i]); });
    }
    out.set(token, at, sum);
  });
}

/// A thread for each element.
__global__ void select_columns(Rows in, ops::RowsOf<const int32_t> columns, int64_t terms, Rows out) {
  const Division place = divide(global_thread(), out.cols());
  if (place.quotient >= out.rows()) return;
  float sum = 0;
  for (int64_t term = 0; term < terms; ++term) {
    const int32_t from = columns[term][place.remainder];
    if (from >= 0) sum += in.get(place.quotient, {from, 1})[0];
  }
  out.set(place.quotient, {place.remainder, 1}, Pack{{sum}});
}

}  // namespace

void run(const ops::Permute& op, const Queue& queue) {
  launch(permute, LaunchShape::of_warps(op.out.rows()), queue.stream, op.in, TokenChoices(op.rows, op.weights), op.out,
         ops::RowsOf<float>(op.d_weights));
}

void run(const ops::Combine& op, const Queue& queue) {
  launch(combine, thread_for_each_pack(op.out), queue.stream, op.in, TokenChoices(op.rows, op.weights), op.out,
         op.accumulate);
}

void run(const ops::SelectColumns& op, const Queue& queue) {
  launch(select_columns, LaunchShape::of_threads(op.out.size()), queue.stream, op.in,
         ops::RowsOf<const int32_t>(op.columns), op.columns.rows(), op.out);
}

}  // namespace lockstep::cuda
