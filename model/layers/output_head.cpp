#include "model/layers/output_head.h"

#include <algorithm>

#include "model/layers/tensor_parallel.h"
#include "model/layers/weight_gradients.h"

namespace lockstep {
namespace {

VocabularyShard head_weights(const ModelContext& context, const Embedding* embedding) {
  if (!context.spec.ties_embeddings()) return VocabularyShard::declare_untied_head(context);
  return embedding != nullptr ? embedding->words() : VocabularyShard::declare_embedding(context);
}

Projection head_outputs(const ModelContext& context) {
  const auto [ids, padding] = VocabularyShard::rows_of(context);
  return {.name = kOutputHead, .outputs = {context.spec.vocab_size, ids}, .padding = padding};
}

}  // namespace

OutputHead::OutputHead(const ModelContext& context, const Embedding* embedding)
    : context_(context),
      norm_unit_(context.table.begin_unit()),
      norm_(context, context.spec.norm(), "model.norm"),
      adapter_(context, {head_outputs(context)}, Extent::whole(context.spec.hidden_size), context.replicated_factor()),
      weights_(head_weights(context, embedding)),
      vocabulary_(context, *context.groups.tensor, {head_outputs(context).as_depth()}),
      linear_number_(context.linear_numbers.of(kOutputHead)) {}

void OutputHead::cross_entropy(Buffer x, const Microbatch& batch, const Tensor& loss_sum) const {
  run_chunks(SequenceAllGather(context_, batch, normalize(x).output).result(), batch, {loss_sum}, {});
}

Buffer OutputHead::cross_entropy_and_backward(Buffer x, const Microbatch& batch, const Loss& loss) const {
  const Norm::Saved normed = normalize(x);  // [tokens / sp, hidden]
  Buffer d_normed = vocabulary_.allocate_result("head input gradient", batch.size(), context_.spec.hidden_size);
  // With sequence parallelism, an all-gather to [tokens, hidden] comes first.
  run_chunks(SequenceAllGather(context_, batch, normed.output).result(), batch, loss, d_normed);
  // Each rank's d_normed covers only its vocabulary shard: all-reduce, or reduce-scatter, to [tokens / sp, hidden].
  d_normed = TensorParallelReduce(context_, batch, std::move(d_normed)).result();
  divide_by_logits_scaling(d_normed);
  return norm_.backward(x, normed, std::move(d_normed), {});
}

std::vector<float> OutputHead::logits_at(Buffer x, int64_t token) const {
  const Norm::Saved normed = normalize(x);
  Adapter::Saved unused;
  Buffer logits = logits_of(normed.output.slice_rows(token, 1), {}, unused);
  if (Buffer limited = capped(logits)) logits = std::move(limited);
  return download_floats(context_.backend, logits.slice_cols(0, weights_.ids.size()));
}

Norm::Saved OutputHead::normalize(const Tensor& x) const {
  Norm::Saved normed = norm_.forward(x);
  divide_by_logits_scaling(normed.output);
  return normed;
}

void OutputHead::divide_by_logits_scaling(const Tensor& x) const {
  const auto factor = static_cast<float>(1 / context_.spec.logits_scaling);
  // With only a scale, the op is x *= factor.
  if (factor != 1) context_.backend.run(ops::BiasDropoutAdd{.in = x, .out = x, .scale = factor});
}

void OutputHead::show(const Microbatch& batch, ActivationObserver::End end, const Tensor& values) const {
  const auto factor = static_cast<float>(context_.spec.logits_scaling);
  if (factor == 1 || !batch.is_observed(kOutputHead)) return batch.show(kOutputHead, end, values);
  const Buffer unscaled = context_.backend.allocate_like({"observed output"}, values);
  context_.backend.run(ops::BiasDropoutAdd{.in = values, .out = unscaled, .scale = factor});
  batch.show(kOutputHead, end, unscaled);
}

int64_t OutputHead::chunk_size(const Microbatch& batch, int64_t first) const {
  constexpr int64_t kTokenMultiple = 16;  // keeps every chunk's rows aligned for the matrix kernels
  const int64_t tokens = batch.size();
  const int64_t width = context_.is_bitwise() ? context_.spec.vocab_size : weights_.slot.rows;
  const DeviceInfo::LogitChunk most = context_.backend.info().logit_chunk;
  const int64_t chunks =
      std::max(ceil_div(tokens, most.tokens), ceil_div(tokens * width * size_of(context_.dtype), most.bytes));
  int64_t size = round_up(ceil_div(tokens, chunks), kTokenMultiple);
  if (context_.is_bitwise()) {  // whole runs, or else whole leaves of one run
    const auto [run, length] = batch.leaves();
    size = size >= run ? size / run * run : std::min(std::max(size / length * length, length), run - first % run);
  }
  return std::min(size, tokens - first);
}

void OutputHead::run_chunks(const Tensor& normed, const Microbatch& batch, const Loss& loss,
                            const Tensor& d_normed) const {
  const Gathered weights = d_normed ? vocabulary_.own_whole_columns(context_.table.working(weights_.slot)) : Gathered();
  const Range own = vocabulary_.own_columns(normed.cols());
  for (int64_t first = 0, count = 0; first < normed.rows(); first += count) {
    count = chunk_size(batch, first);
    const Tensor x = normed.slice_rows(first, count);  // [count, hidden]
    Dropout dropout = adapter_.dropout(batch, linear_number_);
    dropout.first_row += first;
    Adapter::Saved saved;
    const Buffer logits = logits_of(x, dropout, saved);  // [count, padded vocabulary / tp]
    if (context_.groups.tensor->place().is_first()) show(batch, ActivationObserver::End::input, x);
    show(batch, ActivationObserver::End::output, logits.slice_cols(0, weights_.ids.size()));
    const ops::CrossEntropy op{.shard = {logits, batch.labels().slice_cols(first, count), weights_.ids},
                               .gradient = static_cast<bool>(d_normed),
                               .scale = loss.token_weight,
                               .z_weight = loss.z_weight};
    const Gathered d_logits = context_.is_bitwise() ? apply_loss_to_whole_rows(op, loss) : apply_loss(op, loss);
    if (!d_normed) continue;

    // d_x [count, hidden] = d_logits W, and d_W [padded vocabulary / tp, hidden] += d_logitsᵀ x.
    const Tensor d_x = d_normed.slice_rows(first, count);
    if (own.size() > 0)
      context_.backend.run(ops::Matmul{.a = d_logits, .b = weights, .out = d_x.slice_cols(own.begin, own.size())});
    adapter_.backward_input(logits, d_x, dropout, saved);
    adapter_.backward_weight(x, logits, dropout, saved, batch);
    if (weights_.slot.group == ParameterGroup::trained) add_matrix_gradient(context_, weights_.slot, logits, x, batch);
  }
}

Buffer OutputHead::capped(const Tensor& logits) const {
  const auto cap = static_cast<float>(context_.spec.final_logit_softcapping);
  if (cap == 0) return {};
  Buffer limited = context_.backend.allocate_like({"logits"}, logits);
  context_.backend.run(ops::SoftCap{.in = logits, .out = limited, .cap = cap});
  return limited;
}

void OutputHead::cap_backward(const Tensor& d_capped, const Tensor& logits) const {
  context_.backend.run(
      ops::SoftCap{logits, d_capped, logits, static_cast<float>(context_.spec.final_logit_softcapping)});
}

Buffer OutputHead::allocate_stats(int64_t rows) const {
  return context_.backend.allocate({"logit statistics", MemoryCategory::communication}, DType::fp32, rows,
                                   ops::LogitSummary::kFields);
}

Gathered OutputHead::apply_loss(ops::CrossEntropy op, const Loss& loss) const {
  Communicator& tensor = *context_.groups.tensor;
  const int64_t count = op.shard.logits.rows();
  const Buffer stats = allocate_stats(tensor.size() * count);
  const Tensor logits = op.shard.logits;
  const Buffer limited = capped(logits);
  if (limited) op.shard.logits = limited;
  op.stats = stats;
  op.loss_sum = loss.sum;
  op.z_sum = loss.z_sum;
  op.computes_stats = tensor.size() == 1;
  if (!op.computes_stats) {
    // The softmax spans all shards: all-gather each one's maximum, sum of exponentials and target logit,
    // [tp × count, 3].
    context_.backend.run(ops::LogitStats{op.shard, stats.slice_rows(tensor.rank() * count, count)});
    tensor.all_gather(stats);
  }
  context_.backend.run(op);
  if (limited && op.gradient) cap_backward(limited, logits);
  return Gathered(logits);
}

Gathered OutputHead::apply_loss_to_whole_rows(ops::CrossEntropy op, const Loss& loss) const {
  Backend& backend = context_.backend;
  const Tensor shard = op.shard.logits;
  Gathered whole = vocabulary_.whole_rows(shard);  // [count, vocabulary]
  const Buffer stats = allocate_stats(shard.rows());
  const Buffer losses = backend.allocate({"token losses"}, DType::fp32, 1, shard.rows());
  const Buffer z_losses = loss.z_sum ? backend.allocate_like({"token losses"}, losses) : Buffer();
  const Buffer limited = capped(whole);
  op.shard.logits = limited ? Tensor(limited) : whole;
  op.shard.vocabulary = {0, whole.cols()};
  op.stats = stats;
  op.computes_stats = true;
  op.losses = losses;
  op.z_losses = z_losses;
  backend.run(op);
  if (limited && op.gradient) cap_backward(limited, whole);
  if (context_.groups.tensor->place().is_first()) {
    backend.run(ops::AddExactly{losses, loss.sum});
    if (z_losses) backend.run(ops::AddExactly{z_losses, loss.z_sum});
  }
  // The shard's padding needs no gradient written: its weights are zeros, and so were its logits.
  const Range ids = weights_.ids;
  if (op.gradient && whole.data() != shard.data() && ids.size() > 0)
    backend.run(ops::Convert{whole.slice_cols(ids.begin, ids.size()), shard.slice_cols(0, ids.size())});
  return whole;
}

Buffer OutputHead::logits_of(const Tensor& normed, const Dropout& dropout, Adapter::Saved& saved) const {
  Buffer logits = context_.activation("logits", normed.rows(), weights_.slot.rows);
  context_.backend.run(
      ops::Matmul{.a = normed, .b = context_.table.working(weights_.slot), .out = logits, .transpose_b = true});
  adapter_.forward(normed, logits, dropout, saved);
  return logits;
}

}  // namespace lockstep
