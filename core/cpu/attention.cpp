// Tiled attention in the manner of FlashAttention: no [seq, seq] matrix of scores is ever stored. AttentionPlan says
// how the threads share the work.
#include "core/cpu/attention_plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/query_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// The counters of one group's queue of units, in the workspace.
struct GroupQueue {
  int32_t taken;
  int32_t finished;
  int32_t starter;  ///< one more than the number of the thread that started the group, once that has cleared the sums
};

/// One thread's work on one group, in its own part of the workspace.
class GroupWorker {
 public:
  GroupWorker(const AttentionPlan& plan, bool is_backward, int64_t group, int thread, const Tensor& workspace)
      : op_(plan.op()),
        plan_(plan),
        group_{group / op_.kv_heads(), group % op_.kv_heads(), {0, op_.seq_length}},
        queue_(*reinterpret_cast<GroupQueue*>(workspace.data<float>() + (1 + group) * AttentionPlan::kLineFloats)),
        parts_{workspace.data<float>() + plan_.queue_floats(), plan_.thread_floats(is_backward)},
        thread_(thread),
        free_(parts_[thread] + plan_.tile_floats()) {}

  bool has_units_left() const { return std::atomic_ref(queue_.taken).load(std::memory_order_relaxed) < plan_.units(); }

  void forward() {
    const PackedKeys packed{.k = pack_for_dots(op_.k), .weighted = pack_as_weighted(op_.v)};
    for_each_unit(packed, [](QueryTile& tile, int64_t /*unit*/) HWY_ATTR { tile.forward(); });
  }

  /// The sums lie in the part of the thread that `starts` the group. Whoever finishes its last unit writes them out.
  void backward(const ops::AttentionBackward& op, bool starts) {
    const std::atomic_ref starter(queue_.starter);
    if (starts) {
      std::fill(parts_[thread_] + plan_.forward_floats(), parts_[thread_ + 1], 0.0F);
      starter.store(thread_ + 1, std::memory_order_release);
    }
    PackedKeys packed{.k = pack_for_dots(op_.k), .v = pack_for_dots(op_.v)};
    packed.weighted = plan_.dot_terms() == Terms::floats ? packed.k.words : pack_as_weighted(op_.k);
    while (starter.load(std::memory_order_acquire) == 0) std::this_thread::yield();

    const Tile d_k{parts_[starter - 1] + plan_.forward_floats(), plan_.padded_head()};
    const Tile d_v = d_k.from(plan_.padded_length(), 0);
    const Tile marks{d_k.data + plan_.sums_floats(), AttentionPlan::kLineFloats};
    const auto mark_of = [&](int64_t unit) { return unit < 0 ? nullptr : reinterpret_cast<int32_t*>(marks[unit]); };
    for_each_unit(packed, [&](QueryTile& tile, int64_t unit) HWY_ATTR {
      tile.backward(op, {d_k, d_v, mark_of(unit), mark_of(unit - 1)});
      if (std::atomic_ref(queue_.finished).fetch_add(1, std::memory_order_acq_rel) + 1 < plan_.units()) return;
      write_out(d_k, op_.scale(), op.d_k);
      write_out(d_v, 1, op.d_v);
    });
  }

 private:
  Tile take(int64_t rows, int64_t stride) { return {std::exchange(free_, free_ + rows * stride), stride}; }

  HWY_NOINLINE DotOperand pack_for_dots(const Tensor& tensor) {
    const Tile words = pack_by_key(tensor, plan_.dot_terms(), plan_.padded_words());
    if (!is_int16(plan_.dot_terms())) return {words};
    float* units = take(1, plan_.unit_floats()).data;
    for (int64_t key = 0; key < plan_.padded_length(); ++key)
      units[key] = convert_row_to_int16(words[key], words.stride);
    return {words, units};
  }
  Tile pack_as_weighted(const Tensor& tensor) {
    return plan_.terms() == Terms::floats ? pack_by_key(tensor, Terms::floats, plan_.padded_head()) : pair_keys(tensor);
  }

