// The parts of Muon's Newton–Schulz iteration that are not GEMMs.
#include "core/cuda/device.cuh"

namespace lockstep::cuda {
namespace {

/// The row and the columns of NormalizeRows' chunk that this block has.
struct RowChunk {
  int64_t row;
  Range cols;

  __device__ RowChunk(const Rows& in, int64_t chunks_in_a_row) {
    constexpr int64_t kSize = ops::NormalizeRows::kChunkSize;
    const Division place = divide(blockIdx.x, chunks_in_a_row);
    const int64_t first = place.remainder * kSize;
    row = place.quotient;
    cols = {first, first + kSize < in.cols() ? first + kSize : in.cols()};
  }
};

__global__ void chunk_squares(Rows in, int64_t chunks_in_a_row, double* sums) {
  const RowChunk chunk(in, chunks_in_a_row);
  float squares = 0;
  for_each_pack(chunk.cols, threadIdx.x, kBlock, [&](Lanes at) {
    const Pack values = in.get(chunk.row, at);
    squares += (values * values).sum();
  });
  squares = block_reduce(squares);
  if (threadIdx.x == 0) sums[blockIdx.x] = squares;
}

/// A block for each row. It leaves the row's factor in place of its first chunk's sum.
__global__ void row_factors(double* sums, int64_t chunks_in_a_row, float epsilon) {
  double* own = sums + blockIdx.x * chunks_in_a_row;
  double squares = 0;
  for (int64_t i = threadIdx.x; i < chunks_in_a_row; i += kBlock) squares += own[i];
  const double norm = sqrt(block_reduce(squares));
  if (threadIdx.x == 0) *own = 1 / (norm < epsilon ? epsilon : norm);
}

__global__ void scale_chunks(Rows in, Rows out, int64_t chunks_in_a_row, const double* factors) {
  const RowChunk chunk(in, chunks_in_a_row);
  const auto factor = static_cast<float>(factors[chunk.row * chunks_in_a_row]);
  for_each_pack(chunk.cols, threadIdx.x, kBlock, [&](Lanes at) {
    const Pack values = in.get(chunk.row, at);
    out.set(chunk.row, at, Pack::of([&](int i) { return values[i] * factor; }));
  });
}

/// Above the diagonal it reads down the columns of `lower`. The blocks of the next rows find those values in L2.
__global__ void symmetrize(const float* lower, int64_t stride, Rows term, Rows out, float scale, float term_scale,
                           float diagonal) {
  with_own_pack(out, [&](int64_t place, Lanes at) {
    const int64_t row = divide(place, out.cols()).remainder;
    const float* matrix = lower + (place - row) * stride;
    const Pack terms = term ? term.get(place, at) : Pack{};
    out.set(place, at, Pack::of([&](int i) {
              const int64_t col = at.first + i;
              const float value = i >= at.count ? 0.0F : matrix[col > row ? col * stride + row : row * stride + col];
              return mul_add(terms[i], term_scale, value * scale) + (col == row ? diagonal : 0.0F);
            }));
  });
}

}  // namespace

void run(const ops::NormalizeRows& op, const Queue& queue) {
  auto* sums = queue.workspace.data<double>();
  const int64_t chunks = op.chunks_in_a_row();
  launch(chunk_squares, reducing_blocks(op.in.rows() * chunks), queue.stream, op.in, chunks, sums);
  launch(row_factors, reducing_blocks(op.in.rows()), queue.stream, sums, chunks, op.epsilon);
  launch(scale_chunks, {op.in.rows() * chunks, kBlock}, queue.stream, op.in, op.out, chunks, sums);
}

void run(const ops::Symmetrize& op, const Queue& queue) {
  launch(symmetrize, thread_for_each_pack(op.out), queue.stream, op.lower.data<float>(), op.lower.stride(), op.term,
         op.out, op.scale, op.term_scale, op.diagonal);
}

int64_t workspace_bytes(const ops::NormalizeRows& op) {
  return op.in.rows() * op.chunks_in_a_row() * int64_t{sizeof(double)};
}

}  // namespace lockstep::cuda
