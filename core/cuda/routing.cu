// The choice of experts, with a thread for each token, and its bookkeeping.
#include "core/cuda/device.cuh"
#include "core/ops/routing_math.h"

namespace lockstep::cuda {
namespace {

/// Small blocks, because a microbatch's tokens are too few threads to reach every SM in large ones.
LaunchShape thread_for_each_token(int64_t tokens) { return {ceil_div(tokens, kWarp), kWarp}; }

template <class Router>
__global__ void route_tokens(Router router, int64_t tokens) {
  if (global_thread() < tokens) router(global_thread());
}

/// A thread for each choice. The counts are integers, so the order of the additions changes nothing.
__global__ void count_choices(ops::RowsOf<const int32_t> experts, int64_t tokens, int64_t chosen,
                              const int32_t* samples, ops::RowsOf<Atomic64> counts) {
  const Division place = divide(global_thread(), chosen);
  if (place.quotient >= tokens || samples[place.quotient] < 0) return;
  atomicAdd(counts[samples[place.quotient]] + experts[place.quotient][place.remainder], Atomic64{1});
}

struct ChoicesToSort {
  const int32_t* experts;
  int64_t tokens;
  int64_t chosen;
  ops::Leaves leaves;
  int64_t pieces;
  int32_t* offsets;
};

/// A warp for each piece goes through its leaf's choices in order. Without `rows` it writes the piece's size to its
/// offset; with them it reads the offset, and places the choices.
__global__ void scan_pieces(ChoicesToSort sort, int32_t* rows) {
  const int64_t piece = global_warp();
  if (piece >= sort.pieces) return;
  const Division place = divide(piece, sort.leaves.count(sort.tokens));
  const Range tokens = sort.leaves.at(place.remainder, sort.tokens);
  int32_t next = rows != nullptr ? sort.offsets[piece] : 0;
  for (int64_t first = tokens.begin * sort.chosen; first < tokens.end * sort.chosen; first += kWarp) {
    const int64_t choice = first + lane();
    const bool is_own = choice < tokens.end * sort.chosen && sort.experts[choice] == place.quotient;
    const unsigned own = __ballot_sync(kWholeWarp, is_own);
    if (is_own && rows != nullptr) rows[choice] = next + __popc(own & ((1U << lane()) - 1));
    next += __popc(own);
  }
  if (rows == nullptr && lane() == 0) sort.offsets[piece] = next;
}

/// One block turns the sizes into offsets, each thread a run of them.
__global__ void sizes_to_offsets(int32_t* offsets, int64_t pieces) {
  auto* sums = shared_memory<int32_t>();
  const Range own = even_part(pieces, kBlock, threadIdx.x);
  int32_t sum = 0;
  for (int64_t piece = own.begin; piece < own.end; ++piece) sum += offsets[piece];
  sums[threadIdx.x] = sum;
  __syncthreads();
  int32_t next = 0;
  for (unsigned other = 0; other < threadIdx.x; ++other) next += sums[other];
  for (int64_t piece = own.begin; piece < own.end; ++piece) {
    const int32_t size = offsets[piece];
    offsets[piece] = next;
    next += size;
  }
  if (threadIdx.x == kBlock - 1) offsets[pieces] = next;
}

}  // namespace

void run(const ops::Route& op, const Queue& queue) {
  const int64_t tokens = op.logits.rows();
  launch(route_tokens<ops::TokenRouter>, thread_for_each_token(tokens), queue.stream, ops::TokenRouter(op), tokens);
}

void run(const ops::RouteBackward& op, const Queue& queue) {
  const int64_t tokens = op.d_logits.rows();
  launch(route_tokens<ops::TokenRouterBackward>, thread_for_each_token(tokens), queue.stream,
         ops::TokenRouterBackward(op), tokens);
}

void run(const ops::CountChoices& op, const Queue& queue) {
  ops::RowsOf<Atomic64> counts(op.counts);
  if (op.counts.rows() == 1) counts.stride = 0;
  launch(count_choices, LaunchShape::of_threads(op.experts.size()), queue.stream,
         ops::RowsOf<const int32_t>(op.experts), op.experts.rows(), op.experts.cols(), op.samples.data<int32_t>(),
         counts);
}

void run(const ops::SortByExpert& op, const Queue& queue) {
  const ChoicesToSort sort{op.experts.data<int32_t>(), op.experts.rows(),         op.experts.cols(), op.leaves,
                           op.offsets.cols() - 1,      op.offsets.data<int32_t>()};
  launch(scan_pieces, LaunchShape::of_warps(sort.pieces), queue.stream, sort, static_cast<int32_t*>(nullptr));
  launch(sizes_to_offsets, {1, kBlock, kBlock * int64_t{sizeof(int32_t)}}, queue.stream, sort.offsets, sort.pieces);
  launch(scan_pieces, LaunchShape::of_warps(sort.pieces), queue.stream, sort, op.rows.data<int32_t>());
}

}  // namespace lockstep::cuda
