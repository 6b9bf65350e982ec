#include "training/device/proof_step.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "training/device/attention_path.h"

namespace lockstep {
namespace {

class StandaloneOps {
 public:
  StandaloneOps(Backend& backend, const Config& config)
      : backend_(backend), spec_(config.model), dtype_(working_dtype(config)) {}

  /// The ops that ZeRO, chunks of tokens, checkpoints and monitors use.
  void move_values() {
    const Buffer wide = normal(DType::fp32, kRows, 40);
    const Buffer values = normal(dtype_, kRows, 40);
    backend_.run(ops::BiasDropoutAdd{.in = wide, .residual = wide, .out = wide});
    const Dropout dropout{.probability = 0.5, .seq_length = 2 * kRows};
    backend_.run(ops::BiasDropoutAdd{.in = values, .out = values, .dropout = dropout, .runs = {.length = 2, .gap = 2}});
    backend_.run(ops::Convert{values.slice_rows(0, 1), values.slice_rows(1, 1)});
    backend_.run(ops::Checksum{wide.flat(), zeros(DType::int64, 1, 1)});
    if (backend_.is_bitwise()) add_integers();
    backend_.run(ops::Summarize{values, zeros(DType::fp64, 1, ops::Summary::kFields)});
  }

  /// Generation's attention over a KV cache, and the rotary table, which training computes only once.
  void attend() {
    const Buffer keys = normal(dtype_, kRows, spec_.kv_channels);
    backend_.run(ops::DecodeAttention{.q = keys.slice_rows(0, 1),
                                      .k = keys,
                                      .v = keys,
                                      .out = zeros(dtype_, 1, keys.cols()),
                                      .head_size = keys.cols(),
                                      .soft_cap = static_cast<float>(spec_.attn_logit_softcapping)});
    if (spec_.has_learned_positions()) return;
    const RotarySpec rotary{spec_.rotary_channels(), spec_.rotary_base, spec_.rotary_scaling};
    const Buffer frequencies = zeros(DType::fp64, 1, rotary.channels / 2);
    backend_.upload(rotary.frequencies(kRows).data(), frequencies);
    backend_.run(ops::RotaryTable{zeros(DType::fp32, kRows, rotary.channels), frequencies, rotary.amplitude()});
  }

  /// Cross-entropy over a whole vocabulary and as a vocabulary-parallel shard, wide enough for every warp of a block.
  void cross_entropy() {
    constexpr int64_t kVocabulary = 9001;
    const Buffer labels = zeros(DType::int32, 1, 2);
    const Buffer stats = zeros(DType::fp32, 2, ops::LogitSummary::kFields);
    for (const bool is_whole : {true, false}) {
      const Buffer logits = normal(dtype_, 2, round_up(kVocabulary, 8));
      const ops::LogitShard shard{logits, labels, {0, kVocabulary}};
      if (!is_whole) backend_.run(ops::LogitStats{shard, stats});
      backend_.run(ops::CrossEntropy{.shard = shard,
                                     .stats = stats,
                                     .loss_sum = zeros(DType::fp64, 1, 1),
                                     .gradient = true,
                                     .computes_stats = is_whole});
    }
  }

  /// What DPO, a custom loss and distillation add to that.
  void weigh_and_distil() {
    constexpr int64_t kVocabulary = 9001;
    const Buffer labels = zeros(DType::int32, 1, 2);
    const Buffer logits = normal(dtype_, 2, round_up(kVocabulary, 8));
    const Buffer teacher = normal(dtype_, 2, logits.cols());
    const ops::LogitPair pair{{logits, labels, {0, kVocabulary}}, teacher, 2};
    const Buffer stats = zeros(DType::fp32, 2, ops::KlSummary::kFields);
    backend_.run(ops::PredictionStats{pair.student, zeros(DType::fp32, 2, ops::PredictionSummary::kFields)});
    backend_.run(ops::KlStats{pair, stats});
    backend_.run(ops::KlDivergence{pair, stats, zeros(DType::fp32, 1, 2), true, kVocabulary});
    backend_.run(ops::CrossEntropy{.shard = pair.student,
                                   .stats = zeros(DType::fp32, 2, ops::LogitSummary::kFields),
                                   .gradient = true,
                                   .computes_stats = true,
                                   .weights = normal(DType::fp32, 1, 2)});
  }

  /// The norm and its backward pass at the model's real width, which decides how a thread block divides a row.
  void normalize(int64_t width) {
    const Buffer x = normal(dtype_, kRows, width);
    const Buffer gain = normal(dtype_, 1, width);
    const Buffer stats = zeros(DType::fp32, kRows, 2);
    const Buffer d_out = normal(dtype_, kRows, width);
    backend_.run(ops::Norm{.kind = spec_.normalization,
                           .x = x,
                           .gain = gain,
                           .out = zeros(dtype_, kRows, width),
                           .stats = stats,
                           .epsilon = spec_.norm().epsilon});
    backend_.run(ops::NormBackward{.kind = spec_.normalization,
                                   .x = x,
                                   .stats = stats,
                                   .gain = gain,
                                   .d_out = d_out,
                                   .d_x = d_out,
                                   .d_gain = zeros(DType::fp32, 1, width)});
  }

  /// The embedding's backward pass has a separate kernel for tokens that occur many times.
  void embed_a_frequent_token() {
    constexpr int64_t kTokens = 300;
    backend_.run(
        ops::EmbedBackward{zeros(DType::int32, 1, kTokens), normal(dtype_, kTokens, 8), zeros(DType::fp32, 2, 8)});
  }

 private:
  static constexpr int64_t kRows = 8;

