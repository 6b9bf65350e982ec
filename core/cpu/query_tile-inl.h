// Attention for one tile of queries, with an online softmax. Tiles of keys that no query can see are never visited.
//
// Scores are held transposed, [key, query]. The softmax then runs down the columns, one query a lane, with no sums
// across lanes; and only a tile's queries need transposing, once, instead of every tile of keys that they meet.
//
// A "word" is 32 bits along a GEMM's inner dimension: one fp32 value, or a pair of 16-bit values (see `Terms`).
#if defined(LOCKSTEP_CORE_CPU_QUERY_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CORE_CPU_QUERY_TILE_INL_H
#undef LOCKSTEP_CORE_CPU_QUERY_TILE_INL_H
#else
#define LOCKSTEP_CORE_CPU_QUERY_TILE_INL_H
#endif

#include <atomic>
#include <cmath>
#include <limits>
#include <numbers>
#include <thread>
#include <utility>

#include "core/cpu/attention_plan.h"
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

  /// The part of `tensor` that holds these positions of this head: [positions, head_size].
  Tensor in(const Tensor& tensor, const ops::Attention& op) const {
    return tensor.slice_rows(sequence * op.seq_length + positions.begin, positions.size())
        .slice_cols(head * op.head_size, op.head_size);
  }
};

/// An operand of the dot products over channels.
struct DotOperand {
  Tile words;
  float* units = nullptr;  ///< for int16: that of each key, or of each query
};

/// A group's keys and values, packed as words. Where all words are floats, `weighted` needs no layout of its own.
struct PackedKeys {
  DotOperand k;   ///< [key, word of channels]
  DotOperand v;   ///< [key, word of channels]; only the backward pass has it
  Tile weighted;  ///< [word of keys, channel]: what the scores multiply, which is v, or in the backward pass k
};

/// A unit's access to its group's sums for d_k and d_v, which are [position, channel]. Each unit has a mark: it and all
/// the units before it have finished adding to the keys below that position.
struct KeySums {
  Tile d_k;  ///< still without the softmax scale
  Tile d_v;
  int32_t* own_mark;
  int32_t* previous_mark;  ///< null for the first unit

  void wait_for_turn(Range keys) const {
    while (previous_mark != nullptr && std::atomic_ref(*previous_mark).load(std::memory_order_acquire) < keys.end)
      std::this_thread::yield();
  }
  void mark(int64_t key) const {
    std::atomic_ref(*own_mark).store(static_cast<int32_t>(key), std::memory_order_release);
  }
};

/// Up to kTile queries of one head, and one thread's scratch memory for working on them.
class QueryTile {
 public:
  QueryTile(const AttentionPlan& plan, const HeadRows& queries, const PackedKeys& packed, float* scratch)
      : plan_(plan), op_(plan.op()), queries_(queries), packed_(packed), scratch_(scratch) {
    pack_transposed(op_.q, q_t_);
    for (int64_t i = 0; i < count_; ++i) first_[i] = static_cast<float>(first_visible(i));
  }

  /// Writes these queries' `out` and `lse`.
  void forward() {
    float shifts[kTile];        // each query's running maximum score, which may lag a little
    float sums[2][kTile] = {};  // the softmax denominators: exact, and of the weights as rounded for the GEMM
    std::fill_n(shifts, kTile, std::numeric_limits<float>::lowest());
    bool has_result = false;
    for (Range keys = first_keys(); keys.size() > 0; keys = keys_from(keys.end), has_result = true) {
      score(keys);
      for (int64_t i = low_; i < high_; i += kLanes) {
        raise_shift(i, column_max(keys.size(), i), shifts + i, has_result ? Tile{sums[0] + i, kTile} : Tile());
        const RealPair more = exponentiate(keys.size(), i, load(shifts + i));
        store(load(sums[0] + i) + more.first, sums[0] + i);
        store(load(sums[1] + i) + more.second, sums[1] + i);
      }
      add_weighted_sum(keys, scores_, has_result);
    }
    for (int64_t i = 0; i < count_; ++i) {
      lse(i) = shifts[i] * scale_ + static_cast<float>(portable::log(sums[0][i]));
      sums[0][i] = 1.0F / sums[1][i];
    }
    unpack_result(sums[0], op_.out);
  }

