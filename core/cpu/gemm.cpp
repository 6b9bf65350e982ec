// The CPU's GEMM: a blocked, packed kernel on vector instructions. GemmPlan says how threads divide the work, and
// defines "share", "block", "strip" and "pass".
#include "core/cpu/gemm.h"

#include <atomic>
#include <optional>
#include <thread>

#include "core/cpu/gemm_plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/gemm.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/fixed_point-inl.h"
#include "core/cpu/gemm_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

using Pass = GemmPlan::Pass;

Tensor part_of(const Tensor& matrix, Range rows, Range cols, bool transposed = false) {
  if (transposed) std::swap(rows, cols);
  return matrix.slice_rows(rows.begin, rows.size()).slice_cols(cols.begin, cols.size());
}

/// One share's queue of passes, from which any thread may take, and the share's part of the workspace.
class Share {
 public:
  Share(const GemmPlan& plan, int number, const Tensor& workspace)
      : plan_(plan),
        number_(number),
        passes_(plan.passes(number)),
        floats_(workspace.data<float>() + number * plan.share_floats()) {}

  void reset() const { std::fill_n(counters(), plan_.splits_depth() ? 1 + plan_.strips() : 1, 0); }
  int64_t passes_left() const { return passes_ - taken().load(std::memory_order_relaxed); }
  std::optional<Pass> take() const {
    const int64_t next = taken().fetch_add(1, std::memory_order_relaxed);
    return next < passes_ ? std::optional(plan_.pass(number_, next)) : std::nullopt;
  }
  /// The first pass of the block after `pass`'s, if there is one.
  std::optional<Pass> pass_after(const Pass& pass) const {
    const int64_t next = (pass.block + 1) * plan_.strips();
    return next < passes_ ? std::optional(plan_.pass(number_, next)) : std::nullopt;
  }

  // A pass adds to the sums of its strip's previous pass, which another thread may still be computing. `begin` waits
  // for that pass's `end`.
  void begin(const Pass& pass) const {
    while (plan_.splits_depth() && blocks_done(pass).load(std::memory_order_acquire) < pass.block)
      std::this_thread::yield();
  }
  void end(const Pass& pass) const {
    if (plan_.splits_depth()) blocks_done(pass).store(pass.block + 1, std::memory_order_release);
  }

  Tensor sums_of(const Pass& pass) const {
    return Tensor(floats_ + plan_.counter_floats() + pass.strip * kStripRows * plan_.block_cols(), DType::fp32,
                  pass.rows.size(), plan_.block_cols())
        .slice_cols(0, pass.cols.size());
  }
  float* scratch() const { return floats_ + plan_.counter_floats() + plan_.sums_floats(); }

 private:
  int64_t* counters() const { return reinterpret_cast<int64_t*>(floats_); }
  std::atomic_ref<int64_t> taken() const { return std::atomic_ref(counters()[0]); }
  std::atomic_ref<int64_t> blocks_done(const Pass& pass) const { return std::atomic_ref(counters()[1 + pass.strip]); }

  const GemmPlan& plan_;
  int number_;
  int64_t passes_;
  float* floats_;
};

/// One thread, and the operands that it has packed.
class Worker {
 public:
  Worker(const ops::Matmul& op, const GemmPlan& plan, float* scratch)
      : op_(op),
        plan_(plan),
        kernels_(tile_kernels(plan.terms(), op.transpose_a)),
        panels_(scratch),
        strip_(panels_ + plan.block_floats()),
        next_strip_(strip_ + GemmPlan::kStripFloats) {}

  /// Runs passes until the share has none left. It takes them one ahead, to pack the next strip while it multiplies.
  void work_on(const Share& share) {
    std::optional<Pass> next = share.take();
    aim_at(next);
    pack_next_strip({0, next_units_});
    for (int64_t packed_block = -1; next;) {
      const Pass pass = *next;
      std::swap(strip_, next_strip_);
      aim_at(next = share.take());
      const int64_t words = words_in(pass);
      if (std::exchange(packed_block, pass.block) != pass.block) {
        (op_.transpose_b ? pack_transposed_block : pack_block)(b_of(pass), plan_.terms(), panels_of(words));
        if (is_int16(plan_.terms())) convert_block(pass.cols.size(), panels_of(words));
        const std::optional<Pass> later = share.pass_after(pass);
        next_b_ = later ? b_of(*later) : Tensor();
      }
      if (is_int16(plan_.terms())) convert_strip(strip_, pass.rows.size(), words, op_.transpose_a);
      choose_ends(pass, share);
      share.begin(pass);
      pass.rows.size() > 0 ? multiply_strip(words, plan_.strips() - pass.strip) : pack_next_strip({0, next_units_});
      share.end(pass);
    }
  }

