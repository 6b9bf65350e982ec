#include "model/layers/grouped_heads.h"

namespace lockstep {

GroupedHeads::GroupedHeads(const ModelContext& context, const AttentionSpec& spec)
    : context_(context),
      head_size_(spec.head_size),
      group_(spec.heads / spec.kv_heads),
      sharers_(context, *context.groups.kv_head,
               {{group_ * head_size_, group_ * head_size_ / context.groups.kv_head->size()}}) {}

Buffer GroupedHeads::repeat(const Tensor& kv, int64_t width) const {
  const Buffer heads = as_rows_of(head_size_, kv);
  Buffer repeats = context_.activation("repeated KV heads", kv.rows(), 2 * width);
  const Tensor groups = repeats.view(0, heads.rows(), repeats.size() / heads.rows());
  for (int64_t first = 0; first < groups.cols(); first += head_size_)
    context_.backend.run(ops::Convert{heads, groups.slice_cols(first, head_size_)});
  return repeats;
}

void GroupedHeads::sum(const Tensor& d_repeats, const Tensor& d_kv) const {
  Backend& backend = context_.backend;
  const Buffer own = as_rows_of(d_repeats.cols() / d_kv.cols() * head_size_, d_repeats);
  const Gathered groups = sharers_.whole_rows(own);  // a row for each KV head of each token
  const Buffer sums = backend.zeros({"KV gradient"}, DType::fp32, groups.rows(), head_size_);
  const Buffer term = backend.allocate_like({"KV gradient"}, sums);
  for (int64_t head = 0; head < group_ && context_.groups.kv_head->rank() == 0; ++head) {
    backend.run(ops::Convert{groups.slice_cols(head * head_size_, head_size_), term});
    backend.run(ops::BiasDropoutAdd{.in = term, .residual = sums, .out = sums});  // sums += term
  }
  backend.run(ops::Convert{sums.view(0, d_kv.rows(), d_kv.cols()), d_kv});
}

Buffer GroupedHeads::as_rows_of(int64_t width, const Tensor& x) const {
  Buffer rows = context_.activation("KV heads", x.size() / width, width);
  context_.backend.run(ops::Convert{x, rows.view(0, x.rows(), x.cols())});
  return rows;
}

}  // namespace lockstep
