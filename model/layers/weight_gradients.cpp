#include "model/layers/weight_gradients.h"

namespace lockstep {

Tensor fusable_gradient(const ModelContext& context, const Slot& slot) {
  return context.is_bitwise() ? Tensor() : context.table.gradient(slot);
}

void add_matrix_gradient(const ModelContext& context, const Slot& matrix, const Tensor& d_y, const Tensor& x,
                         const Microbatch& batch) {
  ops::Matmul op{.a = d_y, .b = x, .out = context.table.gradient(matrix), .transpose_a = true, .accumulate = true};
  if (context.is_bitwise()) {
    op.fixed_point = context.table.fixed_point(matrix);
    op.leaves = batch.leaves();
  }
  context.backend.run(op);
}

void add_bias_gradient(const ModelContext& context, const Slot& bias, const Tensor& d_y) {
  const Tensor sums = context.table.gradient(bias);
  if (!sums) return;
  context.backend.run(context.is_bitwise() ? Op(ops::AddRows{d_y, sums, context.table.fixed_point(bias)})
                                           : ops::SumRows{d_y, sums});
}

void add_table_gradient(const ModelContext& context, const Slot& table, Range rows, int64_t first_id, const Tensor& ids,
                        const Tensor& d_y) {
  const Tensor sums = context.table.gradient(table).slice_rows(rows.begin, rows.size());
  const int64_t first = first_id + rows.begin;
  if (!context.is_bitwise()) return context.backend.run(ops::EmbedBackward{ids, d_y, sums, first});
  context.backend.run(ops::AddRows{
      .in = d_y, .sums = sums, .fixed_point = context.table.fixed_point(table), .ids = ids, .first_id = first});
}

}  // namespace lockstep