  /// Writes these queries' d_q, and adds their share to the sums for d_k and d_v.
  void backward(const ops::AttentionBackward& op, const KeySums& sums) {
    sums.mark(first_keys().begin);  // the units before this one have later queries, which see no earlier key
    pack_transposed(op.d_out, d_out_t_);
    pack_as_depth(op_.q, q_);
    pack_as_depth(op.d_out, d_out_);
    float shifts[kTile] = {};
    float expected[kTile] = {};  // Σ p × d_p over all keys, which equals out · d_out (FlashAttention's D)
    const Tensor out = queries_.in(op_.out, op_);
    const Tensor d_out = queries_.in(op.d_out, op_);
    for (int64_t i = 0; i < count_; ++i) {
      LaneSums dot;
      for_each_vector(op_.head_size, [&](Lanes at) HWY_ATTR { dot.add_product(Row(out, i)[at], Row(d_out, i)[at]); });
      expected[i] = dot.total();
      shifts[i] = lse(i) / scale_;
    }

    bool has_result = false;
    for (Range keys = first_keys(); keys.size() > 0; keys = keys_from(keys.end), has_result = true) {
      score(keys);
      dot_with(packed_.v, keys, d_out_t_, d_scores_);
      values_ == 2 ? softmax_backward<2>(keys.size(), shifts, expected)
                   : softmax_backward<1>(keys.size(), shifts, expected);
      add_weighted_sum(keys, values_ == 2 ? paired_d_scores_ : d_scores_, has_result);
      sums.wait_for_turn(keys);
      add_to_keys(sums.d_v, keys, scores_, d_out_);
      add_to_keys(sums.d_k, keys, d_scores_, q_);
      sums.mark(keys.end);
    }
    std::fill_n(expected, kTile, scale_);
    unpack_result(expected, op.d_q);
  }

 private:
  Tile take(int64_t rows, int64_t stride) { return {std::exchange(scratch_, scratch_ + rows * stride), stride}; }
  int64_t token(int64_t query) const { return queries_.sequence * op_.seq_length + queries_.positions.begin + query; }
  int64_t first_visible(int64_t query) const {
    return ops::first_key_in_window(op_.first_visible.data<int32_t>()[token(query)], queries_.positions.begin + query,
                                    op_.window);
  }
  float& lse(int64_t query) const { return op_.lse.data<float>(token(query))[queries_.head]; }

  // The next tile of visible keys. Keys come in pairs, in tiles that end on multiples of kTile. The tile on the
  // diagonal comes in two halves, because half the queries see only the first.
  Range keys_from(int64_t begin) const {
    const int64_t step = begin < queries_.positions.begin ? kTile : kTile / 2;
    return {begin, std::min(round_up(begin + 1, step), round_up(queries_.positions.end, 2))};
  }
  Range first_keys() const { return keys_from(first_visible(0) / 2 * 2); }

  // ---- Packing and unpacking

  /// Packs these queries' rows of `tensor` as [word of channels, query].
  HWY_NOINLINE void pack_transposed(const Tensor& tensor, DotOperand operand) const {
    const Tile to = operand.words;
    with_words(queries_.in(tensor, op_), dot_terms_, [=, this](auto source) HWY_ATTR {
      for (int64_t i = 0; i < padded_count_; i += kLanes) {
        for (int64_t word = 0; word < head_words_; word += kLanes) transpose_square(source, i, word, to.from(word, i));
      }
    });
    for (int64_t i = 0; is_int16(dot_terms_) && i < padded_count_; i += kLanes)
      store(convert_columns_to_int16(to[0] + i, to.stride, head_words_), operand.units + i);
  }

