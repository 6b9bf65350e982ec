// Embedding lookups, with a thread for each pack of the output, and their gradients.
//
// In text a few ids make up much of a batch. The backward pass therefore counts the ids first: a rare id's gradients
// are summed by one warp, and a frequent id's by a whole block. Either way the ids alone decide the order of each sum.
#include <algorithm>

#include "core/cuda/device.cuh"

namespace lockstep::cuda {
namespace {

__global__ void embed(const int32_t* ids, Rows table, Rows out, int64_t first_id, bool accumulate) {
  with_own_pack(out, [&](int64_t token, Lanes at) {
    const int64_t id = ids[token] - first_id;
    const Pack entry = Range{0, table.rows()}.contains(id) ? table.get(id, at) : Pack{};
    out.set(token, at, accumulate ? out.get(token, at) + entry : entry);
  });
}

using Count = Atomic64;

constexpr int kEmbeddingStrip = kWarp * kPack;  ///< the channels that one warp sums
constexpr int kFrequentRowWarps = 32;

/// The tokens of an EmbedBackward as rows of its table, and how often each row occurs.
struct TokenRows {
  const int32_t* ids;
  int64_t tokens;
  Range held;         ///< the ids that the table has
  int64_t threshold;  ///< a row that occurs this often is frequent
  /// The workspace: a count for each row, then the number of frequent rows, and then their list, in no fixed order.
  Count* counts;

  TokenRows(const ops::EmbedBackward& op, const Tensor& workspace)
      : ids(op.ids.data<int32_t>()),
        tokens(op.d_out.rows()),
        held{op.first_id, op.first_id + op.d_table.rows()},
        threshold(std::max<int64_t>(ceil_div(tokens, 256), 128)),
        counts(reinterpret_cast<Count*>(workspace.data())) {}

  int64_t most_frequent_rows() const { return tokens / threshold; }
  int64_t workspace_bytes() const {
    return most_frequent_rows() > 0 ? (held.size() + 1 + most_frequent_rows()) * int64_t{sizeof(Count)} : 0;
  }
  __device__ Count& frequent_rows() const { return counts[held.size()]; }
  __device__ Count& frequent_row(Count index) const { return counts[held.size() + 1 + index]; }
  __device__ bool is_frequent(int32_t row) const {
    return counts != nullptr && static_cast<int64_t>(counts[row]) >= threshold;
  }
  /// The table's row for a token; −1 if the table lacks its id.
  __device__ int32_t row_of(int64_t token) const {
    return held.contains(ids[token]) ? static_cast<int32_t>(ids[token] - held.begin) : -1;
  }

  /// Calls `body(token, row)`, in order, for each token of `some` whose row `is_wanted`. The whole warp must call it,
  /// and looks at 32 tokens at a time.
  template <class Predicate, class Body>
  __device__ void for_each(Range some, const Predicate& is_wanted, const Body& body) const {
    for (int64_t base = some.begin; base < some.end; base += kWarp) {
      const int32_t row = base + lane() < some.end ? row_of(base + lane()) : -1;
      for (unsigned found = __ballot_sync(kWholeWarp, row >= 0 && is_wanted(row)); found != 0; found &= found - 1) {
        const int source = __ffs(static_cast<int>(found)) - 1;
        body(base + source, __shfl_sync(kWholeWarp, row, source));
      }
    }
  }
};

/// A thread for each token. The one that brings a row's count to the threshold lists the row.
__global__ void count_rows(TokenRows rows) {
  const int32_t row = global_thread() < rows.tokens ? rows.row_of(global_thread()) : -1;
  if (row >= 0 && static_cast<int64_t>(atomicAdd(&rows.counts[row], Count{1})) + 1 == rows.threshold)
    rows.frequent_row(atomicAdd(&rows.frequent_rows(), Count{1})) = row;
}

/// A block for each strip of channels of each frequent row. Each warp sums a share of the tokens, and the first warp
/// adds up the results.
__global__ void __launch_bounds__(kFrequentRowWarps* kWarp)
    add_frequent_rows(TokenRows rows, Rows d_out, Rows d_table) {
  const Division place = divide(blockIdx.x, ceil_div(d_out.cols(), kEmbeddingStrip));
  if (place.quotient >= static_cast<int64_t>(rows.frequent_rows())) return;
  const auto own_row = static_cast<int32_t>(rows.frequent_row(place.quotient));
  const Lanes at = Lanes::at(place.remainder * kEmbeddingStrip + lane() * kPack, d_out.cols());

  Pack sum{};
  rows.for_each(
      even_part(rows.tokens, kFrequentRowWarps, warp()), [&](int32_t row) { return row == own_row; },
      [&](int64_t token, int32_t /*row*/) {
        if (at.count > 0) sum = sum + d_out.get(token, at);
      });
  auto* sums = shared_memory<Pack>();
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (warp() != 0 || at.count <= 0) return;
#pragma unroll 2
  for (int other = 1; other < kFrequentRowWarps; ++other) sum = sum + sums[other * kWarp + lane()];
  d_table.add(own_row, at, sum);
}

/// A warp owns one strip of channels of the rare rows whose number is the same modulo `owners`, a power of two. The
/// current row's sum stays in registers until another row comes.
__global__ void add_rare_rows(TokenRows rows, Rows d_out, Rows d_table, int64_t owners) {
  const Division strip = divide(global_warp(), owners);
  const int64_t first_col = strip.quotient * kEmbeddingStrip;
  if (first_col >= d_out.cols()) return;
  const Lanes at = Lanes::at(first_col + lane() * kPack, d_out.cols());

  int32_t current = -1;
  Pack sum{};
  const auto flush = [&] {
    if (current >= 0 && at.count > 0) d_table.add(current, at, sum);
    sum = {};
  };
  rows.for_each(
      {0, rows.tokens}, [&](int32_t row) { return (row & (owners - 1)) == strip.remainder && !rows.is_frequent(row); },
      [&](int64_t token, int32_t row) {
        if (row != current) flush();
        current = row;
        if (at.count > 0) sum = sum + d_out.get(token, at);
      });
  flush();
}

}  // namespace

void run(const ops::Embed& op, const Queue& queue) {
  launch(embed, thread_for_each_pack(op.out), queue.stream, op.ids.data<int32_t>(), op.table, op.out, op.first_id,
         op.accumulate);
}

int64_t workspace_bytes(const ops::EmbedBackward& op) { return TokenRows(op, {}).workspace_bytes(); }

void run(const ops::EmbedBackward& op, const Queue& queue) {
  const TokenRows rows(op, queue.workspace);
  const int64_t strips = ceil_div(op.d_out.cols(), kEmbeddingStrip);
  if (rows.most_frequent_rows() > 0) {
    constexpr int kThreads = kFrequentRowWarps * kWarp;
    check(cudaMemsetAsync(rows.counts, 0, rows.workspace_bytes(), queue.stream));
    launch(count_rows, LaunchShape::of_threads(rows.tokens), queue.stream, rows);
    launch(add_frequent_rows, {rows.most_frequent_rows() * strips, kThreads, kThreads * int64_t{sizeof(Pack)}},
           queue.stream, rows, op.d_out, op.d_table);
  }
  const auto owners = static_cast<int64_t>(std::bit_floor(std::clamp<uint64_t>(op.d_table.rows(), 1, 1024)));
  launch(add_rare_rows, LaunchShape::of_warps(owners * strips), queue.stream, rows, op.d_out, op.d_table, owners);
}

}  // namespace lockstep::cuda
