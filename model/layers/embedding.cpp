#include "model/layers/embedding.h"

#include <algorithm>
#include <cmath>

#include "model/layers/tensor_parallel.h"
#include "model/layers/weight_gradients.h"

namespace lockstep {
namespace {

VocabularyShard declare_shard(const ModelContext& context, const std::string& module, ParameterRole role,
                              Copies copies) {
  const ModelSpec& spec = context.spec;
  const auto [ids, padding] = VocabularyShard::rows_of(context);
  context.table.begin_unit();
  return {context.table.declare({.name = module + ".weight",
                                 .role = role,
                                 .rows = {spec.vocab_size, ids},
                                 .cols = Extent::whole(spec.hidden_size),
                                 .padding_rows = padding,
                                 .copies = copies,
                                 .initial_deviation = context.init_std_of(role),
                                 .group = context.group_of(module)}),
          ids};
}

float embedding_multiplier(const ModelContext& context) {
  const auto own = static_cast<float>(context.spec.embedding_multiplier);
  if (!context.spec.scale_embeddings) return own;
  // Gemma was trained with this factor rounded to the type of its weights.
  const float root = std::sqrt(static_cast<float>(context.spec.hidden_size));
  return own * (context.dtype == DType::bf16   ? static_cast<float>(BFloat16(root))
                : context.dtype == DType::fp16 ? static_cast<float>(Float16(root))
                                               : root);
}

}  // namespace

std::pair<Range, int64_t> VocabularyShard::rows_of(const ModelContext& context) {
  const ModelSpec& spec = context.spec;
  const Axis tensor = context.groups.grid.tensor();
  const Range padded = tensor.share_of(spec.padded_vocab_size(tensor.size));
  const Range ids{std::min(padded.begin, spec.vocab_size), std::min(padded.end, spec.vocab_size)};
  return {ids, padded.size() - ids.size()};
}

VocabularyShard VocabularyShard::declare_embedding(const ModelContext& context) {
  // A tied embedding has a copy on the first and on the last pipeline stage. The two start equal, because initial
  // values depend on the name, and stay equal, because their gradients are all-reduced.
  const Copies copies = context.spec.ties_embeddings() ? Copies{context.groups.ends.get(), true} : Copies();
  return declare_shard(context, kWordEmbedding, ParameterRole::embedding, copies);
}

VocabularyShard VocabularyShard::declare_untied_head(const ModelContext& context) {
  return declare_shard(context, kOutputHead, ParameterRole::head, {});
}

Embedding::Embedding(const ModelContext& context)
    : context_(context),
      words_(VocabularyShard::declare_embedding(context)),
      multiplier_(embedding_multiplier(context)) {
  const ModelSpec& spec = context.spec;
  if (is_lora_target(spec, kWordEmbedding)) adapter_.emplace(context, words_.ids, words_.slot.rows - words_.ids.size());
  if (!spec.has_learned_positions()) return;
  context.table.begin_unit();
  positions_ = context.table.declare({.name = "model.embed_positions.weight",
                                      .role = ParameterRole::embedding,
                                      .rows = Extent::whole(spec.max_position_embeddings),
                                      .cols = Extent::whole(spec.hidden_size),
                                      .copies = context.on_the_residual(),
                                      .initial_deviation = context.init_std_of(ParameterRole::embedding),
                                      .group = context.group_of("model.embed_positions")});
}

Units Embedding::units() const {
  Units all = {words_.slot.unit};
  if (adapter_) all.push_back(adapter_->a().unit);
  if (positions_) all.push_back(positions_.unit);
  return all;
}

Buffer Embedding::forward(const Microbatch& batch) const {
  const ParameterTable& table = context_.table;
  // Each tensor rank looks up the ids in its shard, and leaves zeros for the others: [tokens, hidden].
  Buffer x = context_.activation("embeddings", batch.size(), context_.spec.hidden_size);
  const Tensor words = table.working(words_.slot).slice_rows(0, words_.ids.size());
  context_.backend.run(ops::Embed{.ids = batch.tokens(), .table = words, .out = x, .first_id = words_.ids.begin});
  if (adapter_) adapter_->forward(x, batch);
  // All-reduce, or with sequence parallelism reduce-scatter: [tokens / sp, hidden].
  x = TensorParallelReduce(context_, batch, std::move(x)).result();
  batch.show_residual(kWordEmbedding, ActivationObserver::End::output, x);
  if (positions_ && batch.is_observed("model.embed_positions")) {
    const Buffer alone = context_.backend.allocate_like({"observed output"}, x);
    context_.backend.run(
        ops::Embed{.ids = batch.residual_positions(), .table = table.working(positions_), .out = alone});
    batch.show_residual("model.embed_positions", ActivationObserver::End::output, alone);
  }
  if (positions_) {
    context_.backend.run(ops::Embed{
        .ids = batch.residual_positions(), .table = table.working(positions_), .out = x, .accumulate = true});
  }
  scale_and_drop(x, batch);
  return x;
}

void Embedding::backward_weight(Buffer d_y, const Microbatch& batch) const {
  const auto trains = [](const Slot& slot) { return slot && slot.group == ParameterGroup::trained; };
  if (!trains(words_.slot) && !trains(positions_) && !adapter_) return;
  scale_and_drop(d_y, batch);  // dropout and scaling are their own backward pass

  // All-gather with sequence parallelism: [tokens / sp, hidden] -> [tokens, hidden].
  SequenceAllGather gathered(context_, batch, d_y);
  const Tensor whole = gathered.result();
  if (trains(words_.slot)) add_to_rows(words_.slot, whole, batch);
  if (adapter_) add_to_rows(adapter_->a(), adapter_->backward(whole, batch), batch);
  if (trains(positions_))
    add_table_gradient(context_, positions_, {0, positions_.rows}, 0, batch.residual_positions(), d_y);
}

void Embedding::add_to_rows(const Slot& table, const Tensor& d_y, const Microbatch& batch) const {
  // The row of `padding_idx` gets no gradient, as in torch.nn.Embedding. With -1 the second range is every id.
  const int64_t padding = context_.spec.padding_idx;
  for (const Range learning : {Range{0, padding}, Range{padding + 1, context_.spec.vocab_size}}) {
    const Range ids = words_.ids.overlap(learning);
    if (ids.size() == 0) continue;
    const int64_t first = words_.ids.begin;
    add_table_gradient(context_, table, {ids.begin - first, ids.end - first}, first, batch.tokens(), d_y);
  }
}

void Embedding::scale_and_drop(const Tensor& x, const Microbatch& batch) const {
  const ModelSpec& spec = context_.spec;
  const ops::BiasDropoutAdd op{
      .in = x,
      .out = x,
      .dropout = batch.dropout(static_cast<float>(spec.hidden_dropout), 0, DropoutSite::embedding),
      .scale = multiplier_,
      .runs = batch.residual_runs()};
  if (op.dropout.active() || op.scale != 1) context_.backend.run(op);
}

}  // namespace lockstep
