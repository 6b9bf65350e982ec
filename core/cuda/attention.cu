// The portable attention kernels, which run wherever cuDNN does not: tiled, with an online softmax as in
// FlashAttention, for every type, mask and dropout. No [seq, seq] matrix of scores is stored, and tiles that no query
// can see are never visited. The forward pass has a block for each tile of queries of each head.
//
// The backward pass computes the scores twice: for d_q with a block for each tile of queries, and for d_k and d_v with
// a block for each tile of keys. Every gradient then has one writer, so there are no atomics.
#include <cfloat>

#include "core/cuda/tile.cuh"
#include "core/ops/scalar_math.h"

namespace lockstep::cuda {
namespace {

constexpr int kAttentionThreads = 128;

/// An Attention op as the kernels take it, with the tile size.
struct Problem {
  Rows q;
  Rows k;
  Rows v;
  Rows out;
  Rows lse;
  const int32_t* first_visible;
  int window;
  int length;
  int head_size;
  int heads;
  int group_heads;  ///< query heads for each KV head
  int side;         ///< the number of queries, and of keys, in a tile
  float scale;
  float soft_cap;
  Dropout dropout;
  int64_t first_head;

  /// The first key that a query sees. `first_token` is where its sequence starts.
  __device__ int first_key(int64_t first_token, int position) const {
    return static_cast<int>(ops::first_key_in_window(first_visible[first_token + position], position, window));
  }

  __host__ __device__ int width() const { return static_cast<int>(round_up(head_size, kFragment)); }
  __host__ __device__ int tiles() const { return static_cast<int>(ceil_div(length, side)); }
};

/// A tile of positions in one head of one sequence.
struct Place {
  int64_t first_token;  ///< the row at which the sequence starts
  int head;
  int position;

  __device__ int64_t token(int row) const { return first_token + position + row; }
};

/// The tile that this block computes, among `heads` heads. Under a causal mask late queries and early keys have the
/// most work, so their blocks start first.
__device__ Place own_place(const Problem& p, int heads, bool latest_first) {
  const Division tile = divide(blockIdx.x, p.tiles());
  const Division head = divide(tile.quotient, heads);
  const auto index = static_cast<int>(latest_first ? p.tiles() - 1 - tile.remainder : tile.remainder);
  return {head.quotient * p.length, static_cast<int>(head.remainder), index * p.side};
}

/// Loads a tile into shared memory, with zeros past the ends of the sequence and of the head.
template <class T>
__device__ void load_tile(const Problem& p, const Rows& from, Place place, const Tile<T>& to) {
  for_each_pack(to, [&](int row, int col) {
    const Lanes at = Lanes::at(col, p.head_size) + int64_t{place.head} * p.head_size;
    const bool exists = place.position + row < p.length && at.count > 0;
    to.set(row, col, exists ? from.get(place.token(row), at) : Pack{});
  });
}

template <class Scale>
__device__ void store_tile(const Problem& p, const Tile<float>& from, Place place, const Rows& to,
                           const Scale& scale_of_row) {
  for_each_pack(from, [&](int row, int col) {
    const Lanes at = Lanes::at(col, p.head_size) + int64_t{place.head} * p.head_size;
    if (place.position + row >= p.length || at.count <= 0) return;
    to.set(place.token(row), at, Pack::of([&](int i) { return from(row, col + i) * scale_of_row(row); }));
  });
}

__device__ void clear(const Tile<float>& tile) {
  for_each_pack(tile, [&](int row, int col) { tile.set(row, col, Pack{}); });
}

/// A pack of one query's scores, scaled and capped, with −∞ where the key is masked.
__device__ Pack visible_scores(const Problem& p, const Tile<float>& scores, Place queries, int first_key, int row,
                               int col) {
  const int position = queries.position + row;
  const Range seen = position < p.length ? Range{p.first_key(queries.first_token, position), position + 1} : Range();
  const Pack raw = scores.get(row, col);
  Pack scaled = Pack::of([&](int i) { return raw[i] * p.scale; });
  if (p.soft_cap > 0) scaled = Pack::of([&](int i) { return tanh_of(scaled[i] / p.soft_cap) * p.soft_cap; });
  return Pack::of([&](int i) { return seen.contains(first_key + col + i) ? scaled[i] : -INFINITY; });
}

__device__ Pack dropout_factors(const Problem& p, Place queries, int row, int key) {
  Pack factors = Pack::of([](int /*i*/) { return 1.0F; });
  if (p.dropout.active())
    p.dropout.factors(queries.token(row), p.first_head + queries.head, key / kPack, factors.values);
  return factors;
}

/// Calls `body(keys)` for each tile of keys that some of the queries can see.
template <class Body>
__device__ void for_each_key_tile(const Problem& p, Place queries, const Body& body) {
  for (int key = p.first_key(queries.first_token, queries.position) / p.side * p.side; key <= queries.position;
       key += p.side) {
    body(Place{queries.first_token, queries.head / p.group_heads, key});
  }
}

template <class T>
struct ForwardTiles {
  Tile<T> q, k, v, weights;
  Tile<float> scores, out;
  float* max;  ///< each query's running maximum score
  float* sum;  ///< each query's running Σ exp(score − max)