  /// Packs the group's keys or values as [key, word of channels].
  HWY_NOINLINE Tile pack_by_key(const Tensor& tensor, Terms terms, int64_t words) {
    const int64_t keys = plan_.padded_length();
    const Tile to = take(keys, words);
    with_words(group_.in(tensor, op_), terms, [=](auto source) HWY_ATTR {
      for (int64_t key = 0; key < keys; ++key) {
        for (int64_t word = 0; word < to.stride; word += kLanes) {
          source.prefetch(key + kRowsAhead, word * source.kValues);
          store(source.along(key, word), to[key] + word);
        }
      }
    });
    return to;
  }

  /// Packs the group's keys or values as [pair of keys, channel], for GEMMs whose inner dimension is the keys.
  Tile pair_keys(const Tensor& tensor) {
    const int64_t words = plan_.padded_length() / 2;
    const Tile to = take(words, plan_.padded_head());
    const Words<DType::bf16, true> source(group_.in(tensor, op_));
    for (int64_t word = 0; word < words; ++word) {
      for (int64_t c = 0; c < to.stride; c += kLanes) store(source.across(word, c), to[word] + c);
    }
    return to;
  }

  template <class Body>
  void for_each_unit(const PackedKeys& packed, const Body& body) const {
    const int64_t heads = plan_.heads_per_group();
    const auto take_unit = [&] { return std::atomic_ref(queue_.taken).fetch_add(1, std::memory_order_relaxed); };
    for (int64_t unit = take_unit(); unit < plan_.units(); unit = take_unit()) {
      const int64_t first = (plan_.query_tiles() - 1 - unit / heads) * kTile;
      QueryTile tile(
          plan_,
          {group_.sequence, group_.head * heads + unit % heads, group_.positions.overlap({first, first + kTile})},
          packed, parts_[thread_]);
      body(tile, unit);
    }
  }

  HWY_FLATTEN void write_out(Tile sums, float scale, const Tensor& gradient) const {
    const Tensor to = group_.in(gradient, op_);
    for (int64_t key = 0; key < to.rows(); ++key)
      for_each_vector(to.cols(), [&](Lanes at) HWY_ATTR { Row(to, key).set(at, load(sums[key] + at.first) * scale); });
  }

  const ops::Attention& op_;
  const AttentionPlan& plan_;
  HeadRows group_;
  GroupQueue& queue_;
  Tile parts_;  ///< a row for each thread's part of the workspace
  int thread_;
  float* free_;
};

/// Calls `work(worker, starts)` on all threads: for each group that a thread starts, and then for each that it joins. A
/// thread that has been joined starts no further group, so its sums stay in place.
template <class Work>
void share_groups(const ops::Attention& op, bool is_backward, const Tensor& workspace, const Work& work) {
  const AttentionPlan plan(op);
  std::fill_n(workspace.data<float>(), plan.queue_floats(), 0.0F);
  const std::atomic_ref started(*workspace.data<int64_t>());
  const int64_t threads = std::min<int64_t>(thread_count(), plan.groups() * plan.units());
  parallel_tasks(threads, [&](int64_t task, int thread) HWY_ATTR {
    for (int64_t group = started++; group < plan.groups(); group = started++) {
      GroupWorker worker(plan, is_backward, group, thread, workspace);
      work(worker, true);
    }
    for (int64_t i = 0; i < plan.groups() && plan.units() > 1; ++i) {
      GroupWorker worker(plan, is_backward, (task + i) % plan.groups(), thread, workspace);
      if (worker.has_units_left()) work(worker, false);
    }
  });
}

void attention(const ops::Attention& op, const Tensor& workspace) {
  share_groups(op, false, workspace, [](GroupWorker& worker, bool /*starts*/) HWY_ATTR { worker.forward(); });
}

void attention_backward(const ops::AttentionBackward& op, const Tensor& workspace) {
  share_groups(op.forward, true, workspace,
               [&](GroupWorker& worker, bool starts) HWY_ATTR { worker.backward(op, starts); });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::Attention, attention)
LOCKSTEP_DISPATCH(ops::AttentionBackward, attention_backward)

int64_t workspace_bytes(const ops::Attention& op) {
  return AttentionPlan(op).workspace_floats(false) * size_of(DType::fp32);
}

int64_t workspace_bytes(const ops::AttentionBackward& op) {
  return AttentionPlan(op.forward).workspace_floats(true) * size_of(DType::fp32);
}

}  // namespace lockstep::cpu
#endif
