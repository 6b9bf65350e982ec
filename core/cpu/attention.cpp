// Tiled attention with an online softmax. No s × s matrix exists, and tiles that no query can see are never visited.
//
// Scores are held transposed, [key, query]. The softmax then runs down the columns, one query a lane, with no sums
// across lanes; and only a tile's queries need transposing, once, instead of every tile of keys that they meet.
#include <cmath>
#include <limits>
#include <utility>

#include "core/cpu/attention_plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

constexpr int64_t kTile = AttentionPlan::kTile;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Some positions of one head in one sequence.
struct HeadRows {
  int64_t sequence;
  int64_t head;
  Range positions;
};

/// Up to kTile queries of one head, and one thread's scratch memory for working on them.
class QueryTile {
 public:
  QueryTile(const ops::Attention& op, const HeadRows& queries, float* scratch)
      : op_(op),
        queries_(queries),
        count_(queries.positions.size()),
        width_(AttentionPlan(op).padded_head()),
        scale_(1.0F / std::sqrt(static_cast<float>(op.head_size))),
        scratch_(scratch) {
    gather(op.q, queries, scale_, q_);
    transpose_in(q_, q_t_);
    for (int64_t i = 0; i < count_; ++i) first_[i] = static_cast<float>(first_visible(i));
  }

  void forward() {
    float max[kTile];
    float sum[kTile] = {};
    std::fill_n(max, kTile, std::numeric_limits<float>::lowest());
    std::fill_n(result_t_.data, op_.head_size * kTile, 0.0F);

    for (Range keys = first_keys(); keys.size() > 0; keys = next_keys(keys)) {
      score(keys);
      for (int64_t i = 0; i < count_; i += kLanes) {
        const Real old_max = load(max + i);
        const Real new_max = max_of(old_max, column_max(keys.size(), i));
        const Real shrink = exp_of(old_max - new_max);
        store(new_max, max + i);
        store(mul_add(load(sum + i), shrink, exponentiate(keys.size(), i, new_max)), sum + i);
        for (int64_t c = 0; c < op_.head_size; ++c) store(load(result_t_[c] + i) * shrink, result_t_[c] + i);
      }
      if (op_.dropout.active()) apply_dropout(keys.size(), scores_);
      multiply({result_t_, transposed(v_), scores_, op_.head_size, count_, keys.size(), true});
    }

    for (int64_t i = 0; i < count_; ++i) {
      log_sum(i) = max[i] + std::log(sum[i]);
      sum[i] = 1.0F / sum[i];
    }
    scatter(sum, op_.out);
  }

  /// Writes these queries' d_q, and adds their share to the sums for d_k and d_v, which are [position, channel].
  void backward(const ops::AttentionBackward& op, Tile d_k, Tile d_v) {
    gather(op.d_out, queries_, 1.0F, d_out_);
    transpose_in(d_out_, d_out_t_);
    gather(op_.out, queries_, 1.0F, v_);
    float log_sums[kTile] = {};
    float expected[kTile] = {};  // Σ p × d_p over all keys, which equals out · d_out
    for (int64_t i = 0; i < count_; ++i) {
      Real dot;
      for (int64_t c = 0; c < op_.head_size; c += kLanes) dot = mul_add(load(v_[i] + c), load(d_out_[i] + c), dot);
      expected[i] = sum_lanes(dot);
      log_sums[i] = log_sum(i);
    }
    std::fill_n(result_t_.data, op_.head_size * kTile, 0.0F);

    for (Range keys = first_keys(); keys.size() > 0; keys = next_keys(keys)) {
      score(keys);
      multiply({d_scores_, plain(v_), d_out_t_, keys.size(), count_, op_.head_size});
      if (op_.dropout.active()) apply_dropout(keys.size(), d_scores_);
      for (int64_t i = 0; i < count_; i += kLanes)
        softmax_backward(keys.size(), i, load(log_sums + i), load(expected + i));
      if (op_.dropout.active()) apply_dropout(keys.size(), scores_);
      multiply({d_v.from(keys.begin, 0), plain(scores_), d_out_, keys.size(), op_.head_size, count_, true});
      multiply({d_k.from(keys.begin, 0), plain(d_scores_), q_, keys.size(), op_.head_size, count_, true});
      multiply({result_t_, transposed(k_), d_scores_, op_.head_size, count_, keys.size(), true});
    }
    std::fill_n(expected, kTile, scale_);
    scatter(expected, op.d_q);
  }

 private:
  Tile take(int64_t rows, int64_t stride) { return {std::exchange(scratch_, scratch_ + rows * stride), stride}; }
  int64_t token(int64_t query) const { return queries_.sequence * op_.seq_length + queries_.positions.begin + query; }
  int64_t first_visible(int64_t query) const { return op_.first_visible.data<int32_t>()[token(query)]; }
  float& log_sum(int64_t query) const { return op_.log_sum.data<float>(token(query))[queries_.head]; }

