#include "model/microbatch.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace lockstep {
namespace {

Range part_of(Range tokens, Axis axis, bool is_split) {
  if (!is_split) return tokens;
  require(tokens.size() % axis.size == 0, "{} tokens do not divide among {} ranks", tokens.size(), axis.size);
  const Range part = axis.share_of(tokens.size());
  return {tokens.begin + part.begin, tokens.begin + part.end};
}

Range held_tokens(const ModelContext& context, const Batch& batch, const Microbatch::Use& use) {
  return part_of({0, batch.size()}, context.groups.grid.context(), use.cache == nullptr);
}

Range residual_range(const ModelContext& context, const Batch& batch, const Microbatch::Use& use) {
  return part_of(held_tokens(context, batch, use), context.groups.grid.tensor(),
                 context.sequence_parallel && use.cache == nullptr);
}

/// The largest number of chunks that `context.chunking` allows and that cuts the tokens evenly, with sequence
/// parallelism also each chunk among the tensor ranks.
int64_t chunk_count(const ModelContext& context, int64_t tokens, const Microbatch::Use& use) {
  const int64_t ranks = context.groups.grid.tensor().size;
  if (ranks == 1 || use.cache != nullptr) return 1;
  // A rank's routed tokens must be whole leaves, which chunks would cut.
  if (context.is_bitwise() && context.spec.moe && context.sequence_parallel) return 1;
  const int64_t sharers = context.sequence_parallel ? ranks : 1;
  int64_t chunks = std::clamp<int64_t>(tokens / context.chunking.fewest_tokens, 1, context.chunking.most_chunks);
  while (chunks > 1 && tokens % (chunks * sharers) != 0) --chunks;
  return chunks;
}

}  // namespace

ops::Leaves leaves_for(const ModelSpec& spec, int64_t seq_length) {
  constexpr int64_t kMultiple = 32;  // the depth that the GEMMs take at a time
  const int64_t run = seq_length / std::gcd(seq_length, spec.num_attention_heads);
  return {run, std::min(run, round_up(ceil_div(run, ceil_div(run, ops::kLongestLeaf)), kMultiple))};
}

Microbatch::Microbatch(const ModelContext& context, const Batch& batch, const Use& use)
    : ids_(context.backend.allocate({"token ids"}, DType::int32, 4, batch.size())),
      starts_(context.backend.allocate({"document starts"}, DType::int32, 1, batch.size() + 1)),
      boundaries_(std::ssize(batch.document_starts)),
      longest_document_(batch.longest_document()),
      seq_length_(batch.seq_length),
      uncut_length_(std::max(batch.uncut_length, batch.seq_length)),
      first_sequence_(batch.first_sequence),
      use_(use),
      held_(held_tokens(context, batch, use)),
      chunks_(chunk_count(context, held_.size(), use)),
      residual_tokens_(residual_tokens(context, batch, use)),
      first_residual_token_(held_.begin + (residual_range(context, batch, use).begin - held_.begin) / chunks_),
      shows_residual_(is_split_by_sequence() || context.groups.grid.tensor().is_first()),
      leaves_(leaves_for(context.spec, batch.seq_length)) {
  std::vector<int32_t> ids;  // one copy to the device, not four
  for (const auto* values : {&batch.tokens, &batch.labels, &batch.positions, &batch.first_visible})
    ids.insert(ids.end(), values->begin(), values->end());
  context.backend.upload(ids.data(), ids_);
  if (boundaries_ > 0) context.backend.upload(batch.document_starts.data(), document_starts());
  if (residual_runs().gap > 0 && context.spec.has_learned_positions())
    upload_residual_positions(context.backend, batch);
  if (context.spec.moe) choose_routed_tokens(context, batch);
}

void Microbatch::choose_routed_tokens(const ModelContext& context, const Batch& batch) {
  const Axis sharers = is_split_by_sequence() || cache() != nullptr ? Axis() : context.groups.grid.tensor();
  const int64_t rows = round_up(ceil_div(residual_tokens_, sharers.size), context.is_bitwise() ? leaves_.run : 1);
  routed_ = {.rows = rows,
             .own = Range{sharers.rank * rows, (sharers.rank + 1) * rows}.overlap({0, residual_tokens_}),
             .is_a_share = sharers.size > 1,
             .leaves = context.is_bitwise() ? leaves_ : ops::Leaves{ops::kLongestLeaf, ops::kLongestLeaf},
             .sequences = batch.sequences,
             .samples = context.backend.allocate({"token ids"}, DType::int32, 1, rows)};
  std::vector<int32_t> samples(rows, -1);
  const ops::RowRuns runs = residual_runs();
  for (int64_t row = 0; row < routed_.own.size(); ++row) {
    const int64_t token = first_residual_token_ + runs.place_of(routed_.own.begin + row);
    if (token % seq_length_ < batch.length_of(token / seq_length_))
      samples[row] = static_cast<int32_t>(token / seq_length_);
    routed_.places.push_back(first_sequence_ * seq_length_ + token);
  }
  context.backend.upload(samples.data(), routed_.samples);
}

void Microbatch::upload_residual_positions(Backend& backend, const Batch& batch) {
  const ops::RowRuns runs = residual_runs();
  std::vector<int32_t> positions(residual_tokens_);
  for (int64_t row = 0; row < residual_tokens_ && !batch.positions.empty(); ++row)  // a dry run's batch has none
    positions[row] = batch.positions[first_residual_token_ + runs.place_of(row)];
  residual_positions_ = backend.allocate({"token ids"}, DType::int32, 1, residual_tokens_);
  backend.upload(positions.data(), residual_positions_);
}

Tensor Microbatch::residual_positions() const {
  if (residual_runs().gap > 0) return residual_positions_;
  return part(2, {first_residual_token_, first_residual_token_ + residual_tokens_});
}

ops::RowRuns Microbatch::residual_runs() const {
  if (chunks_ == 1) return {};
  return {.length = residual_tokens_ / chunks_, .gap = (size() - residual_tokens_) / chunks_};
}

int64_t Microbatch::residual_tokens(const ModelContext& context, const Batch& batch, const Use& use) {
  return residual_range(context, batch, use).size();
}

Dropout Microbatch::dropout(float probability, int64_t layer, DropoutSite site) const {
  if (!use_.dropout_key || probability == 0) return {};
  return {probability, use_.dropout_key->fold(layer).fold(static_cast<int64_t>(site)), first_sequence_, seq_length_,
          site == DropoutSite::attention_weights ? 0 : first_residual_token_};
}

Dropout Microbatch::adapter_dropout(float probability, int64_t linear) const {
  if (!use_.dropout_key || probability == 0) return {};
  return {probability, use_.dropout_key->fold(-1).fold(linear), first_sequence_, seq_length_, held_.begin};
}

void Microbatch::show(const std::string& module, ActivationObserver::End end, const Tensor& values) const {
  if (is_observed(module)) use_.observer->see(module, end, values);
}

void Microbatch::show_residual(const std::string& module, ActivationObserver::End end, const Tensor& values) const {
  if (shows_residual_) show(module, end, values);
}

}  // namespace lockstep
