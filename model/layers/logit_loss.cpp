#include "model/layers/logit_loss.h"

namespace lockstep {

Gathered LogitLoss::apply(const Chunk& chunk, const HeadLoss& loss, bool gradient) const {
  Backend& backend = context_.backend;
  Gathered rows = vocabulary_.whole_rows(chunk.logits);  // in a bitwise run [tokens, vocabulary]
  const Buffer limited = capped(rows);
  const ops::LogitShard shard{limited ? Tensor(limited) : rows, chunk.labels,
                              context_.is_bitwise() ? Range{0, rows.cols()} : ids_};
  const Gathered teacher = chunk.teacher_logits ? vocabulary_.whole_rows(chunk.teacher_logits) : Gathered();
  if (loss.prediction_stats)
    backend.run(ops::PredictionStats{shard, loss.prediction_stats.slice_rows(chunk.tokens.begin, chunk.tokens.size())});
  if (teacher) run_kl({shard, teacher, loss.temperature}, loss, gradient);
  run_cross_entropy(shard, chunk.tokens, loss, gradient);
  if (!gradient) return rows;

  // The KL has left its part of the gradient in the teacher's logits.
  if (teacher) backend.run(ops::BiasDropoutAdd{.in = teacher, .residual = shard.logits, .out = shard.logits});
  if (limited)
    backend.run(ops::SoftCap{rows, limited, rows, static_cast<float>(context_.spec.final_logit_softcapping)});
  // The shard's padding needs no gradient written: its weights are zeros, and so were its logits.
  if (rows.data() != chunk.logits.data() && ids_.size() > 0)
    backend.run(ops::Convert{rows.slice_cols(ids_.begin, ids_.size()), chunk.logits.slice_cols(0, ids_.size())});
  return rows;
}

Buffer LogitLoss::capped(const Tensor& logits) const {
  const auto cap = static_cast<float>(context_.spec.final_logit_softcapping);
  if (cap == 0) return {};
  Buffer limited = context_.backend.allocate_like({"logits"}, logits);
  context_.backend.run(ops::SoftCap{.in = logits, .out = limited, .cap = cap});
  return limited;
}

void LogitLoss::run_cross_entropy(const ops::LogitShard& shard, Range tokens, const HeadLoss& loss,
                                  bool gradient) const {
  const int64_t count = tokens.size();
  const auto part_of = [&](const Tensor& all) { return all ? all.slice_cols(tokens.begin, count) : Tensor(); };
  const bool is_exact = loss.sum && loss.sum.dtype() == DType::int64;
  const Buffer stats = allocate_stats(count, ops::LogitSummary::kFields);
  const Buffer terms = is_exact && !loss.losses ? allocate_terms(count) : Buffer();
  const Buffer z_terms = is_exact && loss.z_sum ? allocate_terms(count) : Buffer();
  const ops::CrossEntropy op{.shard = shard,
                             .stats = stats,
                             .loss_sum = is_exact ? Tensor() : loss.sum,
                             .gradient = gradient,
                             .scale = loss.scale,
                             .computes_stats = sharers().size == 1,
                             .losses = terms ? Tensor(terms) : part_of(loss.losses),
                             .z_weight = loss.z_weight,
                             .z_sum = is_exact ? Tensor() : loss.z_sum,
                             .z_losses = z_terms,
                             .weights = part_of(loss.weights)};
  if (!op.computes_stats) {
    // The softmax spans all shards: all-gather each one's maximum, sum of exponentials and target logit.
    context_.backend.run(ops::LogitStats{shard, stats.slice_rows(sharers().rank * count, count)});
    context_.groups.tensor->all_gather(stats);
  }
  context_.backend.run(op);
  if (is_exact) add_exactly(op.losses, loss.sum);
  if (z_terms) add_exactly(z_terms, loss.z_sum);
}

void LogitLoss::run_kl(const ops::LogitPair& logits, const HeadLoss& loss, bool gradient) const {
  const int64_t count = logits.teacher.rows();
  const Buffer stats = allocate_stats(count, ops::KlSummary::kFields);
  const Buffer terms = allocate_terms(count);
  context_.backend.run(ops::KlStats{logits, stats.slice_rows(sharers().rank * count, count)});
  if (sharers().size > 1) context_.groups.tensor->all_gather(stats);
  context_.backend.run(ops::KlDivergence{logits, stats, terms, gradient, loss.kl_scale});
  add_exactly(terms, loss.kl_sum);
}

Buffer LogitLoss::allocate_stats(int64_t tokens, int64_t fields) const {
  return context_.backend.allocate({"logit statistics", MemoryCategory::communication}, DType::fp32,
                                   sharers().size * tokens, fields);
}

Buffer LogitLoss::allocate_terms(int64_t tokens) const {
  return context_.backend.allocate({"token losses"}, DType::fp32, 1, tokens);
}

void LogitLoss::add_exactly(const Tensor& terms, const Tensor& sum) const {
  if (context_.groups.tensor->place().is_first()) context_.backend.run(ops::AddExactly{terms, sum});
}

}  // namespace lockstep
