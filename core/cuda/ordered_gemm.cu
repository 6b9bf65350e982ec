// The GEMM of `run.bitwise`. cuBLASLt chooses a kernel, and with it the order of a sum, by the shape of the whole GEMM.
// Here every element's sum has one order, whatever the shape and wherever the element lies.
//
// The same kernels are the experts' grouped GEMMs, whose shapes only the device knows.
#include <algorithm>

#include "core/cuda/fixed_point.cuh"
#include "core/cuda/ordered_gemm.cuh"

namespace lockstep::cuda {
namespace {

/// An ops::RowGroups for a kernel. Without offsets the GEMM is a plain one.
struct GroupOffsets {
  const int32_t* offsets = nullptr;
  int64_t count = 1;
  int64_t pieces = 1;

  __host__ __device__ explicit operator bool() const { return offsets != nullptr; }
  __device__ Range rows_of(int64_t group) const { return {offsets[group * pieces], offsets[(group + 1) * pieces]}; }
};

GroupOffsets offsets_of(const ops::RowGroups& groups) {
  return {groups.offsets.data<int32_t>(), groups.count(), groups.pieces};
}

/// One block's kRows × kCols tile of a × b.
template <class T, int kBlockThreads, int kTileHeight, int kTileWidth, bool kTransposeA, bool kTransposeB>
struct TileProduct {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kRows = kTileHeight;
  static constexpr int kCols = kTileWidth;
  [[maybe_unused]] static constexpr bool kIsGradient = kTransposeA;  // only grouped GEMMs ask
  using A = OperandTiles<T, kThreads, kRows, kTransposeA>;
  using B = OperandTiles<T, kThreads, kCols, !kTransposeB>;
  using Sums = BlockSums<T, kThreads, kRows, kCols>;
  static constexpr int64_t kOperandBytes = 2 * (A::kTileElements + B::kTileElements) * int64_t{sizeof(T)};

  A::Source a;
  B::Source b;
  int depth;
  int64_t b_rows;  ///< as it is stored

