#include "training/megatron/flags.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>

namespace lockstep {
namespace {

constexpr std::string_view kDerived = MegatronFlag::kDerived;

constexpr auto kMegatronFlags = std::to_array<MegatronFlag>({
    {"num-layers", "model.num_layers"},
    {"hidden-size", "model.hidden_size"},
    {"ffn-hidden-size", "model.ffn_hidden_size"},
    {"num-attention-heads", "model.num_attention_heads"},
    {"kv-channels", "model.kv_channels"},
    {"normalization", "model.normalization"},
    {"norm-epsilon", "model.norm_epsilon"},
    {"position-embedding-type", "model.position_embedding_type"},
    {"rotary-base", "model.rotary_base"},
    {"rotary-percent", "model.rotary_percent"},
    {"hidden-dropout", "model.hidden_dropout"},
    {"attention-dropout", "model.attention_dropout"},
    {"init-method-std", "model.init_method_std"},
    {"embedding-init-method-std", "model.embedding_init_method_std"},
    {"make-vocab-size-divisible-by", "model.make_vocab_size_divisible_by"},
    {"vocab-size", "model.vocab_size"},
    {"no-rope-freq", "model.no_rope_freq"},
    {"window-attn-skip-freq", "model.window_attn_skip_freq"},
    {"num-experts", "model.num_experts"},
    {"moe-router-topk", "model.moe_router_topk"},
    {"moe-ffn-hidden-size", "model.moe_ffn_hidden_size"},
    {"moe-layer-freq", "model.moe_layer_freq"},
    {"moe-shared-expert-intermediate-size", "model.moe_shared_expert_intermediate_size"},
    {"moe-router-score-function", "model.moe_router_score_function"},
    {"moe-router-topk-scaling-factor", "model.moe_router_topk_scaling_factor"},
    {"moe-router-num-groups", "model.moe_router_num_groups"},
    {"moe-router-group-topk", "model.moe_router_group_topk"},
    {"moe-z-loss-coeff", "model.moe_z_loss_coeff"},
    {"q-lora-rank", "model.q_lora_rank"},
    {"kv-lora-rank", "model.kv_lora_rank"},
    {"qk-head-dim", "model.qk_head_dim"},
    {"qk-pos-emb-head-dim", "model.qk_pos_emb_head_dim"},
    {"v-head-dim", "model.v_head_dim"},
    {"softmax-type", "model.softmax_type"},
    {"moe-shared-expert-gate", "model.moe_shared_expert_gate", "true"},
    {"moe-router-pre-softmax", "model.moe_router_pre_softmax", "true"},
    {"moe-router-enable-expert-bias", "model.moe_router_enable_expert_bias", "true"},
    {"multi-latent-attention", "model.multi_latent_attention", "true"},
    {"moe-aux-loss-coeff", "model.moe_aux_loss_coeff", kDerived},
    {"moe-router-load-balancing-type", "model.moe_aux_loss_coeff", kDerived},
    {"moe-router-bias-update-rate", "model.moe_router_bias_update_rate", kDerived},
    {"expert-model-parallel-size", "parallel.expert"},
    {"seed", "run.seed"},
    {"exit-interval", "run.exit_interval"},
    {"exit-duration-in-mins", "run.exit_duration_in_mins"},
    {"distributed-timeout-minutes", "run.distributed_timeout_minutes"},
    {"seq-length", "data.seq_length"},
    {"global-batch-size", "training.global_batch_size"},
    {"micro-batch-size", "training.micro_batch_size"},
    {"train-iters", "training.train_iters"},
    {"train-samples", "training.train_samples"},
    {"train-tokens", "training.train_tokens"},
    {"eval-interval", "training.eval_interval"},
    {"rampup-batch-size", "training.rampup_batch_size"},
    {"recompute-num-layers", "training.recompute_num_layers"},
    {"lr", "optimizer.lr"},
    {"min-lr", "optimizer.min_lr"},
    {"weight-decay", "optimizer.weight_decay"},
    {"clip-grad", "optimizer.clip_grad"},
    {"lr-warmup-iters", "optimizer.lr_warmup_iters"},
    {"lr-warmup-fraction", "optimizer.lr_warmup_fraction"},
    {"lr-decay-iters", "optimizer.lr_decay_iters"},
    {"lr-wsd-decay-iters", "optimizer.lr_wsd_decay_iters"},
    {"adam-beta1", "optimizer.adam_beta1"},
    {"adam-beta2", "optimizer.adam_beta2"},
    {"adam-eps", "optimizer.adam_eps"},
    {"initial-loss-scale", "optimizer.initial_loss_scale"},
    {"min-loss-scale", "optimizer.min_loss_scale"},
    {"loss-scale-window", "optimizer.loss_scale_window"},
    {"hysteresis", "optimizer.hysteresis"},
    {"ddp-bucket-size", "parallel.ddp_bucket_size"},
    {"save-interval", "checkpoint.save_interval"},
    {"log-interval", "monitoring.log_interval"},
    {"qk-layernorm", "model.qk_layernorm", "true"},
    {"swiglu", "model.swiglu", "true"},
    {"squared-relu", "model.squared_relu", "true"},
    {"untie-embeddings-and-output-weights", "model.untie_embeddings_and_output_weights", "true"},
    {"add-qkv-bias", "model.add_qkv_bias", "true"},
    {"reset-position-ids", "data.reset_position_ids", "true"},
    {"reset-attention-mask", "data.reset_attention_mask", "true"},
    {"eod-mask-loss", "data.eod_mask_loss", "true"},
    {"sequence-parallel", "parallel.sequence_parallel", "true"},
    {"async-save", "checkpoint.async_save", "true"},
    {"encoder-num-layers", "model.num_layers"},
    {"encoder-seq-length", "data.seq_length"},
    {"layernorm-epsilon", "model.norm_epsilon"},
    {"tensor-model-parallel-size", "parallel.tensor"},
    {"pipeline-model-parallel-size", "parallel.pipeline"},
    {"context-parallel-size", "parallel.context"},
    {"save", "run.dir"},
    {"save-retain-interval", "checkpoint.keep_every"},
    {"fp8-format", "fp8.format"},
    {"fp8-recipe", "fp8.recipe"},
    {"fp8-margin", "fp8.margin"},
    {"fp8-interval", "fp8.interval"},
    {"fp8-amax-history-len", "fp8.amax_history_len"},
    {"fp8-amax-compute-algo", "fp8.amax_compute_algo"},
    {"recompute-granularity", "training.recompute"},
    {"recompute-activations", "training.recompute", "selective"},
    {"disable-bias-linear", "model.add_bias_linear", "false"},
    {"apply-layernorm-1p", "model.layernorm_zero_centered_gamma", "true"},
    {"use-rotary-position-embeddings", "model.position_embedding_type", "rope"},
    {"use-distributed-optimizer", "parallel.zero_stage", "1"},
    {"log-throughput", "monitoring.flops_convention", "megatron"},
    {"bf16", "run.precision", "bf16"},
    {"fp16", "run.precision", "fp16"},
    {"num-query-groups", "model.num_key_value_heads", kDerived},
    {"group-query-attention", "model.num_key_value_heads", kDerived},
    {"max-position-embeddings", "model.max_position_embeddings", kDerived},
    {"use-rope-scaling", "model.rope_original_length", kDerived},
    {"rope-scaling-factor", "model.rope_scaling_factor", kDerived},
    {"window-size", "model.sliding_window", kDerived},
    {"data-path", "data.train", kDerived},
    {"train-data-path", "data.train", kDerived},
    {"valid-data-path", "data.valid", kDerived},
    {"split", "data.split", kDerived},
    {"eval-iters", "training.eval_iters", kDerived},
    {"tokenizer-type", "data.tokenizer", kDerived},
    {"tokenizer-model", "data.tokenizer", kDerived},
    {"lr-decay-style", "optimizer.lr_decay_style", kDerived},
    {"lr-warmup-samples", "optimizer.lr_warmup_iters", kDerived},
    {"lr-decay-samples", "optimizer.lr_decay_iters", kDerived},
    {"lr-wsd-decay-samples", "optimizer.lr_wsd_decay_iters", kDerived},
    {"num-virtual-stages-per-pipeline-rank", "parallel.virtual_stages", kDerived},
    {"num-layers-per-virtual-pipeline-stage", "parallel.virtual_stages", kDerived},
    {"decoder-first-pipeline-num-layers", "parallel.stage_layers", kDerived},
    {"decoder-last-pipeline-num-layers", "parallel.stage_layers", kDerived},
    {"use-megatron-fsdp", "parallel.zero_stage", kDerived},
    {"data-parallel-sharding-strategy", "parallel.zero_stage", kDerived},
    {"recompute-method", "training.recompute_num_layers", kDerived},
    {"load", "run.dir", kDerived},
    {"finetune", "model.init_from", kDerived},
    {"pretrained-checkpoint", "model.init_from", kDerived},
    {"use-flash-attn"},
    {"accumulate-allreduce-grads-in-fp32"},
    {"calculate-per-token-loss"},
    {"use-cpu-initialization"},
    {"ckpt-format"},
    {"override-opt-param-scheduler"},
    {"exit-signal-handler"},
    {"log-params-norm"},
    {"log-num-zeros-in-grad"},
    {"timing-log-level"},
    {"overlap-grad-reduce"},
    {"overlap-param-gather"},
    {"tp-comm-overlap"},
    {"tensorboard-dir"},
    {"tensorboard-log-interval"},
    {"log-timers-to-tensorboard"},
    {"log-memory-to-tensorboard"},
    {"log-validation-ppl-to-tensorboard"},
    {"use-mcore-models"},
    {"transformer-impl"},
    {"attention-backend"},
    {"attention-softmax-in-fp32"},
    {"distributed-backend"},
    {"no-masked-softmax-fusion"},
    {"no-gradient-accumulation-fusion"},
    {"no-bias-gelu-fusion"},
    {"no-bias-dropout-fusion"},
    {"no-rope-fusion"},
    {"cross-entropy-loss-fusion"},
    {"num-workers"},
    {"data-cache-path"},
    {"no-create-attention-mask-in-dataloader"},
    {"no-mmap-bin-files"},
    {"manual-gc"},
    {"manual-gc-interval"},
    {"moe-grouped-gemm"},
    {"moe-permute-fusion"},
    {"moe-router-fusion"},
    {"moe-router-dtype"},
    {"moe-token-dispatcher-type"},
    {"moe-shared-expert-overlap"},
    {"overlap-moe-expert-parallel-comm"},
    {"moe-per-layer-logging"},

});

}  // namespace

const MegatronFlag* find_megatron_flag(std::string_view name) {
  std::string dashed(name);
  std::ranges::replace(dashed, '_', '-');
  const auto* found = std::ranges::find(kMegatronFlags, dashed, &MegatronFlag::name);
  return found == kMegatronFlags.end() ? nullptr : found;
}

std::string_view why_refused(std::string_view name) {
  const auto has = [&](std::string_view word) {
    return name.starts_with("moe") && name.find(word) != std::string_view::npos;
  };
  if (has("jitter")) return "Lockstep's routers have no jitter";
  if (has("capacity") || has("drop")) return "Lockstep drops no token, and so has no capacity factor";
  if (has("balancing") && has("type"))
    return "Lockstep's balance loss is always seq_aux_loss, because Sinkhorn and the other losses change with the "
           "layout";
  return {};
}

std::string hint_for_megatron_flag(std::string_view key) {
  key.remove_prefix(key.rfind('.') + 1);
  key.remove_prefix(std::min(key.find_first_not_of('-'), key.size()));
  if (const std::string_view reason = why_refused(key); !reason.empty()) return fmt::format("{}, so remove it", reason);
  const MegatronFlag* flag = find_megatron_flag(key);
  // A flag whose key has the same name is only under the wrong section, which the usual hint says.
  if (flag == nullptr || flag->key.substr(flag->key.find('.') + 1) == key) return "";
  if (flag->key.empty()) return fmt::format("Megatron-LM's --{} needs no key here, so remove it", flag->name);
  const bool has_value = !flag->value.empty() && flag->value != kDerived;
  return fmt::format("Megatron-LM's --{} is {}{}{} here. `lockstep import-megatron` converts a whole script",
                     flag->name, flag->key, has_value ? "=" : "", has_value ? flag->value : "");
}

}  // namespace lockstep
