// The GEMM of `run.bitwise`. cuBLASLt chooses a kernel, and with it the order of a sum, by the shape of the whole GEMM.
// Here every element's sum has one order, whatever the shape and wherever the element lies.
#include <algorithm>

#include "core/cuda/fixed_point.cuh"
#include "core/cuda/ordered_gemm.cuh"

namespace lockstep::cuda {
namespace {

/// One block's kRows × kCols tile of a × b.
template <class T, int kBlockThreads, int kTileHeight, int kTileWidth, bool kTransposeA, bool kTransposeB>
struct TileProduct {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kRows = kTileHeight;
  static constexpr int kCols = kTileWidth;
  using A = OperandTiles<T, kThreads, kRows, kTransposeA>;
  using B = OperandTiles<T, kThreads, kCols, !kTransposeB>;
  using Sums = BlockSums<T, kThreads, kRows, kCols>;
  static constexpr int64_t kOperandBytes = 2 * (A::kTileElements + B::kTileElements) * int64_t{sizeof(T)};

  A::Source a;
  B::Source b;
  int depth;

  explicit TileProduct(const ops::Matmul& op)
      : a{op.a.data<T>(), op.a.stride(), op.out.rows()},
        b{op.b.data<T>(), op.b.stride(), op.out.cols()},
        depth(static_cast<int>(op.depth())) {}

  __host__ __device__ int64_t tiles() const { return ceil_div(a.side, kRows) * ceil_div(b.side, kCols); }

  struct Corner {
    int64_t row;
    int64_t col;
  };
  /// Tiles are numbered down bands of rows, so that the blocks that run together share their operands in the L2 cache.
  __device__ Corner corner_of(int64_t tile) const {
    constexpr int64_t kBand = 16;
    const Division band = divide(tile, kBand * ceil_div(b.side, kCols));
    const int64_t left = ceil_div(a.side, kRows) - band.quotient * kBand;
    const Division place = divide(band.remainder, left < kBand ? left : kBand);
    return {(band.quotient * kBand + place.remainder) * kRows, place.quotient * kCols};
  }