  void add_integers() {
    const Buffer bits = normal(DType::fp32, 2, 80);
    const Tensor integers(bits.data(), DType::int64, 2, 40);
    backend_.run(ops::AddIntegers{integers.slice_rows(0, 1), integers.slice_rows(1, 1)});
  }

  Buffer zeros(DType dtype, int64_t rows, int64_t cols) {
    return backend_.zeros({"proof", MemoryCategory::workspace}, dtype, rows, cols);
  }
  Buffer normal(DType dtype, int64_t rows, int64_t cols) {
    const Buffer wide = zeros(DType::fp32, rows, cols);
    Buffer values = zeros(dtype, rows, cols);
    backend_.run(ops::FillNormal{.out = wide, .key = {++seed_}, .deviation = 1, .index_stride = cols});
    backend_.run(ops::Convert{wide, values});
    return values;
  }

  Backend& backend_;
  ModelSpec spec_;
  DType dtype_;
  uint64_t seed_ = 0;
};

/// Keeps the kind of routing, and a dense layer if there are any.
void shrink_experts(ModelSpec& model) {
  MoeSpec& moe = model.moe;
  moe.num_experts = 8;
  moe.router_topk = 2;
  moe.router_num_groups = moe.router_num_groups > 1 ? 4 : 1;
  moe.router_group_topk = moe.router_num_groups > 1 ? 2 : 1;
  moe.ffn_hidden_size = 32;
  moe.shared_expert_intermediate_size = moe.shared_expert_intermediate_size > 0 ? 32 : 0;
  moe.layer_freq = {{1, 0}};
}

}  // namespace

Config small_config(Config config, Work work) {
  ModelConfig& model = config.model;
  const int64_t group = std::min<int64_t>(model.num_attention_heads / model.num_key_value_heads, 2);
  if (work == Work::inference && config.run.precision == Precision::fp8) config.run.precision = Precision::bf16;
  const int64_t multiple = config.run.precision == Precision::fp8 ? ops::kFp8Multiple : 1;
  model.num_layers = model.moe && model.has_dense_layers() ? 2 : 1;
  model.num_key_value_heads = multiple / std::gcd(multiple, model.kv_channels);
  model.num_attention_heads = model.num_key_value_heads * group;
  // Below these sizes, and with a few tokens, whole gradients cancel and leave only rounding to compare.
  model.hidden_size = std::clamp<int64_t>(model.hidden_size, 16, 64);
  model.ffn_hidden_size = std::clamp<int64_t>(model.ffn_hidden_size, 16, 96);
  if (model.moe) shrink_experts(model);
  model.q_lora_rank = model.q_lora_rank > 0 ? 32 : 0;
  model.kv_lora_rank = 32;
  model.vocab_size = 61;
  model.make_vocab_size_divisible_by = std::min<int64_t>(model.make_vocab_size_divisible_by, 8);
  model.padding_idx = std::min<int64_t>(model.padding_idx, 1);
  model.init_method_std = 1 / std::sqrt(model.hidden_size);  // for scores large enough that a wrong softmax shows
  model.embedding_init_method_std = model.residual_init_method_std = model.head_init_method_std = -1;

  const int64_t length = std::clamp<int64_t>(config.data.seq_length, 32, kShortestCudnnSequence);
  model.sliding_window = attention_shape(config).window > 0 ? ceil_div(length, 3) : 0;
  model.window_attn_skip_freq = {{1}};
  model.no_rope_freq = {{0}};
  model.attn_logit_softcapping = std::min(model.attn_logit_softcapping, 2.0);  // caps that these scores and logits meet
  model.final_logit_softcapping = std::min(model.final_logit_softcapping, 2.0);
  model.max_position_embeddings = config.data.seq_length = length;
  config.data.has_examples = mask_options(config).lists_documents();
  config.model.lora.targets = LoraSpec().targets;  // the config's may name layers that this model lacks
  config.model.lora.modules_to_save.clear();
  config.parallel = {};
  config.data.train.clear();  // custom data may have several sequences in a sample
  config.training = {
      .train_iters = 2, .global_batch_size = 1, .micro_batch_size = 1, .logit_z_loss = config.training.logit_z_loss};
  // An update is about a tenth of a weight, so that a wrong one shows.
  config.optimizer = {.type = config.optimizer.type,
                      .schedule = {.style = DecayStyle::constant, .peak = 0.01},
                      .loss_scale = {.initial = 256}};
  config.fp8.interval = 1;
  return config;
}

void append_small_sample(Batch& batch, const Config& config, uint64_t seed) {
  const int64_t length = config.data.seq_length;
  std::vector<int32_t> tokens(length + 1);
  for (int64_t i = 0; i <= length; ++i)
    tokens[i] = static_cast<int32_t>(RandomKey{seed}.draw(i).v[0] % config.model.vocab_size);
  const std::vector<int64_t> ends = config.data.has_examples ? std::vector{length / 4, length} : std::vector<int64_t>();
  append_sample(batch, std::span(tokens).first(length), std::span(tokens).subspan(1), mask_options(config), ends);
}

std::vector<Batch> small_batch(const Config& config, uint64_t seed) {
  Batch batch{.seq_length = config.data.seq_length};
  append_small_sample(batch, config, seed);
  return {batch};
}

void run_ops_outside_the_small_step(Backend& backend, const Config& config) {
  StandaloneOps standalone(backend, config);
  standalone.move_values();
  standalone.attend();
  standalone.cross_entropy();
  standalone.weigh_and_distil();
  standalone.normalize(std::max<int64_t>(config.model.hidden_size, 16));
  standalone.embed_a_frequent_token();
}

}  // namespace lockstep
