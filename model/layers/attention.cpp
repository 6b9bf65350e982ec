#include "model/layers/attention.h"

#include "model/layers/weight_gradients.h"

namespace lockstep {
namespace {

/// This tensor rank's channels of K, and of V. With more tensor ranks than KV heads, neighbouring ranks get the same
/// head.
Extent kv_channels_of(const ModelContext& context, const AttentionSpec& spec) {
  const Axis tensor = context.groups.grid.tensor();
  const int copies = context.groups.kv_head->size();
  return Extent::split(spec.kv_heads * spec.head_size, {tensor.rank / copies, tensor.size / copies});
}

/// Each replica of a KV head serves other query heads, so its gradient is partial and needs an all-reduce.
Copies kv_copies_of(const ModelContext& context) { return {context.groups.kv_head.get(), true}; }

int64_t heads_in(const Extent& channels, const AttentionSpec& spec) { return channels.held.size() / spec.head_size; }

std::optional<QkNorm> qk_norm(const ModelContext& context, const AttentionSpec& spec, const std::string& name,
                              int64_t heads) {
  return spec.qk_norm ? std::make_optional<QkNorm>(context, spec, *spec.qk_norm, name, heads) : std::nullopt;
}

std::vector<Projection> projections_of(const ModelContext& context, const AttentionSpec& spec, const std::string& name,
                                       const Extent& q_channels, const Extent& kv_channels) {
  if (spec.latent) return LatentHeads::projections(context, spec.heads, *spec.latent, name);
  return {{name + ".q_proj", q_channels},
          {name + ".k_proj", kv_channels, kv_copies_of(context)},
          {name + ".v_proj", kv_channels, kv_copies_of(context)}};
}

/// Views of the three parts of a fused [tokens, Q | K | V] tensor.
struct Qkv {
  Tensor q;
  Tensor k;
  Tensor v;

