// The two parts of the ordered GEMM's main loop: the operands' tiles in shared memory, and the sums in registers.
#pragma once

#include "core/cuda/tile.cuh"

namespace lockstep::cuda {

/// The depth that one step of the main loop multiplies.
constexpr int kStepDepth = 32;

/// One operand of a block: `kSide` rows of a, or columns of b. Its tiles are laid out as the operand is in memory: with
/// the depth along each row, or if `kDepthDown` down the columns.
template <class T, int kThreads, int kSide, bool kDepthDown>
class OperandTiles {
 public:
  static constexpr int kRows = kDepthDown ? kStepDepth : kSide;
  static constexpr int kCols = kDepthDown ? kSide : kStepDepth;
  static constexpr int kStride = kCols + 16 / static_cast<int>(sizeof(T));
  static constexpr int kTileElements = kRows * kStride;

  struct Source {
    const T* data;
    int64_t stride;
    int64_t side;  ///< the whole operand's
  };

  /// `shared` has room for two tiles, so that one can be filled while the other is read.
  __device__ OperandTiles(const Source& source, int64_t first, T* shared)
      : corner_(source.data + (kDepthDown ? first : first * source.stride)),
        stride_(source.stride),
        side_(static_cast<int>(source.side - first < kSide ? source.side - first : kSide)),
        shared_(shared) {}

  /// Starts loading the tile that begins at this depth into registers. It has zeros past `count` more of the depth, and
  /// past the operand's side.
  __device__ __forceinline__ void fetch(int depth, int count) {
    from_ = corner_ + (kDepthDown ? depth * stride_ : depth);
    count_ = count < kStepDepth ? count : kStepDepth;
    if (!is_in_packs()) return;
#pragma unroll
    for (int i = 0; i < kPacksOfAThread; ++i) {
      const T* pack = from_ + row_of(i) * stride_ + col_of(i);
      fetched_[i] = row_of(i) < rows() && col_of(i) < cols() ? *reinterpret_cast<const Values*>(pack) : Values{};
    }
  }
  /// Puts the fetched tile into shared memory. One that does not lie in aligned packs is only read now.
  __device__ __forceinline__ void store(int tile) const {
    T* to = shared_ + tile * kTileElements;
    if (is_in_packs()) {
#pragma unroll
      for (int i = 0; i < kPacksOfAThread; ++i)
        *reinterpret_cast<Values*>(to + row_of(i) * kStride + col_of(i)) = fetched_[i];
      return;
    }
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < kRows * kCols; i += kThreads) {
      const int row = i / kCols;
      const int col = i % kCols;
      to[row * kStride + col] = row < rows() && col < cols() ? from_[row * stride_ + col] : T(0.0F);
    }
  }
  /// The address of an element of a stored tile, by its place along the side and along the depth.
  __device__ const T* at(int tile, int side, int depth) const {
    return shared_ + tile * kTileElements + (kDepthDown ? depth * kStride + side : side * kStride + depth);
  }

 private:
  static constexpr int kPacksOfAThread = kSide * kStepDepth / kPack / kThreads;
  static constexpr int kPacksInARow = kCols / kPack;

  struct alignas(16) Values {
    uint32_t words[kPack * sizeof(T) / sizeof(uint32_t)];
  };

  __device__ static int row_of(int pack) { return (pack * kThreads + static_cast<int>(threadIdx.x)) / kPacksInARow; }
  __device__ static int col_of(int pack) {
    return (pack * kThreads + static_cast<int>(threadIdx.x)) % kPacksInARow * kPack;
  }

  // The part of the fetched tile that lies within the operand.
  __device__ int rows() const { return kDepthDown ? count_ : side_; }
  __device__ int cols() const { return kDepthDown ? side_ : count_; }
  __device__ bool is_in_packs() const {
    return is_aligned(from_, 16) && stride_ * sizeof(T) % 16 == 0 && cols() % kPack == 0;
  }

  const T* corner_;
  int64_t stride_;
  int side_;  ///< how much of the tile's side lies within the operand
  T* shared_;
  const T* from_ = nullptr;
  int count_ = 0;
  Values fetched_[kPacksOfAThread] = {};
};

/// A block's kRows × kCols sums, in its threads' registers. Each is added to in the order of the depth, 16 products at
/// a time on the tensor cores. Warps whose sums all lie outside the result do nothing.
template <class T, int kThreads, int kRows, int kCols>
class BlockSums {
 public:
  static constexpr int kWarpsAcross = 2;
  static constexpr int kDown = kRows / (kThreads / kWarp / kWarpsAcross) / kFragment;  ///< a warp's fragments
  static constexpr int kAcross = kCols / kWarpsAcross / kFragment;
  static constexpr int kInAFragment = kFragment * kFragment / kWarp;
  static constexpr int kOfAThread = kDown * kAcross * kInAFragment;