  /// Adds the product over a range of the depth to `sums`. `end_of_leaf(begin)` says where the leaf that starts at
  /// `begin` ends, and `finish_leaf()` is called when `sums` has the last step of each.
  template <class End, class Finish>
  __device__ __forceinline__ void multiply(Corner corner, int begin, int end, Sums& sums, const End& end_of_leaf,
                                           const Finish& finish_leaf) const {
    A left(a, corner.row, shared_memory<T>());
    B right(b, corner.col, shared_memory<T>() + 2 * A::kTileElements);
    int leaf_end = end_of_leaf(begin);
    left.fetch(begin, leaf_end - begin);
    right.fetch(begin, leaf_end - begin);
    for (int tile = 0; begin < end; tile ^= 1) {
      left.store(tile);
      right.store(tile);
      __syncthreads();
      const bool ends_leaf = leaf_end - begin <= kStepDepth;
      begin = ends_leaf ? leaf_end : begin + kStepDepth;
      if (ends_leaf) leaf_end = end_of_leaf(begin);
      if (begin < end) {  // the next step's loads overlap this one's products
        left.fetch(begin, leaf_end - begin);
        right.fetch(begin, leaf_end - begin);
      }
      sums.add(left, right, tile);
      if (ends_leaf) finish_leaf();
    }
  }
};

/// A block for each tile of the result, over the whole depth. `added` is the bias, or `out` to accumulate, or absent.
template <class Product>
__global__ void __launch_bounds__(Product::kThreads, 2) ordered_gemm(Product product, Rows added, Rows out) {
  const auto corner = product.corner_of(blockIdx.x);
  typename Product::Sums sums(out.rows() - corner.row, out.cols() - corner.col);
  product.multiply(corner, 0, product.depth, sums, [&](int /*begin*/) { return product.depth; }, [] {});

  const Tile<float> result{shared_memory<float>(), Product::kRows, Product::kCols};
  sums.for_each_place(result.data, [&](int i, int row, int col) { result(row, col) = sums[i]; });
  __syncthreads();
  for_each_pack(result, [&](int row, int col) {
    const Lanes at = Lanes::at(corner.col + col, out.cols());
    if (corner.row + row >= out.rows() || at.count <= 0) return;
    const Pack sum = result.get(row, col);
    out.set(corner.row + row, at, added ? sum + added.get(added.rows() > 1 ? corner.row + row : 0, at) : sum);
  });
}

/// `shares` blocks for each tile of the result, each over some of the leaves.
template <class Product>
__global__ void __launch_bounds__(Product::kThreads, 1)
    fixed_point_gemm(Product product, ops::Leaves leaves, int64_t shares, FixedPointSums out) {
  using Sums = Product::Sums;
  const Division place = divide(blockIdx.x, product.tiles());
  const auto corner = product.corner_of(place.remainder);
  Sums sums(product.a.side - corner.row, product.b.side - corner.col);
  Quantizer quantize(out.state);
  Atomic64 totals[Sums::kOfAThread] = {};
  const Range own = even_part(leaves.count(product.depth), shares, place.quotient);
  const auto end = static_cast<int>(leaves.at(own.end - 1, product.depth).end);
  const auto end_of_leaf = [&](int begin) {
    const int in_run = static_cast<int>(leaves.run) - begin % static_cast<int>(leaves.run);
    const int length = in_run < leaves.length ? in_run : static_cast<int>(leaves.length);
    return length < end - begin ? begin + length : end;
  };
  product.multiply(corner, static_cast<int>(leaves.start(own.begin)), end, sums, end_of_leaf, [&] {
#pragma unroll
    for (int i = 0; i < Sums::kOfAThread; ++i) totals[i] += quantize(sums[i]);
    sums.clear();
  });
  quantize.finish();
  sums.for_each_place(shared_memory<float>(), [&](int i, int row, int col) {
    if (corner.row + row < product.a.side && corner.col + col < product.b.side)
      out.add(corner.row + row, corner.col + col, totals[i]);
  });
}

template <class T, bool kTransposeB>
void launch_ordered(const ops::Matmul& op, cudaStream_t stream) {
  constexpr int kSide = sizeof(T) == 2 ? 128 : 64;
  // In 16 bits each of four warps has 64 × 64 sums, which takes most of its registers but the fewest loads.
  using Product = TileProduct<T, sizeof(T) == 2 ? 4 * kWarp : kBlock, kSide, kSide, false, kTransposeB>;
  const Product product(op);
  const int64_t result_bytes = kSide * Tile<float>{nullptr, kSide, kSide}.stride() * int64_t{sizeof(float)};
  launch(ordered_gemm<Product>, {product.tiles(), Product::kThreads, std::max(Product::kOperandBytes, result_bytes)},
         stream, product, op.accumulate ? op.out : op.bias, op.out);
}

template <class T>
void launch_fixed_point(const ops::Matmul& op, cudaStream_t stream) {
  constexpr int64_t kBlocksThatFillAGpu = 1024;
  using Product = TileProduct<T, kBlock, sizeof(T) == 2 ? 128 : 64, 64, true, false>;
  const Product product(op);
  // Every share costs an atomic addition for each element, so it should have a few thousand tokens.
  const int64_t shares = std::clamp<int64_t>(std::min(kBlocksThatFillAGpu / product.tiles(), op.depth() / 2048), 1,
                                             op.leaves.count(op.depth()));
  launch(fixed_point_gemm<Product>, {product.tiles() * shares, kBlock, Product::kOperandBytes}, stream, product,
         op.leaves, shares, FixedPointSums(op.out, op.fixed_point));
}

template <class T>
void launch_in_type(const ops::Matmul& op, cudaStream_t stream) {
  if (op.fixed_point) return launch_fixed_point<T>(op, stream);
  op.transpose_b ? launch_ordered<T, true>(op, stream) : launch_ordered<T, false>(op, stream);
}

}  // namespace

void run_ordered(const ops::Matmul& op, const Queue& queue) {
  if (op.a.dtype() == DType::bf16) return launch_in_type<__nv_bfloat16>(op, queue.stream);
  op.a.dtype() == DType::fp16 ? launch_in_type<__half>(op, queue.stream) : launch_in_type<float>(op, queue.stream);
}

}  // namespace lockstep::cuda