 private:
  int64_t words_in(const Pass& pass) const {
    return round_up(ceil_div(pass.depth.size(), values_in_a_word(plan_.terms())), std::max(kLanes, kRound));
  }
  Panels panels_of(int64_t words) const { return {panels_, words, words + plan_.unit_words()}; }
  int64_t rounds_in(int64_t depth) const { return ceil_div(depth, kRound * values_in_a_word(plan_.terms())); }
  Tensor b_of(const Pass& pass) const { return part_of(op_.b, pass.depth, pass.cols, op_.transpose_b); }

  /// Sets where a pass's sums go, and what is added to them.
  void choose_ends(const Pass& pass, const Share& share) {
    if (pass.rows.size() == 0) return;
    const Tensor out = part_of(op_.out, pass.rows, pass.cols);

    if (op_.fixed_point) {
      out_ = out;
      depth_rounds_ = rounds_in(pass.depth.size());
      return;
    }
    const Tensor so_far = plan_.keeps_sums() ? share.sums_of(pass) : out;
    adds_bias_ = pass.depth.begin == 0 && op_.bias;
    added_ = pass.depth.begin > 0 ? so_far : op_.accumulate ? out : Tensor();
    if (adds_bias_) added_ = op_.bias.slice_cols(pass.cols.begin, pass.cols.size());
    out_ = pass.depth.end < op_.depth() ? so_far : out;
  }

  /// Selects the strip of a that is packed next.
  void aim_at(const std::optional<Pass>& pass) {
    next_a_ = {};
    next_units_ = 0;
    if (!pass || pass->rows.size() == 0) return;
    next_a_ = part_of(op_.a, pass->rows, pass->depth, op_.transpose_a);
    next_words_ = words_in(*pass);
    next_units_ = op_.transpose_a ? next_words_ : round_up(pass->rows.size(), kTileRows);
  }

  /// Packs part of the next strip. `units` are its rows, or its words of depth if a is transposed.
  void pack_next_strip(Range units) const {
    if (units.size() == 0) return;
    op_.transpose_a ? pack_transposed_rows(next_a_, plan_.terms(), units, next_strip_)
                    : pack_rows(next_a_, plan_.terms(), units, next_words_, next_strip_);
  }

  /// Multiplies the packed strip by the packed block, tile by tile. Each tile prefetches a piece of the next strip,
  /// which is packed at once: rows whose stride is a power of two would evict each other from the cache. The last tiles
  /// of a block also prefetch the next block.
  void multiply_strip(int64_t words, int64_t strips_left) const {
    const int64_t rows = out_.rows();
    const int64_t cols = out_.cols();
    const int64_t tiles = ceil_div(rows, kTileRows) * ceil_div(cols, kTileCols);
    const int64_t piece = ceil_div(next_units_, tiles);
    const int64_t values = op_.transpose_a ? values_in_a_word(plan_.terms()) : 1;
    Prefetches prefetches(words / kRound);
    Prefetches::Rectangle of_out = prefetches.add(out_, kTileRows, std::min(cols, kTileCols));
    Prefetches::Rectangle of_a = prefetches.add(next_a_, piece * values, next_a_.cols());
    Prefetches::Rectangle of_b = prefetches.add(next_b_, next_b_.rows(), next_b_.cols());
    int64_t b_row = next_b_.rows() - strips_left * tiles * of_b.rows;
    Range units;
    for (int64_t row = 0; row < rows; row += kTileRows) {
      for (int64_t col = 0; col < cols; col += kTileCols, b_row += of_b.rows) {
        units = {units.end, std::min(units.end + piece, next_units_)};

        prefetches.move(of_out, tile_to_prefetch(row, col));
        if (units.size() > 0) prefetches.move(of_a, next_a_.data(std::min(units.begin * values, next_a_.rows() - 1)));
        prefetches.move(of_b, next_b_.data(std::max<int64_t>(b_row, 0)));
        finish_tile({.a = strip_ + row * kRowWords,
                     .b = panels_ + col * panels_of(words).height,
                     .rounds = words / kRound,
                     .prefetches = prefetches.lines()},
                    {row, std::min(row + kTileRows, rows)}, {col, std::min(col + kTileCols, cols)});
        pack_next_strip(units);
      }
    }
  }

