// How a CPU GEMM divides its work and workspace among threads. It is the same for every vector width.
#pragma once

#include "core/cpu/instructions.h"
#include "core/ops/op.h"

namespace lockstep::cpu {

/// Each thread has a share: a rectangle of the result. It packs one block of b at a time, which stays in its L2 cache,
/// and passes the rows of a over it in strips. A thread that is done steals work from another's share, because the
/// cores of a shared or hybrid machine can differ in speed by a third.
///
/// "Depth" is the inner dimension, k. The order of an element's sum follows from the depth alone, so the number of
/// threads, the size of the cache and the other two dimensions change no bits.
class GemmPlan {
 public:
  static constexpr int64_t kStripRows = 32;
  static constexpr int64_t kMostWords = 512;  ///< the most words of depth in a block
  /// The stride of a's packed rows: an odd number of cache lines, so that the rows fall on different cache sets.
  static constexpr int64_t kRowWords = kMostWords + 16;
  /// With int16, so many words of depth share a unit. The units of a row or a column follow its words, as further
  /// words.
  static constexpr int64_t kUnitWords = 128;
  static constexpr int64_t kMostUnits = kMostWords / kUnitWords;
  /// The kernel consumes this many words of depth in a round, and prefetches one cache line in each round.
  static constexpr int64_t kRound = 4;
  static constexpr int64_t kStripFloats = kStripRows * kRowWords;

  /// The unit of work: one strip of a times one block of b.
  struct Pass {
    int64_t block;  ///< the block's number in the share
    int64_t strip;  ///< the strip's number in the block
    Range rows;     ///< empty for some of the last passes in a share
    Range cols;
    Range depth;  ///< in values, not packed words
  };

  GemmPlan(const ops::Matmul& op, Terms terms);

  Terms terms() const { return terms_; }
  int shares() const { return down_ * across_; }
  int64_t strips() const { return block_rows_ / kStripRows; }
  /// A share's passes go through the strips, then through the depth, and then on to the next part of the result.
  int64_t passes(int share) const;
  Pass pass(int share, int64_t number) const;
  bool splits_depth() const { return deep_ > 1; }
  /// Whether partial sums are kept in fp32 in the workspace between blocks, because the result's type would round them.
  bool keeps_sums() const { return keeps_sums_; }
  int64_t block_cols() const { return block_cols_; }
  /// The words that each column of a packed block has beyond its depth.
  int64_t unit_words() const { return is_int16(terms_) ? kMostUnits : 0; }

  // The workspace has for each share: its counters, its sums, and its thread's block of b and two strips.
  int64_t counter_floats() const { return round_up(2 * (1 + strips()), kFloatsApart); }
  int64_t sums_floats() const { return keeps_sums_ ? block_rows_ * block_cols_ : 0; }
  int64_t block_floats() const { return (block_depth_ / values_in_a_word(terms_) + unit_words()) * block_cols_; }
  int64_t share_floats() const { return counter_floats() + sums_floats() + block_floats() + 2 * kStripFloats; }
  /// An upper bound on a share's workspace, for results of up to this size, at any depth and number of threads.
  static int64_t most_share_bytes(int64_t rows, int64_t cols, bool may_keep_sums);

 private:
  static constexpr int64_t kFloatsApart = 32;

  /// Chooses the grid of shares, down_ × across_, that costs a thread the least arithmetic and packing.
  void choose_grid(int threads, int64_t widest);
  Range depth_of(int64_t block) const;
  Range rows_of(int share) const;
  Range cols_of(int share) const;

  Terms terms_;
  int64_t rows_;
  int64_t cols_;
  int64_t depth_;
  int down_ = 1;
  int across_ = 1;
  int64_t block_rows_;
  int64_t block_cols_;
  int64_t block_depth_;
  int64_t deep_;  ///< the number of blocks along the depth
  ops::Leaves leaves_;
  int64_t leaves_in_a_block_ = 0;  ///< 0 unless the result is in fixed point
  bool keeps_sums_;
};

}  // namespace lockstep::cpu