  /// Packs these queries' rows of `tensor` as [word of queries, channel]. The queries of a pair are a vector apart, so
  /// that pairing scores moves no lanes.
  HWY_NOINLINE void pack_as_depth(const Tensor& tensor, Tile to) const {
    with_words(queries_.in(tensor, op_), Terms::floats, [=, this](auto source) HWY_ATTR {
      for (int64_t word = 0; word < padded_count_ / values_; ++word) {
        const int64_t i = word / kLanes * kLanes * values_ + word % kLanes;
        for (int64_t c = 0; c < op_.head_size; c += kLanes) {
          const Real first = source.along(i, c);
          store(values_ == 2 ? pair_of(first, source.along(i + kLanes, c)) : first, to[word] + c);
        }
      }
    });
  }

  /// Writes each query's column of the result, times its scale, to its row of `tensor`.
  HWY_NOINLINE void unpack_result(const float* scales, const Tensor& tensor) const {
    const Tensor to = queries_.in(tensor, op_);
    for (int64_t i = 0; i < count_; i += kLanes) {
      for_each_vector(op_.head_size, [&](Lanes at) HWY_ATTR {
        Real square[kLanes];
        for (int64_t lane = 0; lane < at.count; ++lane)
          square[lane] = load(result_t_[at.first + lane] + i) * load(scales + i);
        transpose(square);
        for (int64_t lane = 0; lane < std::min(kLanes, count_ - i); ++lane) Row(to, i + lane).set(at, square[lane]);
      });
    }
  }

  // ---- The GEMMs, for the queries from low_ to high_

  /// to[key, query] = by_key[key, channel] × by_query[channel, query].
  void dot_with(DotOperand by_key, Range keys, DotOperand by_query, Tile to) const {
    multiply(dot_terms_, {to.from(0, low_), plain(by_key.words.from(keys.begin, 0)), by_query.words.from(0, low_),
                          keys.size(), high_ - low_, head_words_, false,
                          by_key.units != nullptr ? by_key.units + keys.begin : nullptr, by_query.units + low_});
  }
  /// result[channel, query] = or += weightedᵀ[channel, key] × weights[key, query].
  void add_weighted_sum(Range keys, Tile weights, bool accumulate) const {
    for (int64_t c = 0; !accumulate && high_ < padded_count_ && c < op_.head_size; ++c)
      std::fill(result_t_[c] + high_, result_t_[c] + padded_count_, 0.0F);
    multiply(terms_, {result_t_.from(0, low_), transposed(packed_.weighted.from(keys.begin / values_, 0)),
                      weights.from(0, low_), op_.head_size, high_ - low_, keys.size() / values_, accumulate});
  }
  /// sums[key, channel] += weights[key, query] × by_query[query, channel].
  void add_to_keys(Tile sums, Range keys, Tile weights, Tile by_query) const {
    const int64_t first = low_ / values_;
    multiply(terms_, {sums.from(keys.begin, 0), plain(weights.from(0, first)), by_query.from(first, 0), keys.size(),
                      op_.head_size, high_ / values_ - first, true});
  }

  /// Sets low_ and high_ to the queries that see these keys. Computes their scores, unscaled and −∞ where masked, and
  /// their dropout factors.
  void score(Range keys) {
    low_ = std::max<int64_t>(keys.begin - queries_.positions.begin, 0);
    for (high_ = padded_count_; first_visible(high_ - values_ * kLanes) >= keys.end;) high_ -= values_ * kLanes;
    dot_with(packed_.k, keys, q_t_, scores_);
    if (cap_ > 0) apply_cap(keys.size());
    if (keys.end > queries_.positions.begin || keys.begin < first_visible(count_ - 1)) apply_mask(keys);
    if (drops_) draw_dropout(keys);
  }

  HWY_NOINLINE void apply_cap(int64_t keys) const {
    const Real cap = cap_;
    const Real to_share = to_share_;
    for (int64_t j = 0; j < keys; ++j) {
      for (int64_t i = low_; i < high_; i += kLanes)
        store(tanh_of(load(scores_[j] + i) * to_share) * cap, scores_[j] + i);
    }
  }

