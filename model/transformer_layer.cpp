#include "model/transformer_layer.h"

namespace lockstep {
namespace {

std::string name_in(int64_t layer, const char* module) {
  return "model.layers." + std::to_string(layer) + "." + module;
}

}  // namespace

TransformerLayer::TransformerLayer(const ModelContext& context, const LayerSpec& spec, RotaryTables& rotary,
                                   int64_t index)
    : context_(context),
      spec_(spec),
      index_(index),
      unit_(context.table.begin_unit()),
      attention_norm_(context, spec.attention_norm, name_in(index, "input_layernorm")),
      attention_(context, spec.attention, rotary, index, name_in(index, "self_attn")),
      mlp_norm_(context, spec.mlp_norm, name_in(index, "post_attention_layernorm")),
      mlp_(context, spec.mlp, name_in(index, "mlp")) {}

Buffer TransformerLayer::forward(Buffer x, const Microbatch& batch, Saved& saved) const {
  // Attention block. The residual and both blocks' inputs and outputs are [tokens / sp, hidden].
  normalize_for_attention(std::move(x), batch, saved, Linear::InputUse::forward);
  Buffer middle = attention_.forward(saved.attention_norm.output, batch, saved.attention);
  if (!attention_.qkv_projection().needs_input(saved.attention.qkv_projection)) saved.attention_norm.output.reset();
  const ops::BiasDropoutAdd add = as_residual_add({.in = middle,
                                                   .bias = attention_.output_projection().bias(),
                                                   .residual = saved.attention_norm.input,
                                                   .out = middle},
                                                  batch, DropoutSite::attention_output);

  // MLP block. Attention's bias, dropout and residual add are fused into its norm.
  normalize_for_mlp(std::move(middle), add, batch, saved, Linear::InputUse::forward);
  Buffer y = mlp_.forward(saved.mlp_norm.output, batch, saved.mlp);
  if (!mlp_.up().needs_input(saved.mlp.up)) saved.mlp_norm.output.reset();
  context_.backend.run(
      as_residual_add({.in = y, .bias = mlp_.down().bias(), .residual = saved.mlp_norm.input, .out = y}, batch,
                      DropoutSite::mlp_output));
  return y;
}

void TransformerLayer::drop(Saved& saved, Recompute recompute) {
  if (recompute == Recompute::full) saved = {.attention_norm = {.input = std::move(saved.attention_norm.input)}};
  if (recompute != Recompute::selective) return;
  for (Buffer* buffer : {&saved.attention_norm.output, &saved.mlp_norm.output, &saved.mlp.activated}) buffer->reset();
  for (Linear::Saved* linear :
       {&saved.attention.qkv_projection, &saved.attention.output_projection, &saved.mlp.up, &saved.mlp.down})
    linear->input = {};
}

void TransformerLayer::restore(Saved& saved, const Microbatch& batch, Recompute recompute) const {
  if (recompute == Recompute::full) forward(std::move(saved.attention_norm.input), batch, saved);
  if (recompute != Recompute::selective) return;
  constexpr Linear::InputUse kUse = Linear::InputUse::weight_gradient;
  normalize_for_attention(std::move(saved.attention_norm.input), batch, saved, kUse);
  normalize_for_mlp(std::move(saved.mlp_norm.input), {}, batch, saved, kUse);
  mlp_.activate(batch, saved.mlp, kUse);
}

Buffer TransformerLayer::backward_input(Buffer d_y, const Microbatch& batch, Saved& saved, WeightGradients when) const {
  // MLP block. Every gradient in this function is [tokens / sp, hidden].
  saved.d_mlp = residual_add_backward(std::move(d_y), batch, DropoutSite::mlp_output);
  Buffer d_normed = mlp_.backward_input(saved.mlp_norm.output, saved.d_mlp.branch(), batch, saved.mlp, when);
  if (when == WeightGradients::now) saved.mlp = {};
  // The norm's kernel also adds the residual's gradient, and sums the gradient of the down projection's bias.
  Buffer d_middle = mlp_norm_.backward(saved.mlp_norm, std::move(d_normed), saved.d_mlp.residual,
                                       {mlp_.down().bias_slot(), saved.d_mlp.branch()});
  saved.mlp_norm.input.reset();
  if (!mlp_.down().needs_gradient(saved.mlp.down)) saved.d_mlp = {};

  // Attention block, in the same three steps.
  const RowParallelLinear& output = attention_.output_projection();
  saved.d_attention = residual_add_backward(std::move(d_middle), batch, DropoutSite::attention_output);
  d_normed =
      attention_.backward_input(saved.attention_norm.output, saved.d_attention.branch(), batch, saved.attention, when);
  Buffer d_x = attention_norm_.backward(saved.attention_norm, std::move(d_normed), saved.d_attention.residual,
                                        {output.bias_slot(), saved.d_attention.branch()});
  saved.attention_norm.input.reset();
  if (!output.needs_gradient(saved.attention.output_projection)) saved.d_attention = {};
  return d_x;
}

void TransformerLayer::backward_weight(const Microbatch& batch, Saved& saved) const {
  mlp_.backward_weight(saved.mlp_norm.output, saved.d_mlp.branch(), batch, saved.mlp);
  attention_.backward_weight(saved.attention_norm.output, saved.d_attention.branch(), batch, saved.attention);
}

void TransformerLayer::normalize_for_attention(Buffer x, const Microbatch& batch, Saved& saved,
                                               Linear::InputUse use) const {
  const CastRequest request = attention_.qkv_projection().request_residual(batch, saved.attention.qkv_projection, use);
  saved.attention_norm = attention_norm_.forward(std::move(x), {}, request);
}

void TransformerLayer::normalize_for_mlp(Buffer x, const ops::BiasDropoutAdd& add, const Microbatch& batch,
                                         Saved& saved, Linear::InputUse use) const {
  saved.mlp_norm = mlp_norm_.forward(std::move(x), add, mlp_.up().request_residual(batch, saved.mlp.up, use));
}

ops::BiasDropoutAdd TransformerLayer::as_residual_add(ops::BiasDropoutAdd op, const Microbatch& batch,
                                                      DropoutSite site) const {
  op.dropout = batch.dropout(spec_.residual_dropout, index_, site);
  op.scale = spec_.residual_multiplier;
  op.runs = batch.residual_runs();
  return op;
}

TransformerLayer::ResidualGradient TransformerLayer::residual_add_backward(Buffer residual, const Microbatch& batch,
                                                                           DropoutSite site) const {
  ResidualGradient gradient{.residual = std::move(residual)};
  if (ops::BiasDropoutAdd op = as_residual_add({.in = gradient.residual}, batch, site);
      op.dropout.active() || op.scale != 1) {
    op.out = gradient.dropped = context_.backend.allocate_like({"branch gradient"}, gradient.residual);
    context_.backend.run(op);
  }
  return gradient;
}

}  // namespace lockstep