  // The visible keys, in tiles that end on multiples of kTile, so that only the last one meets the diagonal.
  Range keys_from(int64_t begin) const { return {begin, std::min(round_up(begin + 1, kTile), queries_.positions.end)}; }
  Range first_keys() const { return keys_from(first_visible(0)); }
  Range next_keys(Range keys) const { return keys_from(keys.end); }

  /// Copies rows of one head into a tile, widened, scaled, and padded with zeros to whole vectors.
  void gather(const Tensor& from, const HeadRows& rows, float scale, Tile to) const {
    const int64_t size = op_.head_size;
    const int64_t first_col = rows.head * size;
    for (int64_t i = 0; i < rows.positions.size(); ++i) {
      const Row row(from, rows.sequence * op_.seq_length + rows.positions.begin + i);
      float* out = to[i];
      for_each_vector(size, [&](Lanes at) HWY_ATTR { store(row[at + first_col] * scale, out + at.first); });
    }
  }

  /// From [query, channel] to [channel, query], with zeros for the queries that fill up the last vector.
  void transpose_in(Tile from, Tile to) const {
    for (int64_t i = 0; i < count_; i += kLanes) {
      for (int64_t c = 0; c < op_.head_size; c += kLanes) {
        Real square[kLanes];
        for (int64_t lane = 0; lane < kLanes; ++lane)
          square[lane] = i + lane < count_ ? load(from[i + lane] + c) : Real();
        transpose(square);
        for (int64_t lane = 0; lane < kLanes; ++lane) store(square[lane], to[c + lane] + i);
      }
    }
  }

  /// Writes each query's column of the result, times its scale, to its row of `to`.
  void scatter(const float* scales, const Tensor& to) const {
    const int64_t first_col = queries_.head * op_.head_size;
    for (int64_t i = 0; i < count_; i += kLanes) {
      for_each_vector(op_.head_size, [&](Lanes at) HWY_ATTR {
        Real square[kLanes];
        for (int64_t lane = 0; lane < at.count; ++lane)
          square[lane] = load(result_t_[at.first + lane] + i) * load(scales + i);
        transpose(square);
        for (int64_t lane = 0; lane < std::min(kLanes, count_ - i); ++lane)
          Row(to, token(i + lane)).set(at + first_col, square[lane]);
      });
    }
  }

  /// Loads a tile of keys and values, and leaves its scores, −∞ where hidden, and its dropout factors.
  void score(Range keys) {
    const HeadRows rows{queries_.sequence, queries_.head / AttentionPlan(op_).heads_per_group(), keys};
    gather(op_.k, rows, 1.0F, k_);
    gather(op_.v, rows, 1.0F, v_);
    multiply({scores_, plain(k_), q_t_, keys.size(), count_, op_.head_size});
    if (keys.end > queries_.positions.begin || keys.begin < first_visible(count_ - 1)) hide(keys);
    if (op_.dropout.active()) draw_dropout(keys);
  }

  /// Positions are exact as floats, up to the limit of 2²⁴ on the length.
  void hide(Range keys) const {
    for (int64_t i = 0; i < count_; i += kLanes) {
      const Real first = load(first_ + i);
      const Real last = counting_from(static_cast<float>(queries_.positions.begin + i));
      for (int64_t j = 0; j < keys.size(); ++j) {
        const Real key = static_cast<float>(keys.begin + j);
        const Real shown = if_less(last, key, -kInfinity, load(scores_[j] + i));
        store(if_less(key, first, -kInfinity, shown), scores_[j] + i);
      }
    }
  }

  void draw_dropout(Range keys) const {
    constexpr int64_t kGroup = Dropout::kGroup;
    for (int64_t i = 0; i < round_up(count_, kLanes); ++i) {
      for (int64_t group = keys.begin / kGroup; group * kGroup < keys.end; ++group) {
        float factors[kGroup];
        op_.dropout.factors(token(i), op_.first_head + queries_.head, group, factors);
        for (int64_t key = group * kGroup; key < (group + 1) * kGroup; ++key) {
          if (keys.contains(key)) dropout_[key - keys.begin][i] = factors[key % kGroup];
        }
      }
    }
  }

  void apply_dropout(int64_t keys, Tile tile) const {
    for (int64_t j = 0; j < keys; ++j) {
      for (int64_t i = 0; i < count_; i += kLanes) store(load(tile[j] + i) * load(dropout_[j] + i), tile[j] + i);
    }
  }

  // These three work on the vector of queries that starts at `query`.

  Real column_max(int64_t keys, int64_t query) const {
    const Tile scores = scores_.from(0, query);
    Real max = -kInfinity;
    for (int64_t j = 0; j < keys; ++j) max = max_of(max, load(scores[j]));
    return max;
  }