  /// Sets the masked scores to −∞. Positions are compared as floats, which is exact up to the length limit of 2²⁴.
  void apply_mask(Range keys) const {
    for (int64_t i = low_; i < high_; i += kLanes) {
      const int64_t position = queries_.positions.begin + i;
      if (i + kLanes <= count_ && keys.end <= position + 1 && first_visible(i + kLanes - 1) <= keys.begin) continue;
      const Real first = load(first_ + i);
      const Real last = counting_from(static_cast<float>(position));
      const Tile scores = scores_.from(0, i);
      for (int64_t j = 0; j < keys.size(); ++j) {
        const Real key = static_cast<float>(keys.begin + j);
        store(if_less(key, first, -kInfinity, if_less(last, key, -kInfinity, load(scores[j]))), scores[j]);
      }
    }
  }

  void draw_dropout(Range keys) const {
    constexpr int64_t kGroup = Dropout::kGroup;
    for (int64_t i = low_; i < high_; ++i) {
      for (int64_t group = keys.begin / kGroup; group * kGroup < keys.end; ++group) {
        float factors[kGroup];
        op_.dropout.factors(token(i), op_.first_head + queries_.head, group, factors);
        for (int64_t key = group * kGroup; key < (group + 1) * kGroup; ++key) {
          if (keys.contains(key)) dropout_[key - keys.begin][i] = factors[key % kGroup];
        }
      }
    }
  }

  // ---- The online softmax, in base 2. The first three functions work on the vector of queries that starts at `query`.

  Real column_max(int64_t keys, int64_t query) const {
    const Tile scores = scores_.from(0, query);
    Real max = -kInfinity;
    for (int64_t j = 0; j < keys; j += 2) max = max_of(max, max_of(load(scores[j]), load(scores[j + 1])));
    return max;
  }

  /// Raises the running maximum, and rescales the sums and the result to match. The maximum may lag the largest score a
  /// little, which spares nearly all the rescaling.
  void raise_shift(int64_t query, Real largest, float* shift, Tile sums) const {
    constexpr float kLag = 4;  // doublings
    const Real old = load(shift);
    const Real rise = (largest - old) * to_exponent_;
    if (hn::AllFalse(FloatTag(), hn::Lt(Real(kLag).raw, rise.raw))) return;
    store(if_less(kLag, rise, largest, old), shift);
    if (sums.data == nullptr) return;
    const Real rescale = power_of_two((old - load(shift)) * to_exponent_);
    for (float* sum : {sums[0], sums[1]}) store(load(sum) * rescale, sum);
    const Tile result = result_t_.from(0, query);
    for (int64_t c = 0, size = op_.head_size; c < size; ++c) store(load(result[c]) * rescale, result[c]);
  }

  /// Turns scores into unnormalised softmax weights, as [word of keys, query]. Returns their sums before dropout:
  /// exact, and as rounded to bf16 pairs. Divided by the rounded sum, the output stays a weighted mean of the values,
  /// on which the cancellation in d_k depends.
  RealPair exponentiate(int64_t keys, int64_t query, Real shift) const {
    const Tile scores = scores_.from(0, query);
    const Tile dropout = dropout_.from(0, query);
    const Real to_exponent = to_exponent_;
    const bool drops = drops_;
    const bool is_paired = values_ == 2;
    Real sum;
    Real rounded_sum;
    for (int64_t j = 0; j < keys; j += 2) {
      Real first = power_of_two((load(scores[j]) - shift) * to_exponent);
      Real second = power_of_two((load(scores[j + 1]) - shift) * to_exponent);
      sum += first + second;
      if (drops) {
        first = first * load(dropout[j]);
        second = second * load(dropout[j + 1]);
      }
      if (is_paired) {
        const Real pair = rounded_pair_of(first, second);
        rounded_sum += first_of(pair) + second_of(pair);
        store(pair, scores[j / 2]);
      } else {
        store(first, scores[j]);
        store(second, scores[j + 1]);
      }
    }
    return {sum, is_paired && !drops ? rounded_sum : sum};
  }