  /// The part of the result to prefetch while the tile at this place is computed. That is the tile itself, but in fixed
  /// point the next one, because the first leaf is added too soon.
  LOCKSTEP_ELEMENT const std::byte* tile_to_prefetch(int64_t row, int64_t col) const {
    if (op_.fixed_point) col += kTileCols;
    if (col >= out_.cols()) return out_.data(row + kTileRows);
    return out_.data(row) + col * size_of(out_.dtype());
  }

  /// Runs the micro-kernel on one tile. The kernel reads and writes only whole fp32 tiles, so any other tile goes
  /// through a buffer.
  LOCKSTEP_ELEMENT void finish_tile(TileTask task, Range rows, Range cols) const {
    const TileKernel kernel = kernels_[ceil_div(cols.size(), kLanes) - 1];

    if (op_.fixed_point) return add_leaves(kernel, task, rows, cols);
    const bool is_whole = rows.size() == kTileRows && cols.size() % kLanes == 0;
    const bool kernel_adds = is_whole && added_ && added_.dtype() == DType::fp32;
    const bool is_left_to_add = added_ && !kernel_adds;
    if (kernel_adds) {
      task.added = added_.data<float>(adds_bias_ ? 0 : rows.begin) + cols.begin;
      task.added_stride = adds_bias_ ? 0 : added_.stride();
    }
    if (is_whole && out_.dtype() == DType::fp32 && !is_left_to_add) {
      task.out = out_.data<float>(rows.begin) + cols.begin;
      task.out_stride = out_.stride();
      kernel(task);
      return;
    }
    alignas(kCacheLine) float sums[kTileRows][kTileCols];
    task.out = sums[0];
    task.out_stride = kTileCols;
    kernel(task);
    if (is_whole && out_.dtype() == DType::bf16) return round_tile(sums, rows.begin, cols, is_left_to_add);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Row added(is_left_to_add ? added_ : Tensor(), adds_bias_ ? 0 : row);
      const Row out(out_, row);
      for_each_vector(cols.size(), [&](Lanes at) HWY_ATTR {
        const Real sum = load(sums[row - rows.begin] + at.first);
        out.set(at + cols.begin, added ? sum + added[at + cols.begin] : sum);
      });
    }
  }

  /// Writes a whole tile of a bf16 result, which with a shallow depth is a good part of the tile's time.
  LOCKSTEP_ELEMENT void round_tile(const float (&sums)[kTileRows][kTileCols], int64_t top, Range cols,
                                   bool adds) const {
    uint16_t* const out = out_.data<uint16_t>(top) + cols.begin;
    const uint16_t* const added = adds ? added_.data<uint16_t>(adds_bias_ ? 0 : top) + cols.begin : nullptr;
    const int64_t stride = out_.stride();
    const int64_t added_stride = adds_bias_ ? 0 : added_.stride();
    for (int64_t col = 0; col < cols.size(); col += kLanes) {
      const auto value = [&](int64_t r) HWY_ATTR __attribute__((always_inline)) {
        return adds ? load(sums[r] + col) + load(added + r * added_stride + col) : load(sums[r] + col);
      };
#pragma GCC unroll 4
      for (int64_t r = 0; r < kTileRows; r += 2)
        store_two(value(r), value(r + 1), out + r * stride + col, out + (r + 1) * stride + col);
    }
  }

  /// Runs the micro-kernel once for each leaf of a tile's depth, and adds each result to the fixed-point sums.
  HWY_NOINLINE void add_leaves(TileKernel kernel, TileTask task, Range rows, Range cols) const {
    alignas(kCacheLine) float terms[kTileRows][kTileCols];
    task.out = terms[0];
    task.out_stride = kTileCols;
    FixedPointAdder adder(op_.fixed_point);
    const int64_t leaf_rounds = rounds_in(op_.leaves.length);
    const int64_t stride = out_.stride();
    int64_t* const sums = out_.data<int64_t>(rows.begin) + cols.begin;
    for (int64_t left = depth_rounds_; left > 0; left -= leaf_rounds) {
      task.rounds = std::min(left, leaf_rounds);
      kernel(task);
      task.a += task.rounds * kRound * kTileRows;
      task.b += task.rounds * kRound * round_up(cols.size(), kLanes);
      task.prefetches += task.rounds;
      for (int64_t r = 0; r < rows.size(); ++r) {
        if (cols.size() == kTileCols) {
#pragma GCC unroll 3
          for (int64_t col = 0; col < kTileCols; col += kLanes) adder.add(terms[r] + col, sums + r * stride + col);
        } else {
          for_each_vector(cols.size(),
                          [&](Lanes at) HWY_ATTR { adder.add(load(terms[r] + at.first), at, sums + r * stride); });
        }
      }
    }
    adder.finish();
  }

  const ops::Matmul& op_;
  const GemmPlan& plan_;
  std::array<TileKernel, kTileVectors> kernels_;
  float* panels_;
  float* strip_;
  float* next_strip_;

  Tensor out_;
  Tensor added_;
  bool adds_bias_ = false;
  int64_t depth_rounds_ = 0;  ///< in fixed point: the rounds that cover the pass's depth
  Tensor next_a_;
  int64_t next_words_ = 0;
  int64_t next_units_ = 0;
  Tensor next_b_;
};

