#include "model/layers/latent_heads.h"

#include "model/layers/tensor_parallel.h"

namespace lockstep {
namespace {

/// transformers builds the two inner norms without the config's epsilon.
constexpr NormSpec kLatentNorm{.epsilon = 1e-6F};

Extent split_by_tensor(const ModelContext& context, int64_t length) {
  return Extent::split(length, context.groups.grid.tensor());
}

void append_run(std::vector<int32_t>& columns, int64_t first, int64_t count, int64_t step = 1) {
  for (int64_t i = 0; i < count; ++i) columns.push_back(static_cast<int32_t>(first + i * step));
}

/// Appends a query's or a key's columns, in the order in which ops::Rotary pairs them.
void append_head(std::vector<int32_t>& columns, const LatentSpec& spec, int64_t rotary, int64_t plain) {
  const int64_t pairs = spec.rotary_channels / 2;
  append_run(columns, rotary, pairs, spec.is_interleaved ? 2 : 1);
  append_run(columns, rotary + (spec.is_interleaved ? 1 : pairs), pairs, spec.is_interleaved ? 2 : 1);
  append_run(columns, plain, spec.plain_channels);
}

}  // namespace

std::vector<Projection> LatentHeads::projections(const ModelContext& context, int64_t heads, const LatentSpec& spec,
                                                 const std::string& name) {
  const int64_t queries = spec.q_rank > 0 ? spec.q_rank : heads * (spec.plain_channels + spec.rotary_channels);
  return {{name + (spec.q_rank > 0 ? ".q_a_proj" : ".q_proj"), split_by_tensor(context, queries)},
          {name + ".kv_a_proj_with_mqa", split_by_tensor(context, spec.kv_rank + spec.rotary_channels)}};
}

LatentHeads::Path::Path(const ModelContext& context, const std::string& prefix, const Extent& inputs,
                        int64_t normalised, int64_t outputs)
    : narrow(inputs),
      rank(normalised),
      norm(context, kLatentNorm, prefix + "_a_layernorm", rank, context.on_the_residual()),
      linear(context, {{prefix + "_b_proj", split_by_tensor(context, outputs)}}, rank, false) {}

LatentHeads::LatentHeads(const ModelContext& context, int64_t heads, const LatentSpec& spec, const std::string& name)
    : context_(context),
      spec_(spec),
      q_width_(heads / context.groups.tensor->size() * (spec.plain_channels + spec.rotary_channels)),
      kv_width_(heads / context.groups.tensor->size() * (spec.plain_channels + spec.value_channels)),
      repeats_width_(heads / context.groups.tensor->size() * spec.rotary_channels),
      q_(spec.q_rank > 0 ? std::make_unique<Path>(context, name + ".q", split_by_tensor(context, spec.q_rank),
                                                  spec.q_rank, q_width_ * context.groups.tensor->size())
                         : nullptr),
      kv_(context, name + ".kv", split_by_tensor(context, spec.kv_rank + spec.rotary_channels), spec.kv_rank,
          kv_width_ * context.groups.tensor->size()),
      repeats_(context, *context.groups.tensor, {{heads * spec.rotary_channels, repeats_width_}}) {
  const int64_t size = spec.plain_channels + spec.rotary_channels;
  const int64_t own_heads = q_width_ / size;
  const auto kv_of = [&](int64_t head) { return q_width_ + head * (spec.plain_channels + spec.value_channels); };
  std::vector<int32_t> qkv;
  std::vector<int32_t> values;
  std::vector<int32_t> repeats;
  for (int64_t head = 0; head < own_heads; ++head)
    append_head(qkv, spec, head * size + spec.plain_channels, head * size);
  for (int64_t head = 0; head < own_heads; ++head)
    append_head(qkv, spec, q_width_ + kv_width_ + head * spec.rotary_channels, kv_of(head));
  for (int64_t head = 0; head < own_heads; ++head) {
    append_run(qkv, kv_of(head) + spec.plain_channels, spec.value_channels);
    append_run(qkv, -1, size - spec.value_channels, 0);
    append_run(values, head * size, spec.value_channels);
    append_run(repeats, 0, spec.rotary_channels);
  }
  std::vector<int32_t> all_repeats;
  append_run(all_repeats, 0, heads * spec.rotary_channels);
  repeat_ = upload(repeats);
  sum_ = upload(all_repeats, heads);
  heads_ = selection_of(qkv, q_width_ + kv_width_ + repeats_width_);
  trim_ = selection_of(values, q_width_);
}

Buffer LatentHeads::forward(const Tensor& projected, const Microbatch& batch, Saved& saved) const {
  Backend& backend = context_.backend;
  const int64_t for_q = projected.cols() - kv_.narrow.held.size();
  const Buffer parts = context_.activation("latent heads", projected.rows(), heads_.backward.cols());
  if (q_) {
    widen(*q_, projected.slice_cols(0, for_q), parts.slice_cols(0, q_width_), batch, saved.q);
  } else {
    backend.run(ops::Convert{projected.slice_cols(0, for_q), parts.slice_cols(0, q_width_)});
  }
  widen(kv_, projected.slice_cols(for_q, kv_.narrow.held.size()), parts.slice_cols(q_width_, kv_width_), batch,
        saved.kv);

  const Buffer rotary_key = context_.activation("rotary key", saved.kv.latent.rows(), spec_.rotary_channels);
  backend.run(ops::Convert{saved.kv.latent.slice_cols(kv_.rank, spec_.rotary_channels), rotary_key});
  backend.run(ops::SelectColumns{SequenceAllGather(context_, batch, rotary_key).result(), repeat_,
                                 parts.slice_cols(q_width_ + kv_width_, repeats_width_)});
  return select(parts, heads_.forward);
}

Buffer LatentHeads::backward(const Tensor& d_qkv, const Microbatch& batch, Saved saved) const {
  const Buffer d_parts = select(d_qkv, heads_.backward);
  const int64_t for_q = q_ ? q_->narrow.held.size() : q_width_;
  Buffer d_projected = context_.activation("latent gradient", d_qkv.rows(), for_q + kv_.narrow.held.size());
  if (q_) {
    widen_backward(*q_, d_parts.slice_cols(0, q_width_), {}, d_projected.slice_cols(0, for_q), batch, saved.q);
  } else {
    context_.backend.run(ops::Convert{d_parts.slice_cols(0, q_width_), d_projected.slice_cols(0, for_q)});
  }
  const Buffer d_rotary_key = sum_repeats(d_parts.slice_cols(q_width_ + kv_width_, repeats_width_), batch);
  widen_backward(kv_, d_parts.slice_cols(q_width_, kv_width_), d_rotary_key,
                 d_projected.slice_cols(for_q, kv_.narrow.held.size()), batch, saved.kv);
  return d_projected;
}

void LatentHeads::widen(const Path& path, const Tensor& own, const Tensor& out, const Microbatch& batch,
                        Widening& saved) const {
  // With zeros in the other ranks' columns, the tensor ranks' sum is a concatenation.
  Buffer whole = context_.backend.zeros({"latent"}, own.dtype(), own.rows(), path.narrow.global);
  context_.backend.run(ops::Convert{own, whole.slice_cols(path.narrow.held.begin, own.cols())});
  saved.latent = TensorParallelReduce(context_, batch, std::move(whole)).result();
  saved.norm = path.norm.forward(saved.latent.slice_cols(0, path.rank));
  context_.backend.run(ops::Convert{path.linear.forward(saved.norm.output, batch, saved.linear), out});
}

void LatentHeads::widen_backward(const Path& path, const Tensor& d_out, const Tensor& d_rest, const Tensor& d_own,
                                 const Microbatch& batch, Widening& saved) const {
  Backend& backend = context_.backend;
  const Tensor normalised = saved.latent.slice_cols(0, path.rank);
  Buffer d_normed = path.linear.backward_input(saved.norm.output, d_out, batch, saved.linear, WeightGradients::now);
  // The latent's gradient takes its place.
  backend.run(ops::Convert{path.norm.backward(normalised, saved.norm, std::move(d_normed), {}), normalised});
  if (d_rest) backend.run(ops::Convert{d_rest, saved.latent.slice_cols(path.rank, d_rest.cols())});
  SequenceAllGather whole(context_, batch, saved.latent);
  backend.run(ops::Convert{whole.result().slice_cols(path.narrow.held.begin, d_own.cols()), d_own});
}

Buffer LatentHeads::sum_repeats(const Tensor& d_repeats, const Microbatch& batch) const {
  const int64_t channels = spec_.rotary_channels;
  Buffer sum = repeats_.allocate_result("rotary key", d_repeats.rows(), channels);
  const Gathered repeats = repeats_.whole_rows(d_repeats);
  if (const Range own = repeats_.own_columns(channels); own.size() > 0) {
    context_.backend.run(
        ops::SelectColumns{repeats, sum_.slice_rows(0, repeats.cols() / channels).slice_cols(own.begin, own.size()),
                           sum.slice_cols(own.begin, own.size())});
  }
  return TensorParallelReduce(context_, batch, std::move(sum)).result();
}

Buffer LatentHeads::upload(const std::vector<int32_t>& columns, int64_t terms) const {
  Buffer buffer = context_.backend.allocate({"latent heads' columns", MemoryCategory::workspace}, DType::int32, terms,
                                            std::ssize(columns) / terms);
  context_.backend.upload(columns.data(), buffer);
  return buffer;
}

LatentHeads::Selection LatentHeads::selection_of(const std::vector<int32_t>& columns, int64_t inputs) const {
  std::vector<int32_t> inverse(inputs, -1);
  for (size_t col = 0; col < columns.size(); ++col) {
    if (columns[col] >= 0) inverse[columns[col]] = static_cast<int32_t>(col);
  }
  return {upload(columns), upload(inverse)};
}

Buffer LatentHeads::select(const Tensor& in, const Tensor& columns) const {
  Buffer out = context_.activation("latent heads", in.rows(), columns.cols());
  context_.backend.run(ops::SelectColumns{in, columns, out});
  return out;
}

}  // namespace lockstep
