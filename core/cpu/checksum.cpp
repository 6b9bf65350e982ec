// The checksum of a tensor's bits. Each thread sums a range of pieces. Integer sums do not depend on their order, so
// the threads add theirs atomically.
#include <hwy/cache_control.h>

#include <atomic>

#include "core/ops/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/checksum.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

using Words = hn::Vec<WordTag>;

/// The most vectors whose running sums fit 32 bits.
constexpr int64_t kPieceVectors = 256;
constexpr int64_t kPiece = kPieceVectors * kLanes;

LOCKSTEP_ELEMENT Words load_bits(const uint32_t* from) { return hn::LoadU(WordTag(), from); }
LOCKSTEP_ELEMENT Words load_bits(const uint16_t* from) {
  return hn::PromoteTo(WordTag(), hn::LoadU(HalfWordTag(), from));
}

/// ops::scramble, lane by lane.
LOCKSTEP_ELEMENT Words scramble(Words bits) {
  const Words spread = hn::Mul(hn::Xor(hn::Not(bits), hn::ShiftRight<16>(bits)), hn::Set(WordTag(), ops::kScrambler));
  return hn::Xor(spread, hn::ShiftRight<15>(spread));
}

/// Weights 16-bit values by their indices without 64-bit multiplications, which are slow in vectors: a sum of running
/// sums counts each value once for every step from its own to the end.
struct RunningSums {
  Words plain;
  Words stacked;

  LOCKSTEP_ELEMENT RunningSums() : plain(hn::Zero(WordTag())), stacked(plain) {}
  LOCKSTEP_ELEMENT void add(Words values) {
    plain = hn::Add(plain, values);
    stacked = hn::Add(stacked, plain);
  }
  /// Σ (2i + 1) × value i, where `end` is the index after the last value added.
  LOCKSTEP_ELEMENT uint64_t total(uint64_t end) const {
    uint32_t plains[kLanes];
    uint32_t stacks[kLanes];
    hn::StoreU(plain, WordTag(), plains);
    hn::StoreU(stacked, WordTag(), stacks);
    uint64_t sum = 0;
    for (int64_t lane = 0; lane < kLanes; ++lane)
      sum += plains[lane] * (2 * (end + lane) + 1) - 2 * kLanes * stacks[lane];
    return sum;
  }
};

template <class Bits>
uint64_t sum_piece(const ops::Checksum& op, int64_t row, Range piece) {
  constexpr int64_t kAhead = 2048;  // the processor's own prefetching stops at the end of each page
  const Bits* bits = op.in.data<Bits>(row);
  const int64_t last = op.in.cols() - 1;
  const int64_t base = op.first_index + row * op.index_stride;
  RunningSums low;
  RunningSums high;
  int64_t i = piece.begin;
  for (; i + kLanes <= piece.end; i += kLanes) {
    hwy::Prefetch(bits + std::min(i + kAhead, last));
    const Words scrambled = scramble(load_bits(bits + i));
    low.add(hn::And(scrambled, hn::Set(WordTag(), 0xFFFFU)));
    high.add(hn::ShiftRight<16>(scrambled));
  }
  uint64_t sum = low.total(base + i) + (high.total(base + i) << 16U);
  for (; i < piece.end; ++i) sum += ops::checksum_term(bits[i], base + i);
  return sum;
}

void checksum(const ops::Checksum& op, const Tensor& /*workspace*/) {
  const auto sum = op.in.dtype() == DType::fp32 ? sum_piece<uint32_t> : sum_piece<uint16_t>;
  std::atomic<uint64_t> total = 0;
  const int64_t across = ceil_div(op.in.cols(), kPiece);
  parallel_for(op.in.rows() * across, std::min(op.in.cols(), kPiece), [&](Range pieces) HWY_ATTR {
    uint64_t own = 0;
    for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      const int64_t first = piece % across * kPiece;
      own += sum(op, piece / across, {first, std::min(first + kPiece, op.in.cols())});
    }
    total += own;
  });
  *op.out.data<uint64_t>() = total;
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::Checksum, checksum)

}  // namespace lockstep::cpu
#endif
