#include "training/config/schema.h"

#include <algorithm>
#include <set>

#include "training/config/key_table.h"

namespace lockstep {
namespace {

using namespace fields;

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

std::vector<Key> data_keys(DataConfig& data, const Applicability& without_dpo) {
  return {
      with(kOutsideStep | kHostPath, {"data.train", datasets(data.train),
                                      "A dataset's prefix; or a file, a folder or a pattern of text, JSON, Parquet or "
                                      "Arrow; or several, to blend.",
                                      kRequired}),
      with(kOutsideStep | kHostPath,
           {"data.valid", datasets(data.valid), "The same, for validation. Each gets a loss of its own."}),
      with(kOutsideStep, {"data.split", two_weights(data.split),
                          "Instead of `valid`: the shares of `train`'s first tokens, for training, and of its last, "
                          "for validation. Instruction examples are drawn whole."}),
      with(kOutsideStep | kHostPath,
           {"data.tokenizer", path(data.tokenizer), "`bytes`, a Hugging Face folder or a hub id.",
            "that of model.init_from, else of a prepared dataset, else bytes"}),
      with(kOutsideStep,
           {"data.skip_bad_records", flag(data.skip_bad_records), "Skip and count the records that cannot be used."}),
      with(kOutsideStep,
           {"data.separator", text(data.separator),
            "The text that ends a document in a text file; `\\n` and `\\t` are understood. Without it a file is one "
            "document."}),
      with(kOutsideStep, {"data.text_key", text(data.text_key), "The field of a record that holds the document."}),
      with(kOutsideStep, {"data.columns", renames(data.columns, "{question: prompt, answer: completion}"),
                          "Renames the fields of records, or to `role` and `content` those of messages."}),
      with(kOutsideStep,
           {"data.roles", renames(data.roles, "{customer: user, agent: assistant}"), "Renames the roles of messages."}),
      with(kOutsideStep | kInherited, {"data.add_tokens", names(data.add_tokens, "[<tool>, </tool>]"),
                                       "Special tokens to add to the tokenizer. The model gets rows for them."}),
      with(kOutsideStep, {"data.overlong", choice(data.overlong, {"drop", "truncate", "error"}),
                          "What becomes of an instruction example or a preference pair that is longer than a sample."}),
      {"data.seq_length", integer(data.seq_length, 1, kLongestSequence),
       "Tokens in a sample; under DPO, in the prompt with either completion.", kRequired},
      with(kOutsideStep,
           {"data.eod_token", integer(data.eod_token, 0, kLargestId),
            "The id that ends a document, for the three switches below. There is a warning if the data disagrees.",
            "that of each dataset's tokenizer"}),
      with(kOutsideStep, {"data.reset_position_ids", flag(data.reset_position_ids),
                          "Positions restart at 0 with each document.", "", without_dpo}),
      with(kOutsideStep, {"data.reset_attention_mask", flag(data.reset_attention_mask),
                          "A token sees only its own document.", "", without_dpo}),
      with(kOutsideStep, {"data.eod_mask_loss", flag(data.eod_mask_loss),
                          "No loss where the input is the end-of-document token.", "", without_dpo}),
  };
}

std::vector<Key> training_keys(Config& config, const Applicability& without_dpo) {
  TrainingConfig& training = config.training;
  const Applicability validates{config.data.has_validation(), "with data.valid or data.split"};
  return {
      {"training.train_iters",
       integer(training.train_iters, 1, kLargestId),
       "Steps. One of the next three keys can take its place.",
       kRequired,
       {training.counts_steps(), "without train_epochs, train_samples and train_tokens"}},
      with(kOutsideStep, {"training.train_epochs", number(training.train_epochs, {0, 1e9, false}),
                          "Passes over the training data, rounded up to a whole step."}),
      with(kOutsideStep,
           {"training.train_samples", integer(training.train_samples, 1), "Samples, rounded up in the same way."}),
      with(kOutsideStep, {"training.train_tokens", integer(training.train_tokens, 1),
                          "Tokens, with any padding, rounded up in the same way.", "", without_dpo}),
      {"training.global_batch_size", integer(training.global_batch_size, 1, 1 << 24),
       "Samples in a step, over all ranks. Under DPO a sample is a pair.", kRequired},
      {"training.micro_batch_size", integer(training.micro_batch_size, 1, 1 << 24),
       "Samples that a rank works on at a time. It changes speed and memory, never the training.",
       "the largest of up to 8192 tokens (DPO on a CPU: 2048) that leaves a pipeline two microbatches a stage"},
      {"training.objective", choice(training.objective, {"cross_entropy", "dpo", "distill", "custom"}),
       "The loss: next-token prediction, direct preference optimisation, or distillation from a teacher. The library "
       "sets `custom` for a loss of its caller's."},
      {"training.logit_z_loss",
       number(training.logit_z_loss, {.high = 1, .includes_high = true}),
       "The weight of the logits' z-loss, the mean of logsumexp(logits)², which keeps them from drifting. 1e-4 is "
       "usual.",
       "",
       {training.objective == ObjectiveKind::cross_entropy, "with training.objective cross_entropy"}},
      with(kOutsideStep, {"training.eval_interval", integer(training.eval_interval, 1),
                          "Steps between evaluations; one also follows the last step.",
                          "1000, or with train_epochs at most an epoch", validates}),
      with(kOutsideStep,
           {"training.eval_iters", integer(training.eval_iters, 1, kLargestId),
            "Global batches in an evaluation, at most. The samples are the same every time.", "", validates}),
      with(kOutsideStep, {"training.early_stopping_patience", integer(training.early_stopping_patience, 1),
                          "The run finishes after this many evaluations in a row without a new lowest validation loss.",
                          "", validates}),
      with(kOutsideStep, {"training.skip_iters", steps(training.skip_iters),
                          "Steps that use up their batch without training on it."}),
      with(kOutsideStep,
           {"training.divergence_patience",
            integer(training.divergence_patience, 2, kLargestId),
            "A loss that stays far too high for this many steps, without healing, ends the run as failed.",
            "",
            {!config.has_a_custom_loss(), "with a built-in loss"}}),
      with(kOutsideStep,
           {"training.rampup_batch_size", ramp(training.batch_ramp, "[32, 32, 1e6]"),
            "[start, increment, samples]: the batch grows to `global_batch_size` over that many samples."}),
      with(kOutsideStep,
           {"training.seq_length_warmup", ramp(training.length_ramp, "[256, 128, 1000]"),
            "[start, increment, steps]: samples are cut short, and grow to `data.seq_length` over that many steps.", "",
            without_dpo}),
      {"training.recompute", choice(training.recompute, {"none", "selective", "full"}),
       "What layers drop and make again: the outputs of norms and the activation, or all but their input."},
      {"training.recompute_num_layers",
       integer(training.recompute_num_layers, 1, 4096),
       "Only the first so many layers of each stage recompute.",
       "all",
       {training.recompute != Recompute::none, "with training.recompute"}},
  };
}

std::vector<Key> objective_keys(Config& config) {
  DpoConfig& dpo = config.dpo;
  DistillConfig& distill = config.distill;
  const Applicability is_dpo{config.is_dpo(), "with training.objective dpo"};
  const Applicability distils{config.training.objective == ObjectiveKind::distill, "with training.objective distill"};
  return {
      {"dpo.beta", number(dpo.beta, {.low = 1e-6, .high = 1e6, .includes_high = true}),
       "A completion's reward is this times its log-probability less the reference's. A higher value keeps the model "
       "closer to the reference.",
       "", is_dpo},
      {"dpo.loss_type", choice(dpo.loss_type, {"sigmoid", "hinge", "ipo", "robust", "custom"}),
       "TRL's loss of that name. The library sets `custom` for a loss of its caller's.", "", is_dpo},
      {"dpo.label_smoothing",
       number(dpo.label_smoothing, {.high = 0.5}),
       "The share of the pairs that are taken to be labelled wrongly.",
       "",
       {is_dpo.holds && dpo.loss_type == DpoLoss::robust, "with dpo.loss_type robust"}},
      {"distill.teacher", path(distill.teacher),
       "A Hugging Face folder or hub id, a run or a checkpoint, with the student's vocabulary.", kRequired, distils},
      {"distill.temperature", number(distill.temperature, {.low = 1e-3, .high = 1e3, .includes_high = true}),
       "Divides both models' logits in the KL divergence, which is not multiplied by its square.", "", distils},
      {"distill.ratio", number(distill.ratio, {.high = 1, .includes_high = true}),
       "The loss is (1 − ratio) × cross entropy + ratio × KL(teacher ‖ student).", "", distils},
  };
}

std::vector<Key> optimizer_keys(OptimizerConfig& optimizer, const RunConfig& run) {
  LossScaleSettings& scale = optimizer.loss_scale;
  const Applicability fp16{run.precision == Precision::fp16, "with run.precision fp16"};
  LrSchedule& lr = optimizer.schedule;
  AdamWSettings& adamw = optimizer.adamw;
  ClipSettings& clipping = optimizer.clipping;
  const Applicability decays{lr.style != DecayStyle::constant, "with a rate that decays"};
  MuonSettings& muon = optimizer.muon;
  const Applicability is_muon{optimizer.type == OptimizerType::muon, "with optimizer.type muon"};
  return {
      {"optimizer.type", choice(optimizer.type, {"adamw", "muon"}),
       "`muon` takes the layers' matrices, and leaves the embeddings, the output head, routers and vectors to AdamW. A "
       "resume cannot change it."},
      {"optimizer.lr", number(lr.peak, kNonNegative), "The learning rate at the end of the warm-up.", kRequired},
      {"optimizer.min_lr", number(lr.floor, kNonNegative), "The rate at the end of the decay.", "", decays},
      {"optimizer.lr_decay_style", choice(lr.style, {"constant", "linear", "cosine", "wsd", "inverse_square_root"}),
       "How the rate falls after the warm-up."},
      {"optimizer.lr_warmup_iters",
       integer(lr.warmup_steps, 0),
       "Steps over which the rate rises linearly.",
       "",
       {optimizer.lr_warmup_fraction == 0, "without optimizer.lr_warmup_fraction"}},
      {"optimizer.lr_warmup_fraction", number(optimizer.lr_warmup_fraction, {0, 1, false, true}),
       "The same as a share of `lr_decay_iters`, rounded up."},
      {"optimizer.lr_decay_iters", integer(lr.decay_end, 1), "The step at which the decay ends.",
       "training.train_iters", decays},
      {"optimizer.lr_wsd_decay_iters",
       integer(lr.wsd_decay_steps, 1),
       "Steps of the final, linear fall.",
       "a tenth of lr_decay_iters",
       {lr.style == DecayStyle::wsd, "with the wsd style"}},
      {"optimizer.weight_decay", number(optimizer.weight_decay, kNonNegative), "Decoupled, and on matrices only."},
      {"optimizer.groups", optimizer_groups(optimizer.groups),
       "A factor on the rate, a weight decay or freezing, for the parameters that have one of `match` in their names. "
       "The first group that matches a parameter decides."},
      {"optimizer.adam_beta1", number(adamw.beta1, kBelowOne), "Decay of the gradients' running mean."},
      {"optimizer.adam_beta2", number(adamw.beta2, kBelowOne), "Decay of their squares' running mean."},
      {"optimizer.adam_eps", number(adamw.epsilon, kNormalFloat), "Added to the update's denominator."},
      {"optimizer.muon_momentum", number(muon.momentum, kBelowOne),
       "Decay of the running mean that Muon orthogonalises.", "", is_muon},
      {"optimizer.muon_nesterov",
       flag(muon.nesterov),
       "Nesterov's momentum: mix the step's gradient into that mean once more.",
       "",
       {is_muon.holds && muon.momentum > 0, "with optimizer.type muon, and a momentum above 0"}},
      {"optimizer.muon_num_ns_steps", integer(muon.newton_schulz_steps, 1, 99), "Steps of the Newton–Schulz iteration.",
       "", is_muon},
      {"optimizer.muon_scale_mode", choice(muon.scale_mode, {"match_rms_adamw", "original"}),
       "A matrix's step is multiplied by 0.2 × √max(outputs, inputs), with which AdamW's rate and decay carry over, or "
       "by "
       "√max(1, outputs / inputs).",
       "", is_muon},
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
      {"parallel.expert", integer(parallel.expert, 1, 1 << 14),
       "Ranks that share each layer's experts. It takes no further ranks, and must divide tensor × context × data."},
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
       "Train on while a copy in host memory is written. It takes up to 12 bytes a parameter, shared among the ranks."},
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
  const Applicability without_dpo{!config.is_dpo(), "with an objective other than dpo"};
  std::vector<Key> keys;
  for (const std::vector<Key>& section :
       {run_keys(config), model_keys(config.model), fp8_keys(config.fp8, config.run, config.parallel),
        data_keys(config.data, without_dpo), training_keys(config, without_dpo), objective_keys(config),
        optimizer_keys(config.optimizer, config.run), parallel_keys(config.parallel),
        all_with(kOutsideStep, checkpoint_keys(config.checkpoint)), monitoring_keys(config.monitoring),
        monitor_keys(config.monitoring), all_with(kOutsideStep, sample_keys(config.sample))}) {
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