/// The matrix-vector case, as in decoding one token. Each weight is used once, so packing would be most of the work.
void multiply_one_row(const ops::Matmul& op) {
  for_each_row(op.b, [&](int64_t col) HWY_ATTR {
    const Row a(op.a);
    const Row b(op.b, col);
    const Row added = op.accumulate ? Row(op.out) : Row(op.bias);
    const auto sum = static_cast<float>(long_sum(op.b.cols(), [&](Lanes at) HWY_ATTR { return a[at] * b[at]; }));
    Row(op.out).set({col, 1}, added ? added[{col, 1}] + sum : sum);
  });
}

void gemm(const ops::Matmul& op, Terms terms, const Tensor& workspace) {
  if (op.out.rows() == 1 && op.transpose_b && !op.transpose_a && !is_bitwise()) return multiply_one_row(op);
  const GemmPlan plan(op, terms);
  for (int share = 0; share < plan.shares(); ++share) Share(plan, share, workspace).reset();
  parallel_for(plan.shares(), op.out.size() + op.b.size(), [&](Range own) HWY_ATTR {
    constexpr int64_t kPassesWorthPacking = 4;
    const auto first = static_cast<int>(own.begin);
    Worker worker(op, plan, Share(plan, first, workspace).scratch());
    for (int distance = 0; distance < plan.shares(); ++distance) {
      const Share share(plan, (first + distance) % plan.shares(), workspace);
      if (distance < own.size() || share.passes_left() >= kPassesWorthPacking) worker.work_on(share);
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

namespace {

Terms terms_of(const ops::Matmul& op, Operands operands) {
  return terms_for(op.a.dtype(), operands == Operands::exact || is_bitwise() || op.fixed_point);
}

}  // namespace

HWY_EXPORT(gemm);
void multiply_with_vectors(const ops::Matmul& op, const Tensor& workspace, Operands operands) {
  HWY_DYNAMIC_DISPATCH(gemm)(op, terms_of(op, operands), workspace);
}

int64_t vector_gemm_bytes(const ops::Matmul& op, Operands operands) {
  const GemmPlan plan(op, terms_of(op, operands));
  return plan.shares() * plan.share_floats() * size_of(DType::fp32);
}

void run_on_a_thread_each(int64_t count, const Tensor& workspace,
                          FunctionRef<void(int64_t index, const Tensor& scratch)> multiply) {
  const bool bitwise = is_bitwise();
  const int64_t each = workspace.cols() / thread_count();
  parallel_tasks(count, [&](int64_t index, int thread) {
    set_thread_count(1);  // within this parallel region
    set_bitwise(bitwise);
    multiply(index, workspace.slice_cols(thread * each, each));
  });
}

}  // namespace lockstep::cpu
#endif
