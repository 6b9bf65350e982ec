// The checksum of a tensor's bits. Integer sums do not depend on their order, so the blocks add theirs atomically.
#include "core/cuda/device.cuh"
#include "core/ops/scalar_math.h"

namespace lockstep::cuda {
namespace {

template <class Bits>
struct alignas(16) Group {
  static constexpr int kSize = 16 / sizeof(Bits);
  Bits values[kSize];
};

/// A Checksum's input, of which each row has `blocks` blocks.
template <class Bits>
struct IndexedRows {
  const Bits* data;
  int64_t cols;
  int64_t stride;
  int64_t first_index;
  int64_t index_stride;
  int64_t blocks;
};

/// A row's blocks stride over its groups of 16 bytes. Groups are cut by address, not by index, so that only the first
/// and the last can be partial.
template <class Bits>
__global__ void checksum(IndexedRows<Bits> rows, Atomic64* out) {
  const Division place = divide(blockIdx.x, rows.blocks);
  const Bits* in = rows.data + place.quotient * rows.stride;
  const int64_t base = rows.first_index + place.quotient * rows.index_stride;
  const int64_t count = rows.cols;
  const int64_t thread = place.remainder * kBlock + threadIdx.x;
  constexpr int kSize = Group<Bits>::kSize;
  const auto skipped = static_cast<int64_t>(reinterpret_cast<uintptr_t>(in) % 16 / sizeof(Bits));
  Atomic64 sum = 0;
  for (int64_t first = thread * kSize - skipped; first < count; first += rows.blocks * kBlock * kSize) {
    if (first >= 0 && first + kSize <= count) {
      const Group<Bits> group = *reinterpret_cast<const Group<Bits>*>(in + first);
#pragma unroll
      for (int i = 0; i < kSize; ++i) sum += ops::checksum_term(group.values[i], base + first + i);
    } else {
      for (int64_t i = first < 0 ? 0 : first; i < first + kSize && i < count; ++i)
        sum += ops::checksum_term(in[i], base + i);
    }
  }
  sum = block_reduce(sum);
  if (threadIdx.x == 0) atomicAdd(out, sum);
}

template <class Bits>
void add_terms(const ops::Checksum& op, const Queue& queue) {
  constexpr int64_t kGroupsOfAThread = 16;  // enough to make a block's reduction cheap
  const int64_t blocks = ceil_div(op.in.cols(), kBlock * kGroupsOfAThread * Group<Bits>::kSize);
  const IndexedRows<Bits> rows{op.in.data<Bits>(), op.in.cols(),    op.in.stride(),
                               op.first_index,     op.index_stride, blocks};
  launch(checksum<Bits>, reducing_blocks(op.in.rows() * blocks), queue.stream, rows, op.out.data<Atomic64>());
}

}  // namespace

void run(const ops::Checksum& op, const Queue& queue) {
  run(ops::Zero{op.out}, queue);
  (op.in.dtype() == DType::fp32 ? add_terms<uint32_t> : add_terms<uint16_t>)(op, queue);
}

}  // namespace lockstep::cuda