  __device__ BlockSums(int64_t rows_inside, int64_t cols_inside)
      : is_inside_(first_row() < rows_inside && first_col() < cols_inside) {
    clear();
  }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (Fragment& sum : sums_) nvcuda::wmma::fill_fragment(sum, 0.0F);
  }

  template <bool kADown, bool kBDown>
  __device__ __forceinline__ void add(const OperandTiles<T, kThreads, kRows, kADown>& a,
                                      const OperandTiles<T, kThreads, kCols, kBDown>& b, int tile) {
    namespace wmma = nvcuda::wmma;
    using LayoutA = std::conditional_t<kADown, wmma::col_major, wmma::row_major>;
    using LayoutB = std::conditional_t<kBDown, wmma::row_major, wmma::col_major>;
    if (!is_inside_) return;
#pragma unroll 1  // or the fragments of both halves would be loaded at once, and not fit the registers
    for (int depth = 0; depth < kStepDepth; depth += kFragment) {
      wmma::fragment<wmma::matrix_b, kFragment, kFragment, kFragment, T, LayoutB> right[kAcross];
#pragma unroll
      for (int c = 0; c < kAcross; ++c)
        wmma::load_matrix_sync(right[c], b.at(tile, first_col() + c * kFragment, depth), b.kStride);
#pragma unroll
      for (int r = 0; r < kDown; ++r) {
        wmma::fragment<wmma::matrix_a, kFragment, kFragment, kFragment, T, LayoutA> left;
        wmma::load_matrix_sync(left, a.at(tile, first_row() + r * kFragment, depth), a.kStride);
#pragma unroll
        for (int c = 0; c < kAcross; ++c)
          wmma::mma_sync(sums_[r * kAcross + c], left, right[c], sums_[r * kAcross + c]);
      }
    }
  }

  __device__ __forceinline__ float operator[](int i) const { return sums_[i / kInAFragment].x[i % kInAFragment]; }

  /// Calls `body(i, row, col)` with the place of each of this thread's sums. WMMA does not say which elements a thread
  /// holds, so it is asked by loading a fragment of indices. The whole block must call it, and `scratch` is
  /// overwritten.
  template <class Body>
  __device__ __forceinline__ static void for_each_place(float* scratch, const Body& body) {
    __syncthreads();
    for (auto i = static_cast<int>(threadIdx.x); i < kFragment * kFragment; i += kThreads)
      scratch[i] = static_cast<float>(i);
    __syncthreads();
    Fragment indices;
    nvcuda::wmma::load_matrix_sync(indices, scratch, kFragment, nvcuda::wmma::mem_row_major);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOfAThread; ++i) {
      const auto index = static_cast<int>(indices.x[i % kInAFragment]);
      body(i, first_row() + i / kInAFragment / kAcross * kFragment + index / kFragment,
           first_col() + i / kInAFragment % kAcross * kFragment + index % kFragment);
    }
  }

 private:
  using Fragment = nvcuda::wmma::fragment<nvcuda::wmma::accumulator, kFragment, kFragment, kFragment, float>;

  __device__ static int first_row() { return warp() / kWarpsAcross * kDown * kFragment; }
  __device__ static int first_col() { return warp() % kWarpsAcross * kAcross * kFragment; }

  bool is_inside_;
  Fragment sums_[kDown * kAcross];
};

/// The same in fp32, with one multiply-add at a time, because tensor cores would round to TF32.
template <int kThreads, int kRows, int kCols>
class BlockSums<float, kThreads, kRows, kCols> {
 public:
  static constexpr int kThreadsAcross = 16;
  static constexpr int kDown = kRows / (kThreads / kThreadsAcross);
  static constexpr int kAcross = kCols / kThreadsAcross;
  static constexpr int kOfAThread = kDown * kAcross;

  __device__ BlockSums(int64_t rows_inside, int64_t cols_inside)
      : is_inside_(row_of(0) < rows_inside && col_of(0) < cols_inside) {
    clear();
  }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (float& sum : sums_) sum = 0;
  }

  template <class A, class B>
  __device__ __forceinline__ void add(const A& a, const B& b, int tile) {
    if (!is_inside_) return;
#pragma unroll 4
    for (int depth = 0; depth < kStepDepth; ++depth) {
#pragma unroll
      for (int i = 0; i < kOfAThread; ++i)
        sums_[i] = fmaf(*a.at(tile, row_of(i), depth), *b.at(tile, col_of(i), depth), sums_[i]);
    }
  }

  __device__ __forceinline__ float operator[](int i) const { return sums_[i]; }

  template <class Body>
  __device__ __forceinline__ static void for_each_place(float* /*scratch*/, const Body& body) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOfAThread; ++i) body(i, row_of(i), col_of(i));
  }

 private:
  __device__ static int row_of(int i) { return static_cast<int>(threadIdx.x) / kThreadsAcross * kDown + i / kAcross; }
  __device__ static int col_of(int i) {
    return static_cast<int>(threadIdx.x) % kThreadsAcross + i % kAcross * kThreadsAcross;
  }

  bool is_inside_;
  float sums_[kOfAThread];
};

}  // namespace lockstep::cuda