  /// Turns scores into probabilities, and the probabilities' gradients into the scores' gradients, both as
  /// [key, word of queries]. With bf16 pairs it also writes the scores' gradients as [word of keys, query].
  template <int64_t kValues>
  HWY_NOINLINE void softmax_backward(int64_t keys, const float* shifts, const float* expected) const {
    const Tile scores = scores_;
    const Tile d_scores = d_scores_;
    const Tile paired = paired_d_scores_;
    const Tile dropout = dropout_;
    const Real to_exponent = to_exponent_;
    const bool drops = drops_;
    const bool is_capped = cap_ > 0;
    const Real to_share = to_share_;
    const auto both_at = [&](int64_t j, int64_t i) HWY_ATTR __attribute__((always_inline)) {
      const Real p = power_of_two((load(scores[j] + i) - load(shifts + i)) * to_exponent);
      const Real slope = is_capped ? p * soft_cap_slope(load(scores[j] + i) * to_share) : p;
      if (!drops) return RealPair{p, slope * (load(d_scores[j] + i) - load(expected + i))};
      const Real factor = load(dropout[j] + i);
      return RealPair{p * factor, slope * (load(d_scores[j] + i) * factor - load(expected + i))};
    };
    for (int64_t i = low_, high = high_; i < high; i += kValues * kLanes) {
      for (int64_t j = 0; j < keys; j += kValues) {
        const RealPair a = both_at(j, i);
        if constexpr (kValues == 1) {
          store(a.first, scores[j] + i);
          store(a.second, d_scores[j] + i);
        } else {
          const RealPair b = both_at(j, i + kLanes);
          const RealPair c = both_at(j + 1, i);
          const RealPair d = both_at(j + 1, i + kLanes);
          store(rounded_pair_of(a.first, b.first), scores[j] + i / 2);
          store(rounded_pair_of(c.first, d.first), scores[j + 1] + i / 2);
          store(rounded_pair_of(a.second, b.second), d_scores[j] + i / 2);
          store(rounded_pair_of(c.second, d.second), d_scores[j + 1] + i / 2);
          store(rounded_pair_of(a.second, c.second), paired[j / 2] + i);
          store(rounded_pair_of(b.second, d.second), paired[j / 2] + i + kLanes);
        }
      }
    }
  }

  const AttentionPlan& plan_;
  const ops::Attention& op_;
  HeadRows queries_;
  PackedKeys packed_;
  float* scratch_;
  Terms terms_ = plan_.terms();
  Terms dot_terms_ = plan_.dot_terms();
  int64_t values_ = values_in_a_word(terms_);  ///< the values in a word: 1 or 2
  int64_t count_ = queries_.positions.size();
  int64_t padded_count_ = round_up(count_, values_* kLanes);  ///< count_, padded with queries of zeros
  int64_t head_words_ = plan_.head_words();
  int64_t width_ = plan_.padded_head();
  float scale_ = op_.scale();
  float to_exponent_ = scale_ * std::numbers::log2e_v<float>;
  float cap_ = op_.soft_cap / scale_;  ///< the soft cap on unscaled scores
  float to_share_ = cap_ > 0 ? 1 / cap_ : 0;
  bool drops_ = op_.dropout.active();
  int64_t low_ = 0;
  int64_t high_ = 0;
  float first_[kTile] = {};  ///< each query's first visible key

  // [word of queries, channel]
  Tile q_ = take(kTile, width_);
  Tile d_out_ = take(kTile, width_);
  // [word of channels, query]
  float units_[2][kTile];
  DotOperand q_t_{take(width_, kTile), units_[0]};
  DotOperand d_out_t_{take(width_, kTile), units_[1]};
  /// [channel, query]: out, or d_q
  Tile result_t_ = take(width_, kTile);
  // [key, query]
  Tile scores_ = take(kTile, kTile);
  Tile d_scores_ = take(kTile, kTile);
  Tile paired_d_scores_ = take(kTile, kTile);
  Tile dropout_ = take(kTile, kTile);
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
