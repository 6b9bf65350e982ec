// The statistics of predictions over one shard of the vocabulary, with a block for each token.
#include <cfloat>

#include "core/cuda/logit_rows.cuh"

namespace lockstep::cuda {
namespace {

__global__ void __launch_bounds__(kMostRowThreads) prediction_stats(Shard shard, ops::PredictionSummary* stats) {
  const int64_t token = blockIdx.x;
  const int32_t label = shard.labels[token];
  const Range columns{0, label >= 0 ? shard.vocabulary.size() : 0};
  ops::PredictionSummary own{-FLT_MAX, -FLT_MAX, -FLT_MAX, 0, 0, 0};
  for_each_pack(columns, threadIdx.x, blockDim.x, [&](Lanes at) {
    const Pack logits = at.only(shard.logits.get(token, at), -FLT_MAX);
    const auto label_lane = static_cast<int>(label - shard.vocabulary.begin - at.first);  // a vocabulary fits 32 bits
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      own.max = fmaxf(own.max, logits[i]);
      if (i < label_lane) own.max_before = fmaxf(own.max_before, logits[i]);
      if (i == label_lane) own.target = logits[i];
    }
  });
  const float max = row_reduce(own.max, -FLT_MAX, Max());
  for_each_pack(columns, threadIdx.x, blockDim.x, [&](Lanes at) {
    const Pack logits = at.only(shard.logits.get(token, at));
    const Pack weights = at.only(Pack::of([&](int i) { return exp_of(logits[i] - max); }));
    own.sum += logits.sum();
    own.sum_exp += weights.sum();
    own.weighted_sum += at.only(Pack::of([&](int i) { return weights[i] * (logits[i] - max); })).sum();
  });
  const ops::PredictionSummary whole{max,
                                     row_reduce(own.max_before, -FLT_MAX, Max()),
                                     row_reduce(own.target, -FLT_MAX, Max()),
                                     row_reduce(own.sum, 0, Add()),
                                     row_reduce(own.sum_exp, 0, Add()),
                                     row_reduce(own.weighted_sum, 0, Add())};
  if (threadIdx.x == 0) stats[token] = whole;
}

}  // namespace

void run(const ops::PredictionStats& op, const Queue& queue) {
  launch(prediction_stats, block_for_each_row(op.shard.logits), queue.stream, Shard(op.shard),
         op.stats.data<ops::PredictionSummary>());
}

}  // namespace lockstep::cuda
