// The experts' GEMMs, on the kernel of core/cpu/gemm.cpp. oneDNN would build a primitive for every number of rows.
#include <algorithm>
#include <vector>

#include "core/cpu/gemm.h"
#include "core/cpu/gemm_plan.h"
#include "core/cpu/kernels.h"
#include "core/cpu/threads.h"

namespace lockstep::cpu {
namespace {

/// A group is multiplied so many rows at a time, so that the workspace does not depend on the routing.
constexpr int64_t kRowsAtATime = 2048;

Range rows_of_piece(const ops::RowGroups& groups, int64_t first, int64_t count = 1) {
  return {groups.offsets.data<int32_t>()[first], groups.offsets.data<int32_t>()[first + count]};
}

Range rows_of_group(const ops::RowGroups& groups, int64_t group) {
  return rows_of_piece(groups, group * groups.pieces, groups.pieces);
}

Tensor matrix_of(const Tensor& stacked, const ops::RowGroups& groups, int64_t group) {
  const int64_t rows = stacked.rows() / groups.count();
  return stacked ? stacked.slice_rows(group * rows, rows) : Tensor();
}

/// Calls `multiply(group, workspace)` for each group that has rows. A group that would keep one thread busy for long
/// gets all threads. The others go to one thread each, the largest first, which saves their forks and repeated packing.
void for_each_group(const ops::RowGroups& groups, const Tensor& workspace,
                    FunctionRef<void(int64_t group, const Tensor& workspace)> multiply) {
  const int threads = thread_count();
  const int64_t all_rows = rows_of_piece(groups, 0, groups.count() * groups.pieces).size();
  std::vector<int64_t> small;
  for (int64_t group = 0; group < groups.count(); ++group) {
    const int64_t rows = rows_of_group(groups, group).size();
    if (rows * 4 * threads > all_rows) {
      multiply(group, workspace);
    } else if (rows > 0) {
      small.push_back(group);
    }
  }
  std::ranges::sort(small, {}, [&](int64_t group) { return -rows_of_group(groups, group).size(); });
  run_on_a_thread_each(std::ssize(small), workspace,
                       [&](int64_t index, const Tensor& scratch) { multiply(small[index], scratch); });
}

}  // namespace

int64_t workspace_bytes(const ops::GroupedMatmul& op) {
  const bool keeps_sums = op.out.dtype() != DType::fp32;
  // The same for a layer's two directions, so that a backward pass that has to repeat a forward GEMM needs no more.
  return thread_count() * GemmPlan::most_share_bytes(kRowsAtATime, std::max(op.a.cols(), op.out.cols()), keeps_sums);
}

void run(const ops::GroupedMatmul& op, const Tensor& workspace) {
  for_each_group(op.groups, workspace, [&](int64_t group, const Tensor& scratch) {
    const Range rows = rows_of_group(op.groups, group);
    for (int64_t first = rows.begin; first < rows.end; first += kRowsAtATime) {
      const int64_t count = std::min(kRowsAtATime, rows.end - first);
      multiply_with_vectors({.a = op.a.slice_rows(first, count),
                             .b = matrix_of(op.b, op.groups, group),
                             .bias = matrix_of(op.bias, op.groups, group),
                             .out = op.out.slice_rows(first, count),
                             .transpose_b = op.transpose_b,
                             .accumulate = op.accumulate},
                            scratch);
    }
  });
}

int64_t workspace_bytes(const ops::GroupedGradient& op) {
  return thread_count() * GemmPlan::most_share_bytes(op.d_y.cols(), op.x.cols(), false);
}

void run(const ops::GroupedGradient& op, const Tensor& workspace) {
  const int64_t pieces = op.groups.pieces;
  const int64_t in_a_term = op.fixed_point ? 1 : pieces;
  for_each_group(op.groups, workspace, [&](int64_t group, const Tensor& scratch) {
    for (int64_t piece = group * pieces; piece < (group + 1) * pieces; piece += in_a_term) {
      const Range rows = rows_of_piece(op.groups, piece, in_a_term);
      if (rows.size() == 0) continue;
      multiply_with_vectors({.a = op.d_y.slice_rows(rows.begin, rows.size()),
                             .b = op.x.slice_rows(rows.begin, rows.size()),
                             .out = matrix_of(op.out, op.groups, group),
                             .transpose_a = true,
                             .accumulate = true,
                             .fixed_point = op.fixed_point,
                             .leaves = {rows.size(), rows.size()}},
                            scratch);
    }
  });
}

}  // namespace lockstep::cpu
