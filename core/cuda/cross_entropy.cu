// Cross entropy over one shard of the vocabulary, with a block for each token.
#include "core/cuda/logit_rows.cuh"
#include "core/ops/scalar_math.h"

namespace lockstep::cuda {
namespace {

/// CrossEntropy's `scale`, `z_weight` and `weights`.
struct LossWeights {
  float scale = 0;
  float z = 0;
  const float* of_tokens = nullptr;
};

/// A row's softmax statistics in one pass (an online softmax): each thread rescales its sum whenever its maximum rises.
/// Every thread gets the result, and by then all have finished reading the row.
__device__ inline ops::LogitSummary summarize_row(const Shard& shard, int64_t token) {
  const int32_t label = shard.labels[token];
  const float target =
      shard.vocabulary.contains(label) ? shard.logits.get(token, {label - shard.vocabulary.begin, 1})[0] : 0;
  float max = -FLT_MAX;
  float sum = 0;
  for_each_pack({0, shard.vocabulary.size()}, threadIdx.x, blockDim.x, [&](Lanes at) {
    const Pack logits = at.only(shard.logits.get(token, at), -INFINITY);
    const float before = max;
#pragma unroll
    for (int i = 0; i < kPack; ++i) max = fmaxf(max, logits[i]);
    sum = sum * exp_of(before - max) + Pack::of([&](int i) { return exp_of(logits[i] - max); }).sum();
  });
  const float row_max = row_reduce(max, -FLT_MAX, Max());
  return {row_max, row_reduce(sum * exp_of(max - row_max), 0, Add()), target};
}

/// Replaces a row's logits by their gradients, starting from its end, which summarize_row has read last.
__device__ inline void write_gradients(const Shard& shard, int64_t token, ops::LogitSummary whole,
                                       LossWeights weights) {
  const float scale = weights.of_tokens != nullptr ? weights.scale * weights.of_tokens[token] : weights.scale;
  const float weight = ops::softmax_weight(whole, scale, weights.z);
  const int64_t live = shard.labels[token] >= 0 ? shard.vocabulary.size() : 0;
  const int64_t target = shard.labels[token] - shard.vocabulary.begin;
  for (int64_t pack = shard.logits.packs() - 1 - threadIdx.x; pack >= 0; pack -= blockDim.x) {
    const Lanes at = Lanes::at(pack * kPack, shard.logits.cols());
    const Pack logits = shard.logits.get(token, at);
    const auto live_lanes = static_cast<int>(live - at.first);  // a vocabulary fits 32 bits
    const auto target_lane = static_cast<int>(target - at.first);
    shard.logits.set(
        token, at, Pack::of([&](int i) {
          return i < live_lanes ? exp_of(logits[i] - whole.max) * weight - (i == target_lane ? scale : 0.0F) : 0.0F;
        }));
  }
}

/// Writes each token's statistics and, with `gradient`, its gradients. That needs the shard to be the whole vocabulary.
__global__ void __launch_bounds__(kMostRowThreads)
    logit_stats(Shard shard, ops::LogitSummary* stats, bool gradient, LossWeights weights) {
  const ops::LogitSummary summary = summarize_row(shard, blockIdx.x);
  if (threadIdx.x == 0) stats[blockIdx.x] = summary;
  if (gradient) write_gradients(shard, blockIdx.x, summary, weights);
}

/// Writes the tokens' losses, or their z-losses, and adds them to `loss_sum`, where each is given. It runs as a single
/// block, so the order of the sum is fixed.
template <bool kIsZLoss>
__global__ void add_losses(Shard shard, const ops::LogitSummary* stats, int64_t shards, double* loss_sum,
                           float* losses) {
  const int64_t tokens = shard.logits.rows();
  double sum = 0;
  for (int64_t token = threadIdx.x; token < tokens; token += kBlock) {
    const ops::LogitSummary whole = ops::join_shards(stats, shards, tokens, token);
    const float loss = shard.labels[token] < 0 ? 0 : kIsZLoss ? ops::token_z_loss(whole) : ops::token_loss(whole);
    if (losses != nullptr) losses[token] = loss;
    sum += loss;
  }
  sum = block_reduce(sum);
  if (threadIdx.x == 0 && loss_sum != nullptr) *loss_sum += sum;
}

__global__ void __launch_bounds__(kMostRowThreads)
    logit_gradients(Shard shard, const ops::LogitSummary* stats, int64_t shards, LossWeights weights) {
  write_gradients(shard, blockIdx.x, ops::join_shards(stats, shards, shard.logits.rows(), blockIdx.x), weights);
}

}  // namespace

void run(const ops::LogitStats& op, const Queue& queue) {
  launch(logit_stats, block_for_each_row(op.shard.logits), queue.stream, Shard(op.shard),
         op.stats.data<ops::LogitSummary>(), false, LossWeights());
}

void run(const ops::CrossEntropy& op, const Queue& queue) {
  const Shard shard(op.shard);
  const LaunchShape rows = block_for_each_row(op.shard.logits);
  const int64_t shards = op.stats.rows() / op.shard.logits.rows();
  auto* stats = op.stats.data<ops::LogitSummary>();
  const LossWeights weights{op.scale, op.z_weight, op.weights.data<float>()};
  if (op.computes_stats) {
    launch(logit_stats, rows, queue.stream, shard, stats, op.gradient, weights);
  } else if (op.gradient) {
    launch(logit_gradients, rows, queue.stream, shard, stats, shards, weights);
  }
  if (op.loss_sum || op.losses) {
    launch(add_losses<false>, reducing_blocks(1), queue.stream, shard, stats, shards, op.loss_sum.data<double>(),
           op.losses.data<float>());
  }
  if (!op.z_sum && !op.z_losses) return;
  launch(add_losses<true>, reducing_blocks(1), queue.stream, shard, stats, shards, op.z_sum.data<double>(),
         op.z_losses.data<float>());
}

}  // namespace lockstep::cuda