  /// For a grouped GEMM, `op` has the first group's b or out.
  explicit TileProduct(const ops::Matmul& op)
      : a{op.a.data<T>(), op.a.stride(), op.out.rows()},
        b{op.b.data<T>(), op.b.stride(), op.out.cols()},
        depth(static_cast<int>(op.depth())),
        b_rows(op.b.rows()) {}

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

/// What one block of `ordered_gemm` computes.
struct TileWork {
  int64_t group = 0;
  int64_t tile = 0;       ///< within the group's result
  int64_t first_row = 0;  ///< of the group's result, in `out`
  Range depth;            ///< empty: the block has nothing to do
};

/// Finds this block's work, and narrows `product` to its group. A gradient's groups divide the depth. Those of another
/// GEMM divide the rows, and take as many blocks as they need, one after another.
template <class Product>
__device__ __forceinline__ TileWork find_work(Product& product, const GroupOffsets& groups) {
  if (!groups) return {0, blockIdx.x, 0, {0, product.depth}};
  if constexpr (Product::kIsGradient) {
    const Division place = divide(blockIdx.x, product.tiles());
    return {place.quotient, place.remainder, place.quotient * product.a.side, groups.rows_of(place.quotient)};
  } else {
    int64_t tile = blockIdx.x;
    for (int64_t group = 0; group < groups.count; ++group) {
      const Range rows = groups.rows_of(group);
      product.a.side = rows.size();
      if (tile >= product.tiles()) {
        tile -= product.tiles();
        continue;
      }
      product.a.data += rows.begin * product.a.stride;
      product.b.data += group * product.b_rows * product.b.stride;
      return {group, tile, rows.begin, {0, product.depth}};
    }
    return {};
  }
}

/// A block for each tile of the result, over the whole depth. `bias` has a row for each group.
template <class Product>
__global__ void __launch_bounds__(Product::kThreads, 2)
    ordered_gemm(Product product, GroupOffsets groups, Rows bias, Rows out, bool accumulate) {
  Product own = product;
  TileWork work = find_work(own, groups);
  if (work.depth.size() == 0) return;
  auto corner = own.corner_of(work.tile);
  const auto end = static_cast<int>(work.depth.end);
  typename Product::Sums sums(own.a.side - corner.row, out.cols() - corner.col);
  own.multiply(corner, static_cast<int>(work.depth.begin), end, sums, [&](int /*begin*/) { return end; }, [] {});

  work = find_work(product, groups);  // again, because the main loop has no registers to spare
  corner = product.corner_of(work.tile);
  const Tile<float> result{shared_memory<float>(), Product::kRows, Product::kCols};
  sums.for_each_place(result.data, [&](int i, int row, int col) { result(row, col) = sums[i]; });
  __syncthreads();
  for_each_pack(result, [&](int row, int col) {
    const Lanes at = Lanes::at(corner.col + col, out.cols());
    if (corner.row + row >= product.a.side || at.count <= 0) return;
    const int64_t place = work.first_row + corner.row + row;
    const Pack sum = result.get(row, col);
    out.set(place, at, accumulate ? sum + out.get(place, at) : bias ? sum + bias.get(work.group, at) : sum);
  });
}

/// `shares` blocks for each tile of the result, each over some of the leaves. With groups, a share is a group, and its
/// pieces are the leaves.
template <class Product>
__global__ void __launch_bounds__(Product::kThreads, 1)
    fixed_point_gemm(Product product, GroupOffsets groups, ops::Leaves leaves, int64_t shares, FixedPointSums out) {
  using Sums = Product::Sums;
  const Division place = divide(blockIdx.x, product.tiles());
  const Range own = even_part(leaves.count(product.depth), shares, place.quotient);
  const Range depth = groups ? groups.rows_of(place.quotient)
                             : Range{leaves.start(own.begin), leaves.at(own.end - 1, product.depth).end};
  if (depth.size() == 0) return;
  const auto corner = product.corner_of(place.remainder);
  Sums sums(product.a.side - corner.row, product.b.side - corner.col);
  Quantizer quantize(out.state);
  Atomic64 totals[Sums::kOfAThread] = {};

  const auto end = static_cast<int>(depth.end);
  int64_t piece = place.quotient * groups.pieces;
  const auto end_of_leaf = [&](int begin) {
    if (groups) {
      while (begin < end && groups.offsets[piece] <= begin) ++piece;
      return begin < end ? groups.offsets[piece] : end;
    }
    const int in_run = static_cast<int>(leaves.run) - begin % static_cast<int>(leaves.run);
    const int length = in_run < leaves.length ? in_run : static_cast<int>(leaves.length);
    return length < end - begin ? begin + length : end;
  };
  product.multiply(corner, static_cast<int>(depth.begin), end, sums, end_of_leaf, [&] {
#pragma unroll
    for (int i = 0; i < Sums::kOfAThread; ++i) totals[i] += quantize(sums[i]);
    sums.clear();
  });
  quantize.finish();
  const int64_t first_row = groups ? place.quotient * product.a.side : 0;
  sums.for_each_place(shared_memory<float>(), [&](int i, int row, int col) {
    if (corner.row + row < product.a.side && corner.col + col < product.b.side)
      out.add(first_row + corner.row + row, corner.col + col, totals[i]);
  });
}

/// A GEMM to launch. With groups, `op` has the first group's b or out, and `out` is the whole result.
struct OrderedGemm {
  ops::Matmul op;
  GroupOffsets groups;
  Tensor out;
};

template <class T, bool kTransposeA, bool kTransposeB>
void launch_ordered(const OrderedGemm& gemm, cudaStream_t stream) {
  constexpr int kSide = sizeof(T) == 2 ? 128 : 64;
  // In 16 bits each of four warps has 64 × 64 sums, which takes most of its registers but the fewest loads.
  using Product = TileProduct<T, sizeof(T) == 2 ? 4 * kWarp : kBlock, kSide, kSide, kTransposeA, kTransposeB>;
  const Product product(gemm.op);
  // Each group of rows but the first may add a row of tiles.
  const int64_t more = kTransposeA ? product.tiles() : ceil_div(product.b.side, kSide);
  const int64_t blocks = product.tiles() + (gemm.groups.count - 1) * more;
  const int64_t result_bytes = kSide * Tile<float>{nullptr, kSide, kSide}.stride() * int64_t{sizeof(float)};
  launch(ordered_gemm<Product>, {blocks, Product::kThreads, std::max(Product::kOperandBytes, result_bytes)}, stream,
         product, gemm.groups, gemm.op.bias, gemm.out, gemm.op.accumulate);
}

template <class T>
void launch_fixed_point(const OrderedGemm& gemm, cudaStream_t stream) {
  constexpr int64_t kBlocksThatFillAGpu = 1024;
  using Product = TileProduct<T, kBlock, sizeof(T) == 2 ? 128 : 64, 64, true, false>;
  const ops::Matmul& op = gemm.op;
  const Product product(op);
  // Every share costs an atomic addition for each element, so it should have a few thousand tokens.
  const int64_t shares = gemm.groups
                             ? gemm.groups.count
                             : std::clamp<int64_t>(std::min(kBlocksThatFillAGpu / product.tiles(), op.depth() / 2048),
                                                   1, op.leaves.count(op.depth()));
  launch(fixed_point_gemm<Product>, {product.tiles() * shares, kBlock, Product::kOperandBytes}, stream, product,
         gemm.groups, op.leaves, shares, FixedPointSums(gemm.out, op.fixed_point));
}

template <class T>
void launch_in_type(const OrderedGemm& gemm, cudaStream_t stream) {
  if (gemm.op.fixed_point) return launch_fixed_point<T>(gemm, stream);
  if (gemm.op.transpose_a) return launch_ordered<T, true, false>(gemm, stream);
  gemm.op.transpose_b ? launch_ordered<T, false, true>(gemm, stream) : launch_ordered<T, false, false>(gemm, stream);
}

void launch_gemm(const OrderedGemm& gemm, cudaStream_t stream) {
  const DType dtype = gemm.op.a.dtype();
  if (dtype == DType::bf16) return launch_in_type<__nv_bfloat16>(gemm, stream);
  dtype == DType::fp16 ? launch_in_type<__half>(gemm, stream) : launch_in_type<float>(gemm, stream);
}

}  // namespace

void run_ordered(const ops::Matmul& op, const Queue& queue) { launch_gemm({op, {}, op.out}, queue.stream); }

void run(const ops::GroupedMatmul& op, const Queue& queue) {
  const ops::Matmul first{.a = op.a,
                          .b = op.b.slice_rows(0, op.b.rows() / op.groups.count()),
                          .bias = op.bias,
                          .out = op.out,
                          .transpose_b = op.transpose_b,
                          .accumulate = op.accumulate};
  launch_gemm({first, offsets_of(op.groups), op.out}, queue.stream);
}

void run(const ops::GroupedGradient& op, const Queue& queue) {
  const ops::Matmul first{.a = op.d_y,
                          .b = op.x,
                          .out = op.out.slice_rows(0, op.d_y.cols()),
                          .transpose_a = true,
                          .accumulate = true,
                          .fixed_point = op.fixed_point};
  launch_gemm({first, offsets_of(op.groups), op.out}, queue.stream);
}

}  // namespace lockstep::cuda
