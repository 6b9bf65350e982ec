#include "model/layer.h"

namespace lockstep {
namespace {

std::string name_in(int64_t layer, const char* module) {
  return "model.layers." + std::to_string(layer) + "." + module;
}

}  // namespace

Layer::Layer(const ModelContext& context, const Rotary& rotary, int64_t index)
    : context_(context),
      index_(index),
      unit_(context.table.begin_unit()),
      attention_norm_(context, name_in(index, "input_layernorm")),
      attention_(context, rotary, index, name_in(index, "self_attn")),
      mlp_norm_(context, name_in(index, "post_attention_layernorm")),
      mlp_(context, index, name_in(index, "mlp")) {}

Buffer Layer::forward(Buffer x, const Microbatch& batch, Saved& saved) const {
  saved.attention_norm = attention_norm_.forward(std::move(x));
  Buffer middle = attention_.forward(saved.attention_norm.output, batch, saved.attention);
  if (!attention_.needs_input()) saved.attention_norm.output.reset();
  const ops::BiasDropoutAdd add{.in = middle,
                                .bias = attention_.output_bias(),
                                .residual = saved.attention_norm.input,
                                .out = middle,
                                .dropout = dropout(batch, DropoutSite::attention_output)};

  saved.mlp_norm = mlp_norm_.forward(std::move(middle), add);
  Buffer y = mlp_.forward(saved.mlp_norm.output, batch, saved.mlp);
  if (!mlp_.needs_input()) saved.mlp_norm.output.reset();
  context_.backend.run(ops::BiasDropoutAdd{.in = y,
                                           .bias = mlp_.output_bias(),
                                           .residual = saved.mlp_norm.input,
                                           .out = y,
                                           .dropout = dropout(batch, DropoutSite::mlp_output)});
  return y;
}

void Layer::drop(Saved& saved, Recompute recompute) {
  if (recompute == Recompute::full) saved = {.attention_norm = {.input = std::move(saved.attention_norm.input)}};
  if (recompute != Recompute::selective) return;
  for (Buffer* buffer : {&saved.attention_norm.output, &saved.mlp_norm.output, &saved.mlp.activated}) buffer->reset();
}

void Layer::restore(Saved& saved, const Microbatch& batch, Recompute recompute) const {
  if (recompute == Recompute::full) forward(std::move(saved.attention_norm.input), batch, saved);
  if (recompute != Recompute::selective) return;
  saved.attention_norm = attention_norm_.forward(std::move(saved.attention_norm.input));
  saved.mlp_norm = mlp_norm_.forward(std::move(saved.mlp_norm.input));
  mlp_.activate(saved.mlp);
}

Buffer Layer::backward_input(Buffer d_y, const Microbatch& batch, Saved& saved, WeightGradients when) const {
  saved.d_mlp = add_gradient(std::move(d_y), dropout(batch, DropoutSite::mlp_output));
  Buffer d_normed = mlp_.backward_input(saved.mlp_norm.output, saved.d_mlp.branch(), batch, saved.mlp, when);
  if (when == WeightGradients::now) saved.mlp = {};
  Buffer d_middle = mlp_norm_.backward(saved.mlp_norm, std::move(d_normed), saved.d_mlp.stream);
  saved.mlp_norm.input.reset();

  saved.d_attention = add_gradient(std::move(d_middle), dropout(batch, DropoutSite::attention_output));
  d_normed =
      attention_.backward_input(saved.attention_norm.output, saved.d_attention.branch(), batch, saved.attention, when);
  Buffer d_x = attention_norm_.backward(saved.attention_norm, std::move(d_normed), saved.d_attention.stream);
  saved.attention_norm.input.reset();
  return d_x;
}

void Layer::backward_weight(const Microbatch& batch, const Saved& saved) const {
  mlp_.backward_weight(saved.mlp_norm.output, saved.d_mlp.branch(), batch, saved.mlp);
  attention_.backward_weight(saved.attention_norm.output, saved.d_attention.branch(), batch, saved.attention);
}

Dropout Layer::dropout(const Microbatch& batch, DropoutSite site) const {
  return batch.dropout(context_.spec.hidden_dropout, index_, site);
}

Layer::AddGradient Layer::add_gradient(Buffer stream, const Dropout& branch_dropout) const {
  AddGradient gradient{.stream = std::move(stream)};
  if (branch_dropout.active()) {
    gradient.dropped = context_.backend.allocate_like({"branch gradient"}, gradient.stream);
    context_.backend.run(
        ops::BiasDropoutAdd{.in = gradient.stream, .out = gradient.dropped, .dropout = branch_dropout});
  }
  return gradient;
}

}  // namespace lockstep
