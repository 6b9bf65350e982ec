#include "model/lora/embedding_adapter.h"

#include "model/layers/weight_gradients.h"
#include "model/lora/targets.h"

namespace lockstep {

EmbeddingAdapter::EmbeddingAdapter(const ModelContext& context, Range ids, int64_t padding)
    : context_(context), ids_(ids) {
  const ModelSpec& spec = context.spec;
  context.table.begin_unit();
  a_ = context.table.declare({.name = lora_a_name(spec, kWordEmbedding),
                              .role = ParameterRole::embedding,
                              .rows = {spec.vocab_size, ids},
                              .cols = Extent::whole(spec.lora.rank),
                              .padding_rows = padding});
  b_ = context.table.declare({.name = lora_b_name(kWordEmbedding),
                              .rows = Extent::whole(spec.hidden_size),
                              .cols = Extent::whole(spec.lora.rank),
                              .copies = {context.groups.tensor.get(), false},
                              .initial_deviation = 1});
}

void EmbeddingAdapter::forward(const Tensor& lookups, const Microbatch& batch) const {
  context_.backend.run(ops::Matmul{
      .a = look_up(batch), .b = context_.table.working(b_), .out = lookups, .transpose_b = true, .accumulate = true});
}

Buffer EmbeddingAdapter::backward(const Tensor& d_y, const Microbatch& batch) const {
  Buffer low_rank = look_up(batch);
  Communicator& tensor = *context_.groups.tensor;
  tensor.wait(tensor.start_all_reduce(low_rank));
  add_matrix_gradient(context_, b_, d_y, low_rank, batch);
  context_.backend.run(ops::Matmul{.a = d_y, .b = context_.table.working(b_), .out = low_rank});
  scale(low_rank);
  return low_rank;
}

Buffer EmbeddingAdapter::look_up(const Microbatch& batch) const {
  Buffer low_rank = context_.activation("adapter's low rank", batch.size(), a_.cols);
  const Tensor table = context_.table.working(a_).slice_rows(0, ids_.size());
  context_.backend.run(ops::Embed{.ids = batch.tokens(), .table = table, .out = low_rank, .first_id = ids_.begin});
  scale(low_rank);
  return low_rank;
}

void EmbeddingAdapter::scale(const Tensor& low_rank) const {
  context_.backend.run(ops::BiasDropoutAdd{.in = low_rank, .out = low_rank, .scale = context_.spec.lora.scale()});
}

}  // namespace lockstep