  __host__ __device__ ForwardTiles(const Problem& p, TileArena& arena)
      : q(arena.take<T>(p.side, p.width())),
        k(arena.take<T>(p.side, p.width())),
        v(arena.take<T>(p.side, p.width())),
        weights(arena.take<T>(p.side, p.side)),
        scores(arena.take<float>(p.side, p.side)),
        out(arena.take<float>(p.side, p.width())),
        max(arena.take<float>(1, p.side).data),
        sum(arena.take<float>(1, p.side).data) {}
};

/// Reduces a value over the neighbouring lanes that hold one query's packs of keys.
template <class Join>
__device__ float across_row(const Problem& p, float value, Join join) {
  for (int distance = 1; distance < p.side / kPack; distance *= 2)
    value = join(value, __shfl_xor_sync(kWholeWarp, value, distance));
  return value;
}

template <class T>
__global__ void __launch_bounds__(kAttentionThreads, 2) forward(Problem p) {
  TileArena arena(shared_memory<char>());
  const ForwardTiles<T> t(p, arena);
  const Place queries = own_place(p, p.heads, true);
  load_tile(p, p.q, queries, t.q);
  clear(t.out);
  if (static_cast<int>(threadIdx.x) < p.side) {
    t.max[threadIdx.x] = -FLT_MAX;
    t.sum[threadIdx.x] = 0;
  }

  for_each_key_tile(p, queries, [&](Place keys) {
    load_tile(p, p.k, keys, t.k);
    load_tile(p, p.v, keys, t.v);
    __syncthreads();
    multiply<Form::plain, Form::transposed>(t.scores, t.q, t.k, false);
    __syncthreads();
    for_each_pack(t.scores, [&](int row, int col) {  // whole warps, since a tile has a multiple of 32 packs
      const Pack scores = visible_scores(p, t.scores, queries, keys.position, row, col);
      const float old_max = t.max[row];
      float max = old_max;
#pragma unroll
      for (int i = 0; i < kPack; ++i) max = fmaxf(max, scores[i]);
      max = across_row(p, max, Max());
      const Pack weights = Pack::of([&](int i) { return exp_of(scores[i] - max); });
      const float sum = across_row(p, weights.sum(), Add());
      const float rescale = exp_of(old_max - max);
      t.weights.set(row, col, weights * dropout_factors(p, queries, row, keys.position + col));
      for (int c = col / kPack; c < t.out.cols; c += p.side / kPack) t.out(row, c) *= rescale;
      __syncwarp();
      if (col != 0) return;
      t.max[row] = max;
      t.sum[row] = t.sum[row] * rescale + sum;
    });
    __syncthreads();
    multiply<Form::plain, Form::plain>(t.out, t.weights, t.v, true);
    __syncthreads();
  });

  store_tile(p, t.out, queries, p.out, [&](int row) { return 1.0F / t.sum[row]; });
  const auto row = static_cast<int>(threadIdx.x);
  if (row < p.side && queries.position + row < p.length) {
    p.lse.set(queries.token(row), {queries.head, 1}, {{t.max[row] + logf(t.sum[row])}});
  }
}

struct Gradients {
  Rows d_out;
  Rows d_q;
  Rows d_k;
  Rows d_v;
  float* expected;  ///< [token, head]: Σ p × d_p over all keys, which equals out · d_out (FlashAttention's D)
};

/// Computes Gradients::expected, with a warp for each token and head.
__global__ void expected_gradients(Problem p, Gradients g) {
  const Division head = divide(global_warp(), p.heads);
  if (head.quotient >= p.q.rows()) return;
  float dot = 0;
  const int64_t first = head.remainder * p.head_size;
  for_each_pack({first, first + p.head_size}, lane(), kWarp,
                [&](Lanes at) { dot += (p.out.get(head.quotient, at) * g.d_out.get(head.quotient, at)).sum(); });
  dot = warp_reduce(dot);
  if (lane() == 0) g.expected[global_warp()] = dot;
}

template <class T>
struct BackwardTiles {
  Tile<T> q, k, v, d_out;
  Tile<T> weights, d_scores;          ///< the probabilities after dropout, and the scores' gradients
  Tile<float> scores, d_weights;      ///< q kᵀ and d_out vᵀ, from which those two are computed
  Tile<float> first_sum, second_sum;  ///< accumulate d_q; or d_k and d_v

