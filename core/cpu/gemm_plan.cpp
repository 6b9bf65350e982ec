#include "core/cpu/gemm_plan.h"

#include <algorithm>
#include <limits>

#include "core/cpu/threads.h"

namespace lockstep::cpu {
namespace {

constexpr int64_t kWidestVector = 16;
constexpr int64_t kWidestTile = 48;
constexpr int64_t kMostRowsOfSums = 2048;
constexpr double kMultiplicationsWorthAThread = 1 << 17;
/// What packing a value costs, in multiplications.
constexpr double kPackingCost = 16;

/// The step, a multiple of `multiple`, that cuts an extent into the fewest and most even parts of at most `most`.
int64_t even_step(int64_t extent, int64_t most, int64_t multiple) {
  extent = std::max<int64_t>(extent, 1);
  return round_up(ceil_div(extent, ceil_div(extent, most / multiple * multiple)), multiple);
}

Range share_of(int64_t extent, int64_t multiple, int parts, int index) {
  const Range part = even_part(ceil_div(extent, multiple), parts, index);
  return Range{part.begin * multiple, part.end * multiple}.overlap({0, extent});
}

/// A block of b takes this part of the L2 cache.
int64_t most_block_floats() { return level_2_cache_bytes() * 3 / 8 / size_of(DType::fp32); }

Range step_of(Range whole, int64_t step, int64_t index) {
  return whole.overlap({whole.begin + index * step, whole.begin + (index + 1) * step});
}

}  // namespace

GemmPlan::GemmPlan(const ops::Matmul& op, Terms terms)
    : terms_(terms), rows_(op.out.rows()), cols_(op.out.cols()), depth_(op.depth()), leaves_(op.leaves) {
  const int64_t values = values_in_a_word(terms_);
  block_depth_ = even_step(depth_, kMostWords * values, kWidestVector * values);
  deep_ = ceil_div(depth_, block_depth_);
  if (op.fixed_point) {
    // A block is whole leaves. It can have several only if each is a whole number of the kernel's rounds.
    const bool is_regular = leaves_.run % leaves_.length == 0 && leaves_.length % (kRound * values) == 0;
    leaves_in_a_block_ = is_regular ? even_step(leaves_.count(depth_), kMostWords * values / leaves_.length, 1) : 1;
    block_depth_ = round_up(leaves_in_a_block_ * leaves_.length, kWidestVector * values);
    deep_ = ceil_div(leaves_.count(depth_), leaves_in_a_block_);
  }
  const int64_t widest = most_block_floats() / std::max<int64_t>(block_depth_ / values + unit_words(), kMostWords / 4);
  choose_grid(thread_count(), widest);

  keeps_sums_ = size_of(op.out.dtype()) < size_of(DType::fp32) && splits_depth();
  block_rows_ = even_step(rows_of(0).size(), keeps_sums_ ? kMostRowsOfSums : rows_ + kStripRows, kStripRows);
  block_cols_ = even_step(cols_of(0).size(), widest, kWidestTile);
}

int64_t GemmPlan::most_share_bytes(int64_t rows, int64_t cols, bool may_keep_sums) {
  const int64_t strips = ceil_div(rows, kStripRows);
  // Sums are kept only where the depth takes several blocks, and each of those is at least half as deep as it may be.
  const int64_t block_cols = std::min(round_up(cols, kWidestTile), most_block_floats() / (kMostWords / 2));
  const int64_t sums = may_keep_sums ? std::min(strips * kStripRows, kMostRowsOfSums) * block_cols : 0;
  const int64_t floats = round_up(2 * (1 + strips), kFloatsApart) + sums + most_block_floats() + 2 * kStripFloats;
  return round_up(floats, kFloatsApart) * size_of(DType::fp32);
}

void GemmPlan::choose_grid(int threads, int64_t widest) {
  const double work = static_cast<double>(rows_) * static_cast<double>(cols_) * static_cast<double>(depth_);
  threads = static_cast<int>(std::clamp<double>(work / kMultiplicationsWorthAThread, 1, threads));
  double least = std::numeric_limits<double>::infinity();
  // On a tie, the split by rows wins: the ops before and after leave each thread the same rows, in its own cache.
  for (int down = threads; down >= 1; --down) {
    const int across = threads / down;
    const int64_t rows = share_of(rows_, kStripRows, down, 0).size();
    const int64_t cols = share_of(cols_, kWidestVector, across, 0).size();
    const auto packed = static_cast<double>(cols + rows * ceil_div(cols, widest));
    const double cost = static_cast<double>(rows) * static_cast<double>(cols) + kPackingCost * packed;
    if (cost >= least) continue;
    least = cost;
    down_ = down;
    across_ = across;
  }
}

Range GemmPlan::depth_of(int64_t block) const {
  if (leaves_in_a_block_ == 0) return step_of({0, depth_}, block_depth_, block);
  return {leaves_.start(block * leaves_in_a_block_), std::min(leaves_.start((block + 1) * leaves_in_a_block_), depth_)};
}

Range GemmPlan::rows_of(int share) const { return share_of(rows_, kStripRows, down_, share / across_); }
Range GemmPlan::cols_of(int share) const { return share_of(cols_, kWidestVector, across_, share % across_); }

int64_t GemmPlan::passes(int share) const {
  return ceil_div(rows_of(share).size(), block_rows_) * ceil_div(cols_of(share).size(), block_cols_) * deep_ * strips();
}

GemmPlan::Pass GemmPlan::pass(int share, int64_t number) const {
  const int64_t block = number / strips();
  const int64_t strip = number % strips();
  const Range cols = cols_of(share);
  const int64_t wide = ceil_div(cols.size(), block_cols_);
  return {block, strip, step_of(step_of(rows_of(share), block_rows_, block / deep_ / wide), kStripRows, strip),
          step_of(cols, block_cols_, block / deep_ % wide), depth_of(block % deep_)};
}

}  // namespace lockstep::cpu
