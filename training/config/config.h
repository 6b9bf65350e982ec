// An experiment's settings. The initialisers here are the defaults; schema.cpp has each key's name, limits and help.
// A count of 0 or an empty text stands for "not given": required, derived later, or off.
#pragma once

#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "data/ingest/renames.h"
#include "data/masks.h"
#include "data/ramp.h"
#include "model/fp8/scaling.h"
#include "model/spec.h"
#include "monitoring/flops.h"
#include "monitoring/monitors/scopes.h"
#include "optim/adamw.h"
#include "optim/gradient_clipper.h"
#include "optim/loss_scaler.h"
#include "optim/lr_schedule.h"
#include "optim/muon/muon.h"
#include "parallel/pipeline/schedule.h"
#include "training/config/dataset_entry.h"
#include "training/config/optimizer_group.h"

namespace lockstep {

enum class Device : std::uint8_t { automatic, cpu, cuda };
enum class Precision : std::uint8_t { automatic, fp32, bf16, fp16, fp8 };

struct RunConfig {
  std::string dir;
  std::string branch_from;
  int64_t seed = 1234;
  Device device = Device::automatic;
  Precision precision = Precision::automatic;
  bool bitwise = false;
  int64_t threads = 0;
  bool share_gpus = false;
  bool fused_attention = true;
  bool deterministic_attention = true;
  bool cuda_graphs = true;
  int64_t matmul_algorithm = 0;
  bool gelu_epilogue = false;
  std::string kill_switch_path;
  double exit_duration_in_mins = 0;
  int64_t exit_interval = 0;
  std::vector<std::string> resume_command;
  double distributed_timeout_minutes = 10;

  bool may_use_cudnn() const { return fused_attention && !bitwise; }
};

/// The model's architecture is in `ModelSpec`. The member here says where its weights come from.
struct ModelConfig : ModelSpec {
  std::string init_from;
};

/// What becomes of an instruction example that is longer than a sample.
enum class Overlong : std::uint8_t { drop, truncate, error };

struct DataConfig {
  std::vector<DatasetEntry> train;
  std::vector<DatasetEntry> valid;
  std::string tokenizer;
  bool skip_bad_records = false;
  std::vector<double> split;
  std::string separator;
  std::string text_key = "text";
  Renames columns;
  Renames roles;
  std::vector<std::string> add_tokens;
  Overlong overlong = Overlong::drop;
  int64_t seq_length = 0;
  int64_t eod_token = -1;
  bool reset_position_ids = false;
  bool reset_attention_mask = false;
  bool eod_mask_loss = false;
  bool has_examples = false;  ///< the data has fine-tuning examples; not a key, but set when the data is opened

  bool scores_the_tail = false;  ///< validation pads a text's last sample; not a key, but set by `eval`

  bool has_validation() const { return !valid.empty() || !split.empty(); }
};

/// `custom` stands for a loss that the library's caller gives, as it does in `DpoLoss`.
enum class ObjectiveKind : std::uint8_t { cross_entropy, dpo, distill, custom };
struct CustomLoss;

struct TrainingConfig {
  int64_t train_iters = 0;
  int64_t global_batch_size = 0;
  int64_t micro_batch_size = 0;
  ObjectiveKind objective = ObjectiveKind::cross_entropy;
  double logit_z_loss = 0;
  int64_t eval_interval = 1000;
  int64_t eval_iters = 100;
  std::vector<Range> skip_iters;
  int64_t divergence_patience = 200;
  int64_t early_stopping_patience = 0;
  Ramp batch_ramp;   ///< `training.rampup_batch_size`; its duration is in samples
  Ramp length_ramp;  ///< `training.seq_length_warmup`; its duration is in steps
  Recompute recompute = Recompute::none;
  int64_t recompute_num_layers = 0;
  // Other ways to give the run's length, which `settle_length` turns into `train_iters`.
  double train_epochs = 0;
  int64_t train_samples = 0;
  int64_t train_tokens = 0;
  std::shared_ptr<const CustomLoss> custom_loss = {};  ///< not a key

  bool counts_steps() const { return train_epochs == 0 && train_samples == 0 && train_tokens == 0; }
};

enum class DpoLoss : std::uint8_t { sigmoid, hinge, ipo, robust, custom };

struct DpoConfig {
  double beta = 0.1;
  DpoLoss loss_type = DpoLoss::sigmoid;
  double label_smoothing = 0;
};

struct DistillConfig {
  std::string teacher;
  double temperature = 1;
  double ratio = 0.5;
  ModelSpec model;  ///< the teacher's; not keys, but set when it is opened
};

enum class OptimizerType : std::uint8_t { adamw, muon };

struct OptimizerConfig {
  OptimizerType type = OptimizerType::adamw;
  LrSchedule schedule{.peak = -1};
  double weight_decay = 0.01;
  AdamWSettings adamw{.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8};
  MuonSettings muon;
  std::vector<OptimizerGroup> groups;
  ClipSettings clipping{.max_norm = 1.0, .norm_type = 2};
  int64_t max_skipped_steps = 10;
  LossScaleSettings loss_scale;
  double lr_warmup_fraction = 0;
};

struct ParallelConfig {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t context = 1;
  int64_t expert = 1;
  bool sequence_parallel = false;
  int64_t tensor_chunks = 0;  ///< 0: chosen for the device
  ScheduleKind schedule = ScheduleKind::one_f_one_b;
  int64_t virtual_stages = 1;
  std::vector<int64_t> stage_layers;
  int64_t zero_stage = 0;
  int64_t ddp_bucket_size = 10'000'000;
  bool overlap_communication = true;