  Qkv(const Tensor& all, int64_t q_width)
      : q(all.slice_cols(0, q_width)),
        k(all.slice_cols(q_width, (all.cols() - q_width) / 2)),
        v(all.slice_cols(q_width + k.cols(), k.cols())) {}
};

}  // namespace

Attention::Attention(const ModelContext& context, const AttentionSpec& spec, RotaryTables& rotary, int64_t layer,
                     const std::string& name)
    : context_(context),
      spec_(spec),
      rotary_(spec.rotary ? &rotary.get(*spec.rotary) : nullptr),
      layer_(layer),
      q_channels_(Extent::split(spec.heads * spec.head_size, context.groups.grid.tensor())),
      kv_channels_(kv_channels_of(context, spec)),
      qkv_(context, projections_of(context, spec, name, q_channels_, kv_channels_), context.spec.hidden_size,
           spec.qkv_bias),
      latent_(spec.latent ? std::make_unique<LatentHeads>(context, spec.heads, *spec.latent, name) : nullptr),
      q_norm_(qk_norm(context, spec, name + ".q_norm", spec.heads)),
      k_norm_(qk_norm(context, spec, name + ".k_norm", spec.kv_heads)),
      output_(context, name + ".o_proj", spec.heads * spec.value_size(), spec.output_bias),
      qkv_exchange_(context, *context.groups.context,
                    {heads_in(q_channels_, spec), heads_in(kv_channels_, spec), heads_in(kv_channels_, spec)},
                    spec.head_size),
      repeated_exchange_(context, *context.groups.context, std::vector(3, heads_in(q_channels_, spec)), spec.head_size),
      output_exchange_(context, *context.groups.context, {heads_in(q_channels_, spec)}, spec.head_size) {
  if (context.is_bitwise() && spec.kv_heads < spec.heads) grouped_.emplace(context, spec);
  if (!spec.has_sinks) return;
  sinks_ = context.table.declare({.name = name + ".sinks",
                                  .role = ParameterRole::vector,
                                  .cols = Extent::split(spec.heads, context.groups.grid.tensor()),
                                  .group = context.group_of(name)});
}

Buffer Attention::forward(const Tensor& x, const Microbatch& batch, Saved& saved) const {
  const int64_t head_size = spec_.head_size;
  saved.qkv = qkv_.forward(x, batch, saved.qkv_projection);  // [tokens, (heads + 2 × kv_heads) / tp × head_size]
  if (latent_) saved.qkv = latent_->forward(saved.qkv, batch, saved.latent);
  if (q_norm_ && k_norm_) {
    const Qkv projected(saved.qkv, q_channels_.held.size());
    saved.q_norm = q_norm_->forward(projected.q);
    saved.k_norm = k_norm_->forward(projected.k);
  }
  if (rotary_ != nullptr) rotary_->forward(qk_of(saved.qkv), head_size, batch);
  int64_t width = q_channels_.held.size();  // of Q and of the output: heads / tp × head_size
  if (batch.is_split_by_context()) {
    // Ulysses all-to-all: [tokens, Q | K | V] -> [tokens × cp, (Q | K | V) / cp].
    saved.qkv = qkv_exchange_.to_heads(saved.qkv);
    width /= context_.groups.context->size();
  }
  saved.attention_output = context_.activation("attention output", saved.qkv.rows(), width);
  saved.lse = context_.backend.allocate({"softmax statistics"}, DType::fp32, saved.qkv.rows(), width / head_size);

  // Generation: the new keys and values go into the KV cache, and after the prompt each query attends to the cache.
  KvCache* cache = batch.cache();
  const Tensor seen = cache != nullptr
                          ? cache->add(layer_, saved.qkv.slice_cols(width, saved.qkv.cols() - width), spec_.window)
                          : Tensor();
  if (cache != nullptr && cache->has_past()) {
    const Qkv past(seen, 0);
    context_.backend.run(ops::DecodeAttention{Qkv(saved.qkv, width).q, past.k, past.v, saved.attention_output,
                                              head_size, spec_.multiplier, spec_.soft_cap, saved.lse});
  } else {
    context_.backend.run(op_for(batch, saved, saved.attention_output));
  }
  if (sinks_) {
    context_.backend.run(ops::AttentionSinks{context_.table.working(own_sinks(batch, saved.lse.cols())),
                                             saved.attention_output, saved.lse});
  }
  // Ulysses all-to-all: [tokens × cp, heads / (tp × cp) × head_size] -> [tokens, heads / tp × head_size].
  if (batch.is_split_by_context()) saved.attention_output = output_exchange_.to_tokens(saved.attention_output);
  if (latent_) saved.attention_output = latent_->trim(saved.attention_output);
  return output_.forward(saved.attention_output, batch, saved.output_projection);  // [tokens / sp, hidden]
}

Buffer Attention::backward_input(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved,
                                 WeightGradients when) const {
  // [tokens / sp, hidden] -> [tokens, heads / tp × head_size]
  Buffer d_attention_output = output_.backward_input(saved.attention_output, d_y, batch, saved.output_projection, when);
  Buffer output_by_heads;  // made again rather than saved in both layouts
  if (latent_) {
    d_attention_output = latent_->pad(d_attention_output);
    output_by_heads = latent_->pad(saved.attention_output);
  }
  if (batch.is_split_by_context()) {
    // Two Ulysses all-to-alls, each to [tokens × cp, heads / (tp × cp) × head_size].
    d_attention_output = output_exchange_.to_heads(d_attention_output);
    output_by_heads = output_exchange_.to_heads(latent_ ? output_by_heads : saved.attention_output);
  }
  Buffer d_qkv =
      attend_backward(batch, saved, output_by_heads ? output_by_heads : saved.attention_output, d_attention_output);
  d_attention_output.reset();
  output_by_heads.reset();
  if (!output_.needs_input(saved.output_projection)) saved.attention_output.reset();
  saved.qkv.reset();
  saved.qkv = as_projected(std::move(d_qkv), batch);  // [tokens, Q | K | V]
  if (rotary_ != nullptr) rotary_->backward(qk_of(saved.qkv), spec_.head_size, batch);
  if (q_norm_ && k_norm_) {
    const Qkv d_projected(saved.qkv, q_channels_.held.size());
    q_norm_->backward(std::move(saved.q_norm), d_projected.q);
    k_norm_->backward(std::move(saved.k_norm), d_projected.k);
  }
  if (latent_) saved.qkv = latent_->backward(saved.qkv, batch, std::move(saved.latent));
  Buffer d_x = qkv_.backward_input(x, saved.qkv, batch, saved.qkv_projection, when);  // [tokens / sp, hidden]
  add_bias_gradient(context_, qkv_.bias_slot(), saved.qkv);
  if (!qkv_.needs_gradient(saved.qkv_projection)) saved.qkv.reset();
  return d_x;
}

Buffer Attention::attend_backward(const Microbatch& batch, const Saved& saved, const Tensor& out,
                                  const Tensor& d_out) const {
  const int64_t width = out.cols();
  ops::Attention forward = op_for(batch, saved, out);
  Buffer repeats;
  if (grouped_) {
    repeats = grouped_->repeat(saved.qkv.slice_cols(width, saved.qkv.cols() - width), width);
    forward.k = repeats.slice_cols(0, width);
    forward.v = repeats.slice_cols(width, width);
  }
  Buffer d_qkv = context_.activation("QKV gradient", out.rows(), width + 2 * forward.k.cols());
  const Qkv d(d_qkv, width);
  context_.backend.run(ops::AttentionBackward{forward, d_out, d.q, d.k, d.v});
  if (sinks_ && sinks_.group == ParameterGroup::trained) {
    const Slot own = own_sinks(batch, saved.lse.cols());
    const Buffer terms = context_.backend.allocate_like({"sinks' gradient"}, saved.lse);
    context_.backend.run(ops::AttentionSinks{context_.table.working(own), out, saved.lse, d_out, terms});
    add_bias_gradient(context_, own, terms);
  }
  return d_qkv;
}

Buffer Attention::as_projected(Buffer d_qkv, const Microbatch& batch) const {
  // Ulysses all-to-all: [tokens × cp, (Q | K | V) / cp] -> [tokens, Q | K | V].
  if (batch.is_split_by_context()) d_qkv = (grouped_ ? repeated_exchange_ : qkv_exchange_).to_tokens(d_qkv);
  if (!grouped_) return d_qkv;
  const int64_t q_width = q_channels_.held.size();
  const int64_t kv_width = 2 * kv_channels_.held.size();
  Buffer summed = context_.activation("QKV gradient", d_qkv.rows(), q_width + kv_width);
  context_.backend.run(ops::Convert{d_qkv.slice_cols(0, q_width), summed.slice_cols(0, q_width)});
  grouped_->sum(d_qkv.slice_cols(q_width, 2 * q_width), summed.slice_cols(q_width, kv_width));
  return summed;
}

void Attention::backward_weight(const Tensor& x, const Tensor& d_y, const Microbatch& batch, Saved& saved) const {
  output_.backward_weight(saved.attention_output, d_y, batch, saved.output_projection);
  qkv_.backward_weight(x, saved.qkv, batch, saved.qkv_projection);
}

Slot Attention::own_sinks(const Microbatch& batch, int64_t count) const {
  Slot own = sinks_;
  own.offset += batch.is_split_by_context() ? context_.groups.context->rank() * count : 0;
  own.cols = count;
  return own;
}

ops::Attention Attention::op_for(const Microbatch& batch, const Saved& saved, const Tensor& out) const {
  const Qkv qkv(saved.qkv, out.cols());
  // Attention dropout is keyed by a head's index in the whole model, so that no layout changes the mask.
  const int64_t of_earlier_ranks = batch.is_split_by_context() ? context_.groups.context->rank() * out.cols() : 0;
  return {.q = qkv.q,
          .k = qkv.k,
          .v = qkv.v,
          .first_visible = batch.first_visible(),
          .out = out,
          .lse = saved.lse,
          .seq_length = batch.seq_length(),
          .head_size = spec_.head_size,
          .dropout = batch.dropout(spec_.dropout, layer_, DropoutSite::attention_weights),
          .first_head = (q_channels_.held.begin + of_earlier_ranks) / spec_.head_size,
          .document_starts = batch.document_starts(),
          .window = spec_.window < batch.seq_length() ? spec_.window : 0,
          .longest_document = batch.longest_document(),
          .multiplier = spec_.multiplier,
          .soft_cap = spec_.soft_cap};
}

}  // namespace lockstep