  /// scores = exp(scores − shift); returns their sums.
  Real exponentiate(int64_t keys, int64_t query, Real shift) const {
    const Tile scores = scores_.from(0, query);
    Real sum;
    for (int64_t j = 0; j < keys; ++j) {
      const Real weight = exp_of(load(scores[j]) - shift);
      store(weight, scores[j]);
      sum += weight;
    }
    return sum;
  }

  /// Turns scores into probabilities, and the probabilities' gradients into the scores'.
  void softmax_backward(int64_t keys, int64_t query, Real log_sums, Real expected) const {
    const Tile scores = scores_.from(0, query);
    const Tile d_scores = d_scores_.from(0, query);
    for (int64_t j = 0; j < keys; ++j) {
      const Real probability = exp_of(load(scores[j]) - log_sums);
      store(probability, scores[j]);
      store(probability * (load(d_scores[j]) - expected), d_scores[j]);
    }
  }

  const ops::Attention& op_;
  HeadRows queries_;
  int64_t count_;
  int64_t width_;
  float scale_;
  float* scratch_;
  float first_[kTile] = {};

  // [position, channel]
  Tile q_ = take(kTile, width_);  // scaled
  Tile k_ = take(kTile, width_);
  Tile v_ = take(kTile, width_);
  Tile d_out_ = take(kTile, width_);
  // [channel, query]
  Tile q_t_ = take(width_, kTile);
  Tile d_out_t_ = take(width_, kTile);
  Tile result_t_ = take(width_, kTile);  // out, or d_q
  // [key, query]
  Tile scores_ = take(kTile, kTile);
  Tile d_scores_ = take(kTile, kTile);
  Tile dropout_ = take(kTile, kTile);
};

Range tile_positions(const ops::Attention& op, int64_t tile) {
  return {tile * kTile, std::min((tile + 1) * kTile, op.seq_length)};
}

void attention(const ops::Attention& op, const Tensor& workspace) {
  const AttentionPlan plan(op);
  const int64_t tiles = plan.query_tiles();
  parallel_tasks(op.sequences() * op.heads() * tiles, [&](int64_t task, int thread) HWY_ATTR {
    // The late queries see the most keys, so they go first.
    const HeadRows queries{task / tiles / op.heads(), task / tiles % op.heads(),
                           tile_positions(op, tiles - 1 - task % tiles)};
    QueryTile(op, queries, workspace.data<float>() + thread * plan.thread_floats()).forward();
  });
}

void attention_backward(const ops::AttentionBackward& op, const Tensor& workspace) {
  const ops::Attention& forward = op.forward;
  const AttentionPlan plan(forward);
  const int64_t sharers = plan.tasks_per_group();
  const int64_t group_heads = plan.heads_per_group();
  const int64_t width = plan.padded_head();
  float* const all_sums = workspace.data<float>() + plan.forward_floats();
  // A task's sums for d_k; those for d_v follow, a sequence's length later.
  const auto sums_of = [&](int64_t task) HWY_ATTR { return Tile{all_sums + task * plan.task_floats(), width}; };

  parallel_tasks(plan.groups() * sharers, [&](int64_t task, int thread) HWY_ATTR {
    const int64_t group = task / sharers;
    const Tile sums = sums_of(task);
    std::fill_n(sums.data, plan.task_floats(), 0.0F);
    for (int64_t unit = task % sharers; unit < plan.query_tiles() * group_heads; unit += sharers) {
      const HeadRows queries{group / forward.kv_heads(), group % forward.kv_heads() * group_heads + unit % group_heads,
                             tile_positions(forward, unit / group_heads)};
      QueryTile(forward, queries, workspace.data<float>() + thread * plan.thread_floats())
          .backward(op, sums, sums.from(forward.seq_length, 0));
    }
  });

  for_each_row(op.d_k, [&](int64_t token) HWY_ATTR {
    const int64_t position = token % forward.seq_length;
    for (int64_t head = 0; head < forward.kv_heads(); ++head) {
      const int64_t first_task = (token / forward.seq_length * forward.kv_heads() + head) * sharers;
      for_each_vector(forward.head_size, [&](Lanes at) HWY_ATTR {
        RealPair total{0.0F, 0.0F};
        for (int64_t task = first_task; task < first_task + sharers; ++task) {
          total.first += load(sums_of(task)[position] + at.first);
          total.second += load(sums_of(task)[forward.seq_length + position] + at.first);
        }
        Row(op.d_k, token).set(at + head * forward.head_size, total.first);
        Row(op.d_v, token).set(at + head * forward.head_size, total.second);
      });
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::Attention, attention)
LOCKSTEP_DISPATCH(ops::AttentionBackward, attention_backward)

int64_t workspace_bytes(const ops::Attention& op) { return AttentionPlan(op).forward_floats() * size_of(DType::fp32); }

int64_t workspace_bytes(const ops::AttentionBackward& op) {
  return AttentionPlan(op.forward).backward_floats() * size_of(DType::fp32);
}

}  // namespace lockstep::cpu
#endif
