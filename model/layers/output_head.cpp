#include "model/layers/output_head.h"

#include <algorithm>
#include <optional>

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
      loss_(context, vocabulary_, weights_.ids),
      linear_number_(context.linear_numbers.of(kOutputHead)) {}

void OutputHead::forward(Buffer x, const Microbatch& batch, const HeadLoss& loss, const Teacher* teacher) const {
  run_chunks({SequenceAllGather(context_, batch, normalize(x).output).result(), {}, teacher}, batch, loss);
}

Buffer OutputHead::forward_backward(Buffer x, const Microbatch& batch, const HeadLoss& loss,
                                    const Teacher* teacher) const {
  const Norm::Saved normed = normalize(x);  // [tokens / sp, hidden]
  Buffer d_normed = vocabulary_.allocate_result("head input gradient", batch.size(), context_.spec.hidden_size);
  // With sequence parallelism, an all-gather to [tokens, hidden] comes first.
  run_chunks({SequenceAllGather(context_, batch, normed.output).result(), d_normed, teacher}, batch, loss);
  // Each rank's d_normed covers only its vocabulary shard: all-reduce, or reduce-scatter, to [tokens / sp, hidden].
  d_normed = TensorParallelReduce(context_, batch, std::move(d_normed)).result();
  divide_by_logits_scaling(d_normed);
  return norm_.backward(x, normed, std::move(d_normed), {});
}

std::vector<float> OutputHead::log_probs(const Tensor& x, const Microbatch& batch,
                                         std::vector<Prediction>* predictions) const {
  Communicator& context = *context_.groups.context;
  const Axis shards = loss_.sharers();
  const Buffer losses = context_.backend.allocate({"token losses", MemoryCategory::communication}, DType::fp32,
                                                  context.size(), batch.size());
  HeadLoss loss{.losses = losses.slice_rows(context.rank(), 1)};
  Buffer stats;
  if (predictions != nullptr) {
    stats = context_.backend.allocate({"prediction statistics", MemoryCategory::communication}, DType::fp32,
                                      context.size() * shards.size * batch.size(), ops::PredictionSummary::kFields);
    loss.prediction_stats = stats.slice_rows((context.rank() * shards.size + shards.rank) * batch.size(), batch.size());
  }
  // The observer sees the logits when the backward pass computes them again.
  run_chunks({.normed = SequenceAllGather(context_, batch, normalize(x).output).result(), .is_observed = false}, batch,
             loss);
  context.all_gather(losses);
  if (predictions != nullptr) *predictions = gather_predictions(stats);
  std::vector<float> values = download_floats(context_.backend, losses);
  for (float& value : values) value = 0 - value;  // which leaves no negative zeros
  return values;
}

std::vector<Prediction> OutputHead::gather_predictions(const Tensor& stats) const {
  Communicator& context = *context_.groups.context;
  const int64_t shards = loss_.sharers().size;
  const int64_t rows = stats.rows() / context.size();
  if (shards > 1) context_.groups.tensor->all_gather(stats.slice_rows(context.rank() * rows, rows));
  context.all_gather(stats);
  std::vector<ops::PredictionSummary> summaries(stats.rows());
  context_.backend.download(stats, summaries.data());
  std::vector<Prediction> all;
  for (int64_t first = 0; first < stats.rows(); first += rows) {
    const auto part = join_predictions(std::span(summaries).subspan(first, rows), shards, context_.spec.vocab_size);
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Buffer OutputHead::weighted_backward(Buffer x, const Microbatch& batch, std::span<const float> weights) const {
  const Buffer own = context_.backend.allocate({"token weights"}, DType::fp32, 1, batch.size());
  upload_floats(context_.backend, weights.subspan(context_.groups.context->rank() * batch.size(), batch.size()), own);
  return forward_backward(std::move(x), batch, {.weights = own});
}

std::vector<float> OutputHead::logits_at(Buffer x, int64_t token) const {
  const Buffer logits = final_logits(normalize(x).output.slice_rows(token, 1));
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

void OutputHead::run_chunks(const Work& work, const Microbatch& batch, const HeadLoss& loss) const {
  const auto& [normed, d_normed, teacher, is_observed] = work;
  const Buffer teacher_shard = teacher != nullptr ? teacher->head.normalize(teacher->x).output : Buffer();
  std::optional<SequenceAllGather> teacher_normed;
  if (teacher != nullptr) teacher_normed.emplace(teacher->head.context_, teacher->batch, teacher_shard);
  const Tensor teacher_x = teacher_normed ? Tensor(teacher_normed->result()) : Tensor();
  const Gathered weights = d_normed ? vocabulary_.own_whole_columns(context_.table.working(weights_.slot)) : Gathered();
  const Range own = vocabulary_.own_columns(normed.cols());
  for (int64_t first = 0, count = 0; first < normed.rows(); first += count) {
    count = chunk_size(batch, first);
    const Tensor x = normed.slice_rows(first, count);  // [count, hidden]
    Dropout dropout = adapter_.dropout(batch, linear_number_);
    dropout.first_row += first;
    Adapter::Saved saved;
    const Buffer logits = logits_of(x, dropout, saved);  // [count, padded vocabulary / tp]
    if (is_observed && context_.groups.tensor->place().is_first()) show(batch, ActivationObserver::End::input, x);
    if (is_observed) show(batch, ActivationObserver::End::output, logits.slice_cols(0, weights_.ids.size()));
    const Buffer teacher_logits =
        teacher != nullptr ? teacher->head.final_logits(teacher_x.slice_rows(first, count)) : Buffer();
    const Gathered d_logits =
        loss_.apply({{first, first + count}, batch.labels().slice_cols(first, count), logits, teacher_logits}, loss,
                    static_cast<bool>(d_normed));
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

Buffer OutputHead::final_logits(const Tensor& normed) const {
  Adapter::Saved unused;
  Buffer logits = logits_of(normed, {}, unused);
  if (Buffer limited = loss_.capped(logits)) return limited;
  return logits;
}

Buffer OutputHead::logits_of(const Tensor& normed, const Dropout& dropout, Adapter::Saved& saved) const {
  Buffer logits = context_.activation("logits", normed.rows(), weights_.slot.rows);
  context_.backend.run(
      ops::Matmul{.a = normed, .b = context_.table.working(weights_.slot), .out = logits, .transpose_b = true});
  adapter_.forward(normed, logits, dropout, saved);
  return logits;
}

}  // namespace lockstep
