#include "model/layers/qk_norm.h"

namespace lockstep {

QkNorm::QkNorm(const ModelContext& context, const AttentionSpec& attention, const NormSpec& spec,
               const std::string& name, int64_t heads)
    : context_(context),
      width_((attention.qk_norm_spans_heads ? heads : 1) * attention.head_size),
      norm_(context, spec, name, width_, context.summed_over_tensor_ranks()) {
  Communicator& tensor = *context.groups.tensor;
  if (width_ == attention.head_size || tensor.size() == 1) return;
  exchange_.emplace(context, tensor, std::vector{heads}, attention.head_size);
  is_later_copy_ = heads < tensor.size() && tensor.rank() % (tensor.size() / heads) != 0;
}

QkNorm::Saved QkNorm::forward(const Tensor& x) const {
  if (is_later_copy_) zero(x);
  Saved saved{.rows = as_rows(x)};
  saved.norm = norm_.forward(saved.rows);
  put_back(saved.norm.output, x);
  saved.norm.output.reset();
  return saved;
}

void QkNorm::backward(Saved saved, const Tensor& d_x) const {
  put_back(norm_.backward(saved.rows, saved.norm, as_rows(d_x), {}), d_x);
  if (is_later_copy_) zero(d_x);
}

Buffer QkNorm::as_rows(const Tensor& x) const {
  if (!exchange_) {
    Buffer rows = context_.activation("heads to normalise", x.size() / width_, width_);
    context_.backend.run(ops::Convert{x, rows.view(0, x.rows(), x.cols())});
    return rows;
  }
  // Rows of zeros fill the tokens up to a multiple of the ranks.
  const Buffer heads =
      context_.activation("heads to normalise", round_up(x.rows(), context_.groups.tensor->size()), x.cols());
  if (heads.rows() > x.rows()) context_.backend.run(ops::Zero{heads});
  context_.backend.run(ops::Convert{x, heads.slice_rows(0, x.rows())});
  return exchange_->to_tokens(heads);
}

void QkNorm::put_back(const Tensor& rows, const Tensor& x) const {
  const Buffer heads = exchange_ ? exchange_->to_heads(rows) : Buffer();
  context_.backend.run(ops::Convert{heads ? heads.slice_rows(0, x.rows()) : rows.view(0, x.rows(), x.cols()), x});
}

void QkNorm::zero(const Tensor& x) const {
  context_.backend.run(ops::Convert{context_.backend.zeros({"zeros"}, x.dtype(), x.rows(), x.cols()), x});
}

}  // namespace lockstep
