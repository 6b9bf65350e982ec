#include "training/config/schema.h"

#include <algorithm>
#include <set>

#include "model/families/family.h"

namespace lockstep {
namespace {

using namespace fields;

constexpr std::string_view kRequired = Key::kRequired;
constexpr Interval kNonNegative{};
constexpr Interval kPositive{.includes_low = false};
constexpr Interval kBelowOne{.high = 1};
constexpr Interval kNormalFloat{.low = 1e-30, .high = 1e30, .includes_high = true};
constexpr int64_t kLargestId = std::numeric_limits<int32_t>::max();
constexpr int64_t kLongestSequence = 1 << 24;

Key with(unsigned traits, Key key) {
  key.traits |= traits;
  return key;
}

std::vector<Key> all_with(unsigned traits, std::vector<Key> keys) {
  for (Key& key : keys) key.traits |= traits;
  return keys;
}

std::vector<Key> run_keys(Config& config) {
  RunConfig& run = config.run;
  // A LoRA adapter adds to a GEMM's output after the epilogue, and a recomputed GELU would not match the epilogue's bit
  // for bit.
  const Applicability plain_gelu{config.model.activation() == ops::ActivationKind::gelu &&
                                     run.precision != Precision::fp8 && !config.model.lora &&
                                     config.training.recompute != Recompute::selective && !run.bitwise,
                                 "with GELU, and without FP8, LoRA, selective recompute or run.bitwise"};
  const Applicability ordinary{!run.bitwise, "without run.bitwise"};
  return {
      with(kOutsideStep | kPerHost,
           {"run.dir", path(run.dir),
            "The folder for the checkpoints, the metrics, the status, the resolved config and the log.", kRequired}),
      with(kOutsideStep | kInherited | kHostPath, {"run.branch_from", path(run.branch_from),
                                                   "A run or a checkpoint that a new run goes on from, with its "
                                                   "weights, optimizer state, step and place in the "
                                                   "data."}),
      {"run.seed", integer(run.seed, 0), "Decides the initial weights, the order of the data and dropout."},
      {"run.device", choice(run.device, {"auto", "cpu", "cuda"}),
       "`auto` is cuda if every rank has a usable GPU; the log says what it chose and why."},
      {"run.precision", choice(run.precision, {"auto", "fp32", "bf16", "fp16", "fp8"}),
       "The type of activations and working weights. `auto` is bf16 where every rank's hardware has it, and a resume "
       "keeps what the run had. With run.bitwise it is fp32 on every CPU."},
      with(kInherited,
           {"run.bitwise", flag(run.bitwise),
            "The config and the data alone decide every bit: no layout, thread count or resume changes one. "
            "A resume keeps what the run had."}),
      with(kPerHost, {"run.threads", integer(run.threads, 1, 1024), "CPU threads for each rank.",
                      "OMP_NUM_THREADS, or the rank's share of the cores"}),
      {"run.share_gpus", flag(run.share_gpus),
       "Lets several ranks use one GPU, if a host has too few. They then talk through host memory, slowly."},
      {"run.fused_attention", flag(run.fused_attention),
       "On a GPU, use cuDNN's attention where it applies. `false` keeps to the portable kernels."},
      {"run.deterministic_attention", flag(run.deterministic_attention),
       "On a GPU, keep cuDNN to a backward pass that repeats bit for bit. `false` may be faster.", "", ordinary},
      {"run.cuda_graphs", flag(run.cuda_graphs),
       "On a GPU, replay the op sequences that repeat in each step as CUDA graphs. It changes no result."},
      {"run.matmul_algorithm", integer(run.matmul_algorithm, 0, 7),
       "On a GPU, which of the algorithms that cuBLASLt ranks for a shape to take; 0 is its favourite.", "", ordinary},
      {"run.gelu_epilogue", flag(run.gelu_epilogue),
       "In training, the MLP's GEMMs apply GELU and its gradient themselves, in cuBLASLt's epilogues.", "", plain_gelu},
      with(kOutsideStep | kPerHost, {"run.kill_switch_path", path(run.kill_switch_path),
                                     "While this file exists, the run is stopped.", "STOP in run.dir"}),
      with(kOutsideStep | kPerHost, {"run.exit_duration_in_mins", number(run.exit_duration_in_mins, kPositive),
                                     "Save, stop and ask for a resume once the job has run this long."}),
      with(kOutsideStep,
           {"run.exit_interval", integer(run.exit_interval, 1), "Save and stop at every multiple of this step."}),
      with(kOutsideStep,
           {"run.resume_command", words(run.resume_command),
            "What rank 0 runs after SIGUSR1 or the time limit, unless a supervisor is in charge. No shell reads it."}),
      with(kOutsideStep, {"run.distributed_timeout_minutes", number(run.distributed_timeout_minutes, {.low = 0.001}),
                          "A rank that makes no progress for this long ends the job."}),
  };
}

std::vector<Key> shape_keys(ModelConfig& model) {
  const Applicability rope{model.position_embedding_type == PositionKind::rope, "with rotary positions"};
  const Applicability learned{!rope.holds, "with learned positions"};
  ops::RotaryScaling& scaling = model.rotary_scaling;
  const Applicability scaled{rope.holds && scaling.factor > 1, "with rope_scaling_factor"};
  const Applicability by_frequency{scaled.holds && scaling.original_length > 0, "with rope_original_length"};
  return {
      {"model.family", choice(model.family, preset_names()),
       "A preset for the norm, activation, positions, biases and tying; each is a key too."},
      {"model.num_layers", integer(model.num_layers, 1, 4096), "Transformer layers.", kRequired},
      {"model.hidden_size", integer(model.hidden_size, 1, 1 << 20), "Width of the residual stream.", kRequired},
      {"model.num_attention_heads", integer(model.num_attention_heads, 1, 1 << 14), "Query heads.", kRequired},
      {"model.num_key_value_heads", integer(model.num_key_value_heads, 1, 1 << 14),
       "KV heads; fewer than the query heads is grouped-query attention.", "num_attention_heads"},
      {"model.kv_channels", integer(model.kv_channels, 1, 1 << 12), "The size of a head.",
       "hidden_size / num_attention_heads"},
      {"model.squared_relu", flag(model.squared_relu),
       "An MLP without a gate, whose activation is max(x, 0)², instead of SwiGLU or GELU."},
      {"model.swiglu", flag(model.swiglu), "A gated SwiGLU MLP, instead of GELU (the tanh form).",
       "gpt2: false; llama: true, unless squared_relu"},
      {"model.ffn_hidden_size", integer(model.ffn_hidden_size, 1, 1 << 22), "Inner width of the MLP.",
       "4 × hidden_size; with swiglu 8/3 ×, down to a multiple of 64"},
      {"model.vocab_size", integer(model.vocab_size, 1, kLargestId),
       "Token ids run from 0 to one below this. Required for a dataset that other tools made.", "the tokenizer's"},
      {"model.normalization", choice(model.normalization, {"LayerNorm", "RMSNorm"}),
       "LayerNorm has a gain and a bias, RMSNorm a gain.", "gpt2: LayerNorm; llama: RMSNorm"},
      with(kTunable,
           {"model.norm_epsilon", number(model.norm_epsilon, kNormalFloat), "Added to the variance in every norm."}),
      {"model.position_embedding_type", choice(model.position_embedding_type, {"learned_absolute", "rope"}),
       "A learned table added to the embeddings, or rotary embeddings.", "gpt2: learned_absolute; llama: rope"},
      {"model.max_position_embeddings", integer(model.max_position_embeddings, 1, kLongestSequence),
       "Rows of the position table.", "data.seq_length", learned},
      {"model.rotary_percent", number(model.rotary_percent, {0, 1, false, true}),
       "The fraction of each head's channels that rotate, rounded down; it must come to an even number.", "", rope},
      with(kTunable, {"model.rotary_base", number(model.rotary_base, {.low = 1}), "The base of the rotary frequencies.",
                      "", rope}),
      with(kTunable, {"model.rope_scaling_factor", number(scaling.factor, {.low = 1}),
                      "Rotary frequencies are divided by this, for longer sequences.", "", rope}),
      with(kTunable,
           {"model.rope_original_length", integer(scaling.original_length, 1, kLongestSequence),
            "Llama 3's rule: only the frequencies that make few turns in this length are divided.", "", scaled}),
      with(kTunable, {"model.rope_low_freq_factor", number(scaling.low_turns, kPositive),
                      "Below this many turns, in full.", "", by_frequency}),
      with(kTunable, {"model.rope_high_freq_factor", number(scaling.high_turns, kPositive),
                      "Above this many, not at all.", "", by_frequency}),
      with(kTunable, {"model.sliding_window", integer(model.sliding_window, 0, kLargestId),
                      "The most tokens that a token attends to, itself included; 0 is all."}),
      {"model.qk_layernorm", flag(model.qk_layernorm), "Each head's queries and keys are normalised, as in Qwen3."},
  };
}

std::vector<Key> weight_keys(ModelConfig& model) {
  return {
      {"model.add_bias_linear", flag(model.add_bias_linear), "Biases in the linear layers, but for the output head.",
       "gpt2: true; llama: false"},
      {"model.add_qkv_bias", flag(model.add_qkv_bias), "Biases in the Q, K and V projections.", "add_bias_linear"},
      {"model.add_mlp_bias", flag(model.add_mlp_bias), "Biases in the MLP.", "add_bias_linear"},
      with(
          kTunable,
          {"model.padding_idx", integer(model.padding_idx, -1, kLargestId),
           "Looking this id up gives its embedding no gradient, as transformers does for `pad_token_id`; -1 is none."}),
      {"model.untie_embeddings_and_output_weights", flag(model.untie_embeddings_and_output_weights),
       "The output head has weights of its own.", "gpt2: false; llama: true"},
      {"model.embedding_multiplier", number(model.embedding_multiplier, kNormalFloat),
       "The embeddings are multiplied by this, as in Granite."},
      {"model.residual_multiplier", number(model.residual_multiplier, kNormalFloat),
       "The outputs of attention and of the MLP are multiplied by this before they join the residual stream."},
      {"model.attention_multiplier", number(model.attention_multiplier, kNormalFloat),
       "The factor on the attention scores.", "1 / √kv_channels"},
      {"model.logits_scaling", number(model.logits_scaling, kNormalFloat), "The logits are divided by this."},
  };
}

/// The keys in `model.` that do not change the function that given weights compute.
std::vector<Key> model_training_keys(ModelConfig& model) {
  return {
      with(kOutsideStep | kInherited | kHostPath, {"model.init_from", path(model.init_from),
                                                   "A Hugging Face folder or hub id, a run or a checkpoint, whose "
                                                   "weights a new run starts with. It supplies the "
                                                   "model's shape and tokenizer."}),
      {"model.make_vocab_size_divisible_by", integer(model.make_vocab_size_divisible_by, 1, 4096),
       "Each tensor rank's vocabulary is padded to a multiple of this, for speed. Padding never affects the training."},
      {"model.hidden_dropout", number(model.hidden_dropout, kBelowOne),
       "Dropout on the embeddings and before each residual add."},
      {"model.attention_dropout", number(model.attention_dropout, kBelowOne), "Dropout on the attention weights."},
      with(kOnlyAtStart,
           {"model.init_method_std",
            number(model.init_method_std, kNormalFloat),
            "Deviation of the initial weights; divided by √(2 × num_layers) for projections into the residual stream.",
            "",
            {model.init_from.empty(), "without model.init_from"}}),
  };
}

std::vector<Key> lora_keys(LoraSpec& lora) {
  const Applicability on{lora.rank > 0, "with lora.rank"};
  return {
      with(kAdapterShape, {"lora.rank", integer(lora.rank, 1, 1 << 14),
                           "Freezes the model, and trains adapters of this rank instead."}),
      with(kAdapterShape, {"lora.alpha", number(lora.alpha, kNormalFloat),
                           "An adapter's output is multiplied by alpha / rank.", "rank", on}),
      {"lora.dropout", number(lora.dropout, kBelowOne), "Dropout on an adapter's input.", "", on},
      with(kAdapterShape,
           {"lora.targets", names(lora.targets, "[q_proj, v_proj]"),
            "Ends of Hugging Face's module names. `all-linear` is every linear layer but `lm_head`.", "", on}),
  };
}

std::vector<Key> fp8_keys(Fp8Recipe& fp8, const RunConfig& run, const ParallelConfig& parallel) {
  const Applicability on{run.precision == Precision::fp8,
                         "with run.precision fp8, which any of these keys makes the default"};
  const Applicability delayed{on.holds && fp8.kind == Fp8RecipeKind::delayed,
                              "with run.precision fp8 and the delayed recipe"};
  return {
      {"fp8.recipe", choice(fp8.kind, {"delayed", "tensorwise"}),
       "A tensor's scale comes from its largest values in earlier steps, or from its own largest value.", "", on},
      {"fp8.format", choice(fp8.format, {"hybrid", "e4m3", "e5m2"}), "`hybrid` is E4M3, with E5M2 for gradients.", "",
       on},
      {"fp8.fast_accumulation",
       flag(fp8.fast_accumulation),
       "On a GPU, the forward GEMMs accumulate in less than fp32, which may be faster.",
       "",
       {on.holds && !run.bitwise, "with run.precision fp8, and without run.bitwise"}},
      {"fp8.cache_weights",
       flag(fp8.caches_weights),
       "Cast the weights once a step, and keep the copies: 2 more bytes for each. It changes no result.",
       "",
       {on.holds && parallel.zero_stage < 3 && !run.bitwise,
        "with run.precision fp8, below zero_stage 3, and without run.bitwise"}},
      {"fp8.margin", integer(fp8.margin, 0, 16), "Scales leave room for values this many powers of two larger.", "",
       delayed},
      {"fp8.interval", integer(fp8.interval, 1), "Steps between new scales.", "", delayed},
      {"fp8.amax_history_len", integer(fp8.history_length, 1, 4096), "Steps whose largest values are kept.", "",
       delayed},
      {"fp8.amax_compute_algo", choice(fp8.rule, {"most_recent", "max"}), "Which of them sets the scale.", "", delayed},
      {"fp8.reduce_amax",
       flag(fp8.shares_amax),
       "The ranks share their largest values. Without that the result depends on the layout.",
       "",
       {delayed.holds && !run.bitwise, "with run.precision fp8 and the delayed recipe, and without run.bitwise"}},
  };
}

std::vector<Key> data_keys(DataConfig& data) {
  return {
      with(kOutsideStep | kHostPath,
           {"data.train", datasets(data.train),
            "A dataset's prefix, a text file or a JSONL file; or several, to blend.", kRequired}),
      with(kOutsideStep | kHostPath,
           {"data.valid", datasets(data.valid), "The same, for validation. Each gets a loss of its own."}),
      with(
          kOutsideStep,
          {"data.split", two_weights(data.split),
           "Instead of `valid`: the shares of `train`'s first tokens, for training, and of its last, for validation."}),
      with(kOutsideStep | kHostPath,
           {"data.tokenizer", path(data.tokenizer), "`bytes`, a Hugging Face folder or a hub id.",
            "that of model.init_from, else of a prepared dataset, else bytes"}),
      with(kOutsideStep, {"data.skip_bad_records", flag(data.skip_bad_records),
                          "Skip and count the JSONL records that cannot be used."}),
      with(kOutsideStep,
           {"data.separator", text(data.separator),
            "The text that ends a document in a text file; `\\n` and `\\t` are understood. Without it a file is one "
            "document."}),
      with(kOutsideStep,
           {"data.text_key", text(data.text_key), "The field of a JSONL record that holds the document."}),
      {"data.seq_length", integer(data.seq_length, 1, kLongestSequence), "Tokens in a sample.", kRequired},
      with(kOutsideStep,
           {"data.eod_token", integer(data.eod_token, 0, kLargestId),
            "The id that ends a document, for the three switches below. There is a warning if the data disagrees.",
            "that of each dataset's tokenizer"}),
      with(kOutsideStep,
           {"data.reset_position_ids", flag(data.reset_position_ids), "Positions restart at 0 with each document."}),
      with(kOutsideStep,
           {"data.reset_attention_mask", flag(data.reset_attention_mask), "A token sees only its own document."}),
      with(kOutsideStep,
           {"data.eod_mask_loss", flag(data.eod_mask_loss), "No loss where the input is the end-of-document token."}),
  };
}

std::vector<Key> training_keys(TrainingConfig& training, const DataConfig& data) {
  const Applicability validates{data.has_validation(), "with data.valid or data.split"};
  return {
      {"training.train_iters", integer(training.train_iters, 1, kLargestId), "Steps.", kRequired},
      {"training.global_batch_size", integer(training.global_batch_size, 1, 1 << 24),
       "Samples in a step, over all ranks.", kRequired},
      {"training.micro_batch_size", integer(training.micro_batch_size, 1, 1 << 24),
       "Samples that a rank works on at a time. It changes speed and memory, never the training.",
       "the largest of up to 8192 tokens that leaves a pipeline two microbatches a stage"},
      with(kOutsideStep, {"training.eval_interval", integer(training.eval_interval, 1),
                          "Steps between evaluations; one also follows the last step.", "", validates}),
      with(kOutsideStep,
           {"training.eval_iters", integer(training.eval_iters, 1, kLargestId),
            "Global batches in an evaluation, at most. The samples are the same every time.", "", validates}),
      with(kOutsideStep, {"training.skip_iters", steps(training.skip_iters),
                          "Steps that use up their batch without training on it."}),
      with(kOutsideStep,
           {"training.divergence_patience", integer(training.divergence_patience, 2, kLargestId),
            "A loss that stays far too high for this many steps, without healing, ends the run as failed."}),
      with(kOutsideStep,
           {"training.rampup_batch_size", ramp(training.batch_ramp, "[32, 32, 1e6]"),
            "[start, increment, samples]: the batch grows to `global_batch_size` over that many samples."}),
      with(kOutsideStep,
           {"training.seq_length_warmup", ramp(training.length_ramp, "[256, 128, 1000]"),
            "[start, increment, steps]: samples are cut short, and grow to `data.seq_length` over that many steps."}),
      {"training.recompute", choice(training.recompute, {"none", "selective", "full"}),
       "What layers drop and make again: the outputs of norms and the activation, or all but their input."},
      {"training.recompute_num_layers",
       integer(training.recompute_num_layers, 1, 4096),
       "Only the first so many layers of each stage recompute.",
       "all",
       {training.recompute != Recompute::none, "with training.recompute"}},
  };
}

std::vector<Key> optimizer_keys(OptimizerConfig& optimizer, const RunConfig& run) {
  LossScaleSettings& scale = optimizer.loss_scale;
  const Applicability fp16{run.precision == Precision::fp16, "with run.precision fp16"};
  LrSchedule& lr = optimizer.schedule;
  AdamWSettings& adamw = optimizer.adamw;
  ClipSettings& clipping = optimizer.clipping;
  const Applicability decays{lr.style != DecayStyle::constant, "with a rate that decays"};
  return {
      {"optimizer.lr", number(lr.peak, kNonNegative), "The learning rate at the end of the warm-up.", kRequired},
      {"optimizer.min_lr", number(lr.floor, kNonNegative), "The rate at the end of the decay.", "", decays},
      {"optimizer.lr_decay_style", choice(lr.style, {"constant", "linear", "cosine", "wsd", "inverse_square_root"}),
       "How the rate falls after the warm-up."},
      {"optimizer.lr_warmup_iters", integer(lr.warmup_steps, 0), "Steps over which the rate rises linearly."},
      {"optimizer.lr_decay_iters", integer(lr.decay_end, 1), "The step at which the decay ends.",
       "training.train_iters", decays},
      {"optimizer.lr_wsd_decay_iters",
       integer(lr.wsd_decay_steps, 1),
       "Steps of the final, linear fall.",
       "a tenth of lr_decay_iters",
       {lr.style == DecayStyle::wsd, "with the wsd style"}},
      {"optimizer.weight_decay", number(adamw.weight_decay, kNonNegative), "Decoupled, and on matrices only."},
      {"optimizer.adam_beta1", number(adamw.beta1, kBelowOne), "Decay of the gradients' running mean."},
      {"optimizer.adam_beta2", number(adamw.beta2, kBelowOne), "Decay of their squares' running mean."},
      {"optimizer.adam_eps", number(adamw.epsilon, kNormalFloat), "Added to the update's denominator."},
      {"optimizer.clip_grad", number(clipping.max_norm, kNonNegative),
       "The largest gradient norm. 0 turns clipping off; the norm is still reported."},
      {"optimizer.clip_norm_type", number(clipping.norm_type, {.low = 1, .includes_high = true}),
       "The p of that norm."},
      with(kOutsideStep, {"optimizer.max_skipped_steps", integer(optimizer.max_skipped_steps, 1),
                          "A step whose gradient is not finite is skipped. This many in a row end the job."}),
      with(kOnlyAtStart, {"optimizer.initial_loss_scale", number(scale.initial, kNormalFloat),
                          "What the loss is multiplied by at the start of the run.", "", fp16}),
      {"optimizer.loss_scale_window", integer(scale.window, 1),
       "Steps without an overflow after which the scale doubles.", "", fp16},
      {"optimizer.hysteresis", integer(scale.hysteresis, 1),
       "From this overflow on, since the scale last doubled, each one halves it.", "", fp16},
      {"optimizer.min_loss_scale", number(scale.floor, kNormalFloat), "The scale's floor.", "", fp16},
  };
}

std::vector<Key> parallel_keys(ParallelConfig& parallel) {
  return {
      {"parallel.tensor", integer(parallel.tensor, 1, 1 << 14), "Ranks that share each layer's matrices."},
      {"parallel.pipeline", integer(parallel.pipeline, 1, 1 << 14),
       "Ranks that share the layers. The data-parallel size is ranks / (tensor × pipeline × context)."},
      {"parallel.context", integer(parallel.context, 1, 1 << 14),
       "Ranks that share each microbatch's tokens, and in attention its heads."},
      {"parallel.sequence_parallel", flag(parallel.sequence_parallel),
       "The tensor ranks share the tokens in norms, dropout and the residual stream."},
      {"parallel.tensor_chunks", integer(parallel.tensor_chunks, 1, 64),
       "The most chunks of tokens that the tensor ranks cut a microbatch into, so that one chunk's GEMM hides "
       "another's collective.",
       "on a GPU up to 4, of at least 4,096 tokens; on a CPU 1"},
      {"parallel.schedule", choice(parallel.schedule, {"1f1b", "gpipe", "interleaved", "zero_bubble"}),
       "The order of forward and backward passes."},
      {"parallel.virtual_stages",
       integer(parallel.virtual_stages, 1, 4096),
       "The chunks of layers (virtual pipeline stages) that each pipeline rank holds.",
       "",
       {parallel.schedule == ScheduleKind::interleaved, "with the interleaved schedule"}},
      {"parallel.stage_layers", counts(parallel.stage_layers),
       "The layers of each stage, virtual ones included, in the model's order.",
       "balanced by cost, the output head's included"},
      {"parallel.zero_stage", integer(parallel.zero_stage, 0, 3),
       "What the data × context ranks shard: 1 the optimizer's state, 2 the gradients too, 3 the weights too."},
      {"parallel.ddp_bucket_size",
       integer(parallel.ddp_bucket_size, 1),
       "Gradient elements that must be complete before their sum over the data-parallel ranks starts.",
       "",
       {parallel.zero_stage < 2, "below zero_stage 2"}},
      {"parallel.overlap_communication", flag(parallel.overlap_communication),
       "Collectives run beside computation. It changes the speed, and not one bit of the result."},
  };
}

std::vector<Key> checkpoint_keys(CheckpointConfig& checkpoint) {
  Retention& retention = checkpoint.retention;
  return {
      {"checkpoint.save_interval", integer(checkpoint.save_interval, 1),
       "Steps between saves. Every stop and the last step get one too."},
      {"checkpoint.save_interval_in_mins", number(checkpoint.save_interval_in_mins, kPositive),
       "Also save once this long has passed since the last save."},
      with(kInherited,
           {"checkpoint.keep", integer(retention.newest, 1),
            "The newest checkpoints that are kept. A resume that leaves out this key or the next two keeps the run's "
            "values."}),
      with(kInherited, {"checkpoint.keep_best", integer(retention.best, 0),
                        "The checkpoints with the lowest validation loss that are kept too."}),
      with(kInherited, {"checkpoint.keep_every", integer(retention.every, 0),
                        "Every multiple of this step is saved, and is never pruned; 0 is none."}),
      {"checkpoint.async_save", flag(checkpoint.async_save),
       "Train on while a copy in host memory is written. It takes 12 bytes a parameter, shared among the ranks."},
      {"checkpoint.accept_new_data", flag(checkpoint.accept_new_data),
       "Resume although the data, its split, the length or the seed has changed, from the new data's first sample."},
  };
}

std::vector<Key> monitoring_keys(MonitoringConfig& monitoring) {
  return {
      with(kOutsideStep,
           {"monitoring.log_interval", integer(monitoring.log_interval, 1),
            "Steps between lines of the log and of metrics.jsonl. The last step and evaluations always get one."}),
      with(kOutsideStep, {"monitoring.memory_interval", integer(monitoring.memory_interval, 1),
                          "Steps between memory reports. One always follows the first step."}),
      {"monitoring.flops_convention", choice(monitoring.flops_convention, {"model", "hardware", "megatron", "xtuner"}),
       "How `tflops_per_device` counts."},
      {"monitoring.peak_tflops", number(monitoring.peak_tflops, kPositive), "One device's peak, for `mfu`.",
       "measured at start"},
      with(kOutsideStep | kPerHost,
           {"monitoring.log_on_each_node", flag(monitoring.log_on_each_node),
            "The first rank of every host prints the log, not rank 0 alone.", "true if AZUREML_EXPERIMENT_ID is set"}),
      with(kOutsideStep, {"monitoring.tensorboard", flag(monitoring.tensorboard),
                          "Also write the metrics as TensorBoard event files, in `<run.dir>/tensorboard`."}),
      with(kOutsideStep,
           {"monitoring.trace_steps", steps(monitoring.trace_steps),
            "Steps whose timeline, of all ranks, is written for Perfetto or Chrome to `<run.dir>/traces`."}),
  };
}

std::vector<Key> monitor_keys(MonitoringConfig& monitoring) {
  const Applicability follows{!monitoring.drift.empty(), "with monitoring.drift"};
  return {
      {"monitoring.norms", choice(monitoring.norms, {"none", "all", "layer_norm_only"}),
       "Log the largest and the mean size of each parameter and its gradient; `layer_norm_only` keeps the norms and "
       "the embeddings."},
      {"monitoring.norms_interval",
       integer(monitoring.norms_interval, 1),
       "Steps between those.",
       "log_interval",
       {monitoring.norms != NormScope::none, "with monitoring.norms"}},
      with(kOutsideStep, {"monitoring.drift", names(monitoring.drift, "[q_proj, layers.0.]"),
                          "Follow the matrices, or their adapters, that have one of these in their names: their drift, "
                          "and their inputs "
                          "and outputs."}),
      with(kOutsideStep, {"monitoring.drift_interval", integer(monitoring.drift_interval, 1),
                          "Steps between measures of the drift.", "log_interval", follows}),
      with(kOutsideStep,
           {"monitoring.activation_interval", integer(monitoring.activation_interval, 0),
            "Steps between statistics of their inputs and outputs; 0 is never.", "log_interval", follows}),
      with(kOutsideStep, {"monitoring.fingerprint_interval", integer(monitoring.fingerprint_interval, 1),
                          "Steps between each rank's dumps of its shards' fingerprints, in `<run.dir>/fingerprints`."}),
      with(kOutsideStep, {"monitoring.fingerprints",
                          choice(monitoring.fingerprints, {"all", "embeddings"}),
                          "Which shards.",
                          "",
                          {monitoring.fingerprint_interval > 0, "with monitoring.fingerprint_interval"}}),
      with(kOutsideStep,
           {"monitoring.min_max_norm_interval", integer(monitoring.min_max_norm_interval, 0),
            "Steps between tables of the minimum, maximum and norm of all that the optimizers hold; 0 is never.",
            "fingerprint_interval"}),
      with(kOutsideStep,
           {"monitoring.loss_spike_factor", number(monitoring.loss_spike_factor, kNonNegative),
            "A loss this many times its running mean, and far outside its scatter, raises an alert; 0 is never."}),
      with(kOutsideStep, {"monitoring.grad_spike_factor", number(monitoring.grad_spike_factor, kNonNegative),
                          "The same for the gradient norm."}),
  };
}

std::vector<Key> sample_keys(SampleConfig& sample) {
  return {
      {"sample.tokens", integer(sample.tokens, 0, 1 << 20),
       "After the last step, print a greedy sample of up to this many tokens."},
      {"sample.prompt",
       text(sample.prompt),
       "The text that it continues.",
       "the start of a document",
       {sample.tokens > 0, "with sample.tokens"}},
  };
}

}  // namespace

std::vector<Key> keys_of(Config& config) {
  std::vector<Key> keys;
  for (const std::vector<Key>& section :
       {run_keys(config), all_with(kArchitecture, shape_keys(config.model)),
        all_with(kArchitecture, weight_keys(config.model)), model_training_keys(config.model),
        lora_keys(config.model.lora), fp8_keys(config.fp8, config.run, config.parallel), data_keys(config.data),
        training_keys(config.training, config.data), optimizer_keys(config.optimizer, config.run),
        parallel_keys(config.parallel), all_with(kOutsideStep, checkpoint_keys(config.checkpoint)),
        monitoring_keys(config.monitoring), monitor_keys(config.monitoring),
        all_with(kOutsideStep, sample_keys(config.sample))}) {
    keys.insert(keys.end(), section.begin(), section.end());
  }
  return keys;
}

bool is_key(std::string_view name) {
  static const std::set<std::string_view> names = [] {
    Config config;
    std::set<std::string_view> all;
    for (const Key& key : keys_of(config)) all.insert(key.name);
    return all;
  }();
  return names.contains(name);
}

}  // namespace lockstep
