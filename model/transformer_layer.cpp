#include "model/transformer_layer.h"

namespace lockstep {
namespace {

std::string name_in(int64_t layer, const char* module) {
  return "model.layers." + std::to_string(layer) + "." + module;
}

/// The names are transformers'. There `post_attention_layernorm` is the MLP's pre-norm in Llama, but attention's
/// post-norm in the families that have one.
Branch::Names norms_of_the_mlp(const LayerSpec& spec, int64_t layer) {
  return {name_in(layer, spec.branch.post_norm ? "pre_feedforward_layernorm" : "post_attention_layernorm"),
          name_in(layer, "post_feedforward_layernorm")};
}

void release_gradients(Branch::Saved& saved) {
  saved.d_residual.reset();
  saved.d_block.reset();
}

}  // namespace

TransformerLayer::TransformerLayer(const ModelContext& context, const LayerSpec& spec, RotaryTables& rotary,
                                   int64_t index)
    : context_(context),
      has_parallel_branches_(spec.has_parallel_branches),
      unit_(context.table.begin_unit()),
      attention_branch_(context, spec.branch,
                        {name_in(index, "input_layernorm"), name_in(index, "post_attention_layernorm")}, index,
                        DropoutSite::attention_output),
      attention_(context, spec.attention, rotary, index, name_in(index, "self_attn")),
      mlp_branch_(context, spec.branch, norms_of_the_mlp(spec, index), index, DropoutSite::mlp_output) {
  if (spec.mixture) {
    mixture_ = std::make_unique<Mixture>(context, *spec.mixture, index, name_in(index, "mlp"));
  } else {
    mlp_ = std::make_unique<Mlp>(context, spec.mlp, name_in(index, "mlp"));
  }
}

Buffer TransformerLayer::forward(Buffer x, const Microbatch& batch, Saved& saved) const {
  // Attention. The residual and both blocks' inputs and outputs are [tokens / sp, hidden].
  saved.input = std::move(x);
  enter_attention(batch, saved, Linear::InputUse::forward);
  saved.middle = attention_.forward(attention_input(saved), batch, saved.attention);
  if (!attention_.qkv_projection().needs_input(saved.attention.qkv_projection))
    saved.attention_branch.pre_norm.output.reset();
  ops::BiasDropoutAdd add = attention_branch_.leave(saved.middle, attention_.output_projection().bias(), saved.input,
                                                    batch, saved.attention_branch);

  // The MLP. Attention's residual add is fused into its norm, if that reads the sum.
  if (has_parallel_branches_) context_.backend.run(std::exchange(add, {}));
  enter_mlp(add, batch, saved, Linear::InputUse::forward);
  Buffer y = mlp_ ? mlp_->forward(mlp_input(saved), batch, saved.mlp)
                  : mixture_->forward(mlp_input(saved), batch, saved.mixture);
  if (mlp_ && !mlp_->up().needs_input(saved.mlp.up)) saved.mlp_branch.pre_norm.output.reset();
  context_.backend.run(mlp_branch_.leave(y, context_.table.working(mlp_bias()), saved.middle, batch, saved.mlp_branch));
  if (has_parallel_branches_) saved.middle.reset();
  return y;
}

void TransformerLayer::drop(Saved& saved, Recompute recompute) {
  if (recompute == Recompute::full)
    saved = {.input = std::move(saved.input), .mixture = {.dispatcher = {std::move(saved.mixture.dispatcher.rounds)}}};
  if (recompute != Recompute::selective) return;
  for (Buffer* buffer :
       {&saved.attention_branch.pre_norm.output, &saved.mlp_branch.pre_norm.output, &saved.mlp.activated})
    buffer->reset();
  for (Linear::Saved* linear :
       {&saved.attention.qkv_projection, &saved.attention.output_projection, &saved.mlp.up, &saved.mlp.down})
    linear->input = {};
}

void TransformerLayer::restore(Saved& saved, const Microbatch& batch, Recompute recompute) const {
  if (recompute == Recompute::full) forward(std::move(saved.input), batch, saved);
  if (recompute != Recompute::selective) return;
  constexpr Linear::InputUse kUse = Linear::InputUse::weight_gradient;
  enter_attention(batch, saved, kUse);
  enter_mlp({}, batch, saved, kUse);
  if (mlp_) mlp_->activate(batch, saved.mlp, kUse);
}

Buffer TransformerLayer::backward_input(Buffer d_y, const Microbatch& batch, Saved& saved, WeightGradients when) const {
  Branch::Saved& of_mlp = saved.mlp_branch;
  Branch::Saved& of_attention = saved.attention_branch;
  // Without pre-norms the blocks read the residual itself, and so will weight gradients that are put off.
  const bool keeps_residual = !mlp_branch_.has_pre_norm() && when == WeightGradients::later;

  // The MLP. Every gradient in this function is [tokens / sp, hidden].
  of_mlp.d_residual = std::move(d_y);
  mlp_branch_.leave_backward(of_mlp.d_residual, batch, of_mlp);
  Buffer d_input = mlp_
                       ? mlp_->backward_input(mlp_input(saved), of_mlp.block_gradient(), batch, saved.mlp, when)
                       : mixture_->backward(mlp_input(saved), of_mlp.block_gradient(), batch, std::move(saved.mixture));
  if (when == WeightGradients::now) saved.mlp = {};
  of_attention.d_residual = mlp_branch_.enter_backward(mlp_source(saved), std::move(d_input), mlp_bias(), of_mlp);
  if (!keeps_residual) saved.middle.reset();

  // Attention. With parallel branches its output has not been through the MLP.
  if (has_parallel_branches_) attention_branch_.leave_backward(of_mlp.d_residual, batch, of_attention);
  if (!mlp_ || !mlp_->down().needs_gradient(saved.mlp.down)) release_gradients(of_mlp);
  if (!has_parallel_branches_) attention_branch_.leave_backward(of_attention.d_residual, batch, of_attention);
  const RowParallelLinear& output = attention_.output_projection();
  d_input =
      attention_.backward_input(attention_input(saved), of_attention.block_gradient(), batch, saved.attention, when);
  Buffer d_x = attention_branch_.enter_backward(saved.input, std::move(d_input), output.bias_slot(), of_attention);
  if (!keeps_residual) saved.input.reset();
  if (!output.needs_gradient(saved.attention.output_projection)) release_gradients(of_attention);
  return d_x;
}

void TransformerLayer::backward_weight(const Microbatch& batch, Saved& saved) const {
  if (mlp_) mlp_->backward_weight(mlp_input(saved), saved.mlp_branch.block_gradient(), batch, saved.mlp);
  attention_.backward_weight(attention_input(saved), saved.attention_branch.block_gradient(), batch, saved.attention);
}

void TransformerLayer::enter_attention(const Microbatch& batch, Saved& saved, Linear::InputUse use) const {
  const CastRequest request = attention_branch_.has_pre_norm() ? attention_.qkv_projection().request_residual(
                                                                     batch, saved.attention.qkv_projection, use)
                                                               : CastRequest();
  attention_branch_.enter(saved.input, {}, request, saved.attention_branch);
}

void TransformerLayer::enter_mlp(const ops::BiasDropoutAdd& add, const Microbatch& batch, Saved& saved,
                                 Linear::InputUse use) const {
  const CastRequest request =
      mlp_ && mlp_branch_.has_pre_norm() ? mlp_->up().request_residual(batch, saved.mlp.up, use) : CastRequest();
  mlp_branch_.enter(mlp_source(saved), add, request, saved.mlp_branch);
}

}  // namespace lockstep
