// How CPU attention divides its work and workspace among threads. It is the same for every vector width.
#pragma once

#include <algorithm>

#include "core/cpu/instructions.h"
#include "core/cpu/threads.h"
#include "core/ops/op.h"
#include "core/ops/scalar_math.h"

namespace lockstep::cpu {

/// A group is one KV head of one sequence, with the query heads that share it. Its work is a queue of *units*, each a
/// tile of queries of one head, from the last tile to the first. A thread packs a group's keys and values, and takes
/// units until there are none. Once every group has been started, idle threads join those that have units left.
///
/// The units add to the group's d_k and d_v in the order of the queue, whichever threads run them. So neither the
/// number of threads nor the other groups change a bit.
class AttentionPlan {
 public:
  /// Queries and keys in a tile of scores: 16 KiB, so a tile and its operands stay near the L1 cache.
  static constexpr int64_t kTile = 64;
  static constexpr int64_t kHeadTiles = 5;    ///< the number of tiles of kTile × padded_head() that a thread has
  static constexpr int64_t kScoreTiles = 4;   ///< the number of tiles of kTile × kTile that a thread has
  static constexpr int64_t kLineFloats = 16;  ///< counters that threads share are a cache line apart

  /// Make it on the thread that runs the op, which knows whether the run is bitwise.
  explicit AttentionPlan(const ops::Attention& op)
      : op_(op), dot_terms_(terms_for(op.q.dtype(), is_bitwise() || op.seq_length < kShortestForInt16)) {}

  const ops::Attention& op() const { return op_; }
  /// The terms of the GEMMs that sum over positions. They are exact, so that no token's rounding depends on a later
  /// one.
  Terms terms() const { return exact_terms_for(op_.q.dtype()); }
  /// The terms of the dot products over a head's channels: of queries with keys, and of d_out with values.
  Terms dot_terms() const { return dot_terms_; }
  int64_t padded_head() const { return round_up(op_.head_size, kWidestVector); }
  /// The head size in packed words (see `Terms`), as the inner dimension of a GEMM.
  int64_t head_words() const { return ceil_div(op_.head_size, values_in_a_word(dot_terms_)); }
  int64_t padded_words() const { return round_up(head_words(), kWidestVector); }
  int64_t padded_length() const { return round_up(op_.seq_length, 2); }
  int64_t query_tiles() const { return ceil_div(op_.seq_length, kTile); }
  int64_t heads_per_group() const { return op_.heads() / op_.kv_heads(); }
  int64_t groups() const { return op_.sequences() * op_.kv_heads(); }

  int64_t units() const { return heads_per_group() * query_tiles(); }

  // The workspace, in floats: the groups' queues, and then each thread's part. That has its tiles, its packed keys and
  // values, and in the backward pass the sums for d_k and d_v and the units' progress, of the group that it started.
  int64_t queue_floats() const { return (1 + groups()) * kLineFloats; }
  int64_t tile_floats() const { return kTile * (kHeadTiles * padded_head() + kScoreTiles * kTile); }
  int64_t unit_floats() const { return is_int16(dot_terms_) ? round_up(padded_length(), kLineFloats) : 0; }
  int64_t forward_floats() const {
    const int64_t weighted = dot_terms_ == Terms::floats ? 0 : padded_head() / values_in_a_word(terms());
    return tile_floats() + padded_length() * (2 * padded_words() + weighted) + 2 * unit_floats();
  }
  int64_t sums_floats() const { return 2 * padded_length() * padded_head(); }
  int64_t thread_floats(bool is_backward) const {
    return forward_floats() + (is_backward ? sums_floats() + units() * kLineFloats : 0);
  }
  int64_t workspace_floats(bool is_backward) const {
    return queue_floats() + thread_count() * thread_floats(is_backward);
  }

 private:
  static constexpr int64_t kWidestVector = 16;
  static constexpr int64_t kShortestForInt16 = 128;  ///< a shorter sequence reuses each converted key too seldom
  const ops::Attention& op_;
  Terms dot_terms_;
};

}  // namespace lockstep::cpu