  int64_t fewest_ranks() const { return std::lcm(tensor * context, expert) * pipeline; }
  /// The model chunks (virtual stages) on each rank. A pipeline of one rank has nothing to interleave.
  int64_t chunks() const { return pipeline > 1 ? virtual_stages : 1; }
};

/// `checkpoint.keep`, `keep_best` and `keep_every`. training/checkpoint/retention.h has the policy that uses them.
struct Retention {
  int64_t newest = 3;
  int64_t best = 1;
  int64_t every = -1;

  bool is_milestone(int64_t step) const { return every > 0 && step % every == 0; }
};

struct CheckpointConfig {
  int64_t save_interval = 1000;
  double save_interval_in_mins = 0;
  Retention retention;
  bool async_save = true;
  bool accept_new_data = false;
};

struct MonitoringConfig {
  int64_t log_interval = 10;
  int64_t memory_interval = 0;
  FlopsConvention flops_convention = FlopsConvention::model;
  double peak_tflops = 0;
  bool log_on_each_node = false;
  NormScope norms = NormScope::none;
  int64_t norms_interval = 0;
  std::vector<std::string> drift;
  int64_t drift_interval = 0;
  int64_t activation_interval = -1;
  int64_t fingerprint_interval = 0;
  FingerprintScope fingerprints = FingerprintScope::all;
  int64_t min_max_norm_interval = -1;
  double loss_spike_factor = 1.2;
  double grad_spike_factor = 4;
  bool tensorboard = true;
  std::vector<Range> trace_steps;
};

struct SampleConfig {
  int64_t tokens = 0;
  std::string prompt;
};

struct Config {
  RunConfig run;
  ModelConfig model;
  Fp8Recipe fp8;
  DataConfig data;
  TrainingConfig training;
  DpoConfig dpo;
  DistillConfig distill;
  OptimizerConfig optimizer;
  ParallelConfig parallel;
  CheckpointConfig checkpoint;
  MonitoringConfig monitoring;
  SampleConfig sample;

  std::string source;  ///< the config file's name
  /// For each key that was given, where: "FILE:LINE", or "command line" for an override.
  std::map<std::string, std::string, std::less<>> origins;

  bool is_dpo() const { return training.objective == ObjectiveKind::dpo; }
  bool has_a_custom_loss() const {
    return training.objective == ObjectiveKind::custom || (is_dpo() && dpo.loss_type == DpoLoss::custom);
  }
  /// Whether the run distils, and its teacher has been opened.
  bool has_teacher() const { return training.objective == ObjectiveKind::distill && distill.model.num_layers > 0; }

  bool is_given(std::string_view key) const;
  /// Throws an InputError: where the key was given, the key, and then `problem`.
  [[noreturn]] void reject(std::string_view key, const std::string& problem) const;
};

// The functions below need a resolved config.

/// What `run.precision: auto` means on the resolved `run.device`.
Precision automatic_precision(const Config& config, bool has_bf16);
/// The type of activations and working weights. FP8 training uses bf16 outside its GEMMs.
DType working_dtype(const Config& config);
std::string_view precision_name(const Config& config);
MaskOptions mask_options(const Config& config);
/// 2 for a preference pair, and otherwise 1 unless the library's caller says so.
int64_t sequences_per_sample(const Config& config);
inline int64_t sequences_per_microbatch(const Config& config) {
  return config.training.micro_batch_size * sequences_per_sample(config);
}
/// The config under which the teacher runs: its own model, with the run's data, precision and layout.
Config config_of_teacher(const Config& config);

/// The grid of tensor, context, data and pipeline ranks, as seen from one place in the world.
Grid make_grid(const Config& config, Axis place);
/// The microbatches that each data-parallel replica accumulates in a step with the full global batch.
int64_t microbatches_per_step(const Config& config, int ranks);
/// The number of layers in each pipeline stage, virtual stages included, in the model's order.
std::vector<int64_t> layers_by_stage(const Config& config);
/// How many layers use activation checkpointing (recompute) in a pipeline stage that has `layers` layers.
int64_t recomputed_layers(const Config& config, int64_t layers);
bool is_evaluation_due(const Config& config, int64_t step);
/// Whether the step is in `training.skip_iters`.
bool is_skipped(const Config& config, int64_t step);

/// The run's Philox key for one purpose, such as the order of the data.
RandomKey random_key(const Config& config, std::string_view purpose);
/// The keys from which a step's dropout, and a run's initial weights, are drawn.
RandomKey dropout_key(const Config& config, int64_t step);
RandomKey init_key(int64_t seed);

}  // namespace lockstep