  __host__ __device__ BackwardTiles(const Problem& p, TileArena& arena)
      : q(arena.take<T>(p.side, p.width())),
        k(arena.take<T>(p.side, p.width())),
        v(arena.take<T>(p.side, p.width())),
        d_out(arena.take<T>(p.side, p.width())),
        weights(arena.take<T>(p.side, p.side)),
        d_scores(arena.take<T>(p.side, p.side)),
        scores(arena.take<float>(p.side, p.side)),
        d_weights(arena.take<float>(p.side, p.side)),
        first_sum(arena.take<float>(p.side, p.width())),
        second_sum(arena.take<float>(p.side, p.width())) {}

  /// Computes `weights` and `d_scores` from the loaded q, k, v and d_out, with a barrier at each end.
  __device__ void differentiate(const Problem& p, const Gradients& g, Place queries, int first_key) const {
    __syncthreads();
    multiply<Form::plain, Form::transposed>(scores, q, k, false);
    multiply<Form::plain, Form::transposed>(d_weights, d_out, v, false);
    __syncthreads();
    for_each_pack(scores, [&](int row, int col) {
      const bool exists = queries.position + row < p.length;
      const float lse = exists ? p.lse.get(queries.token(row), {queries.head, 1})[0] : 0.0F;
      const float expected = exists ? g.expected[queries.token(row) * p.heads + queries.head] : 0.0F;
      const Pack shown = visible_scores(p, scores, queries, first_key, row, col);
      const Pack probabilities = Pack::of([&](int i) { return exp_of(shown[i] - lse); });
      const Pack factors = dropout_factors(p, queries, row, first_key + col);
      const Pack d = d_weights.get(row, col) * factors;
      weights.set(row, col, probabilities * factors);
      Pack slopes = probabilities;
      if (p.soft_cap > 0) slopes = slopes * Pack::of([&](int i) { return soft_cap_slope(shown[i] / p.soft_cap); });
      d_scores.set(row, col, Pack::of([&](int i) { return slopes[i] * (d[i] - expected); }));
    });
    __syncthreads();
  }
};

/// Computes d_q. A block takes one tile of queries of one head, and loops over the keys that they see.
template <class T>
__global__ void __launch_bounds__(kAttentionThreads, 2) backward_queries(Problem p, Gradients g) {
  TileArena arena(shared_memory<char>());
  const BackwardTiles<T> t(p, arena);
  const Place queries = own_place(p, p.heads, true);
  load_tile(p, p.q, queries, t.q);
  load_tile(p, g.d_out, queries, t.d_out);
  clear(t.first_sum);
  for_each_key_tile(p, queries, [&](Place keys) {
    load_tile(p, p.k, keys, t.k);
    load_tile(p, p.v, keys, t.v);
    t.differentiate(p, g, queries, keys.position);
    multiply<Form::plain, Form::plain>(t.first_sum, t.d_scores, t.k, true);
    __syncthreads();
  });
  store_tile(p, t.first_sum, queries, g.d_q, [&](int /*row*/) { return p.scale; });
}

/// Computes d_k and d_v. A block takes one tile of keys of one KV head, and loops over the queries that see them, in
/// every head that shares it.
template <class T>
__global__ void __launch_bounds__(kAttentionThreads, 2) backward_keys(Problem p, Gradients g) {
  TileArena arena(shared_memory<char>());
  const BackwardTiles<T> t(p, arena);
  const Place keys = own_place(p, p.heads / p.group_heads, false);
  load_tile(p, p.k, keys, t.k);
  load_tile(p, p.v, keys, t.v);
  clear(t.first_sum);
  clear(t.second_sum);
  // The first visible key never decreases, so the first tile of queries that sees none of these keys ends the loop.
  for (int position = keys.position;
       position < p.length && p.first_key(keys.first_token, position) < keys.position + p.side; position += p.side) {
    for (int head = keys.head * p.group_heads; head < (keys.head + 1) * p.group_heads; ++head) {
      const Place queries{keys.first_token, head, position};
      load_tile(p, p.q, queries, t.q);
      load_tile(p, g.d_out, queries, t.d_out);
      t.differentiate(p, g, queries, keys.position);
      multiply<Form::transposed, Form::plain>(t.first_sum, t.d_scores, t.q, true);
      multiply<Form::transposed, Form::plain>(t.second_sum, t.weights, t.d_out, true);
      __syncthreads();
    }
  }
  store_tile(p, t.first_sum, keys, g.d_k, [&](int /*row*/) { return p.scale; });
  store_tile(p, t.second_sum, keys, g.d_v, [](int /*row*/) { return 1.0F; });
}

template <class Tiles>
int64_t shared_bytes(const Problem& p) {
  TileArena arena(nullptr);
  const Tiles tiles(p, arena);
  return arena.bytes();
}

/// Chooses the largest tiles that leave room for two blocks on an SM of any supported GPU, or else the smallest tiles.
template <class Tiles>
Problem problem_of(const ops::Attention& op) {
  constexpr int64_t kComfortableBytes = 50 * 1024;
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  Problem p{op.q,
            op.k,
            op.v,
            op.out,
            op.lse,
            op.first_visible.data<int32_t>(),
            narrow(std::min(op.window, op.seq_length)),
            narrow(op.seq_length),
            narrow(op.head_size),
            narrow(op.heads()),
            narrow(op.heads() / op.kv_heads()),
            64,
            op.scale(),
            op.soft_cap,
            op.dropout,
            op.first_head};
  while (p.side > kFragment && shared_bytes<Tiles>(p) > kComfortableBytes) p.side /= 2;
  return p;
}

template <class T>
void run_forward(const ops::Attention& op, const Queue& queue) {
  const Problem p = problem_of<ForwardTiles<T>>(op);
  launch(forward<T>, {op.sequences() * op.heads() * p.tiles(), kAttentionThreads, shared_bytes<ForwardTiles<T>>(p)},
         queue.stream, p);
}

template <class T>
void run_backward(const ops::AttentionBackward& op, const Queue& queue) {
  const ops::Attention& f = op.forward;
  const Problem p = problem_of<BackwardTiles<T>>(f);
  const Gradients g{op.d_out, op.d_q, op.d_k, op.d_v, queue.workspace.data<float>()};
  const int64_t bytes = shared_bytes<BackwardTiles<T>>(p);
  launch(expected_gradients, LaunchShape::of_warps(f.lse.size()), queue.stream, p, g);
  launch(backward_queries<T>, {f.sequences() * f.heads() * p.tiles(), kAttentionThreads, bytes}, queue.stream, p, g);
  launch(backward_keys<T>, {f.sequences() * f.kv_heads() * p.tiles(), kAttentionThreads, bytes}, queue.stream, p, g);
}

template <class T>
int64_t most_shared_bytes(const ops::Attention& op) {
  return shared_bytes<BackwardTiles<T>>(problem_of<BackwardTiles<T>>(op));
}

/// Calls `body` with a value of the op's type.
template <class Body>
auto with_type_of(const ops::Attention& op, const Body& body) {
  if (op.q.dtype() == DType::bf16) return body(__nv_bfloat16());
  return op.q.dtype() == DType::fp16 ? body(__half()) : body(0.0F);
}

}  // namespace

void run(const ops::Attention& op, const Queue& queue) {
  with_type_of(op, [&](auto value) { run_forward<decltype(value)>(op, queue); });
}

void run(const ops::AttentionBackward& op, const Queue& queue) {
  with_type_of(op.forward, [&](auto value) { run_backward<decltype(value)>(op, queue); });
}

int64_t workspace_bytes(const ops::AttentionBackward& op) { return op.forward.lse.bytes(); }

int64_t attention_shared_bytes(const ops::Attention& op) {
  return with_type_of(op, [&](auto value) { return most_shared_bytes<decltype(value)>(op); });
}

}  // namespace lockstep::cuda
