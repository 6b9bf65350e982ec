#include "training/config/layout.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/error.h"
#include "core/text.h"
#include "training/config/hints.h"
#include "training/config/resolve_experts.h"

namespace lockstep {
namespace {

constexpr int64_t kMostMicrobatchTokens = std::numeric_limits<int32_t>::max();

/// Names the heads that cannot be divided among `ranks` ranks, for a message. Empty if all divide.
std::string why_heads_do_not_divide(const ModelConfig& model, int64_t ranks) {
  const int64_t kv_heads = model.num_key_value_heads;
  if (model.num_attention_heads % ranks != 0) return "the " + count_of(model.num_attention_heads, "attention head");
  if (kv_heads % ranks != 0 && ranks % kv_heads != 0) return fmt::format("the {} KV heads", kv_heads);
  return {};
}

std::string why_indivisible(const ModelConfig& model, int64_t tensor) {
  std::string heads = why_heads_do_not_divide(model, tensor);
  if (!heads.empty()) return heads;
  const bool is_latent = model.multi_latent_attention;
  for (const auto& [owner, channels] :
       {std::pair("the MLP's ", model.has_dense_layers() ? model.ffn_hidden_size : 0),
        {"the shared expert's ", model.moe.shared_expert_intermediate_size},
        {"the latent query's ", is_latent ? model.q_lora_rank : 0},
        {"the latent and rotary key's ", is_latent ? model.kv_lora_rank + model.qk_pos_emb_head_dim : 0}}) {
    if (channels % tensor != 0) return owner + count_of(channels, "channel");
  }
  return {};
}

void check_grid(const Config& config, int ranks) {
  const int64_t tensor = config.parallel.tensor;
  const int64_t pipeline = config.parallel.pipeline;
  const int64_t context = config.parallel.context;
  const int64_t heads = config.model.num_attention_heads;
  const auto splits_model = [&](int64_t size) { return why_indivisible(config.model, size).empty(); };
  const auto splits_heads = [&](int64_t size) { return why_heads_do_not_divide(config.model, tensor * size).empty(); };
  if (!splits_model(tensor)) {
    config.reject(
        "parallel.tensor",
        fmt::format(
            "is {}, and {} cannot be divided among that many ranks; {} would work, on a multiple of as many ranks",
            tensor, why_indivisible(config.model, tensor), divisors_of(heads, splits_model)));
  }
  if (!splits_heads(context)) {
    config.reject("parallel.context",
                  fmt::format("is {}, and {} cannot be divided among tensor {} × context {} ranks; {} would work",
                              context, why_heads_do_not_divide(config.model, tensor * context), tensor, context,
                              divisors_of(heads, splits_heads)));
  }
  if (ranks % (tensor * pipeline * context) == 0) return;
  const auto [key, choices] = ranks % tensor != 0 ? std::pair("parallel.tensor", divisors_of(ranks, splits_model))
                              : ranks % (tensor * pipeline) != 0
                                  ? std::pair("parallel.pipeline", divisors_of(ranks / tensor))
                                  : std::pair("parallel.context", divisors_of(ranks / tensor / pipeline, splits_heads));
  config.reject(
      key, fmt::format("does not fit: tensor {} × pipeline {}{} does not divide the job's {} rank{}. Start {} ranks "
                       "(mpirun -np), or make it {}",
                       tensor, pipeline, context > 1 ? fmt::format(" × context {}", context) : "", ranks,
                       ranks == 1 ? "" : "s", multiples_near(ranks, tensor * pipeline * context), choices));
}

void check_gelu_epilogue(const Config& config) {
  const int64_t channels = config.model.ffn_hidden_size / config.parallel.tensor;
  if (config.run.gelu_epilogue && channels % 8 != 0) {
    config.reject("run.gelu_epilogue",
                  fmt::format("needs a multiple of 8 MLP channels on each tensor rank, but there are {}", channels));
  }
}

void check_stages(const Config& config) {
  const std::vector<int64_t>& counts = config.parallel.stage_layers;
  if (counts.empty()) return;
  const int64_t stages = config.parallel.pipeline * config.parallel.virtual_stages;
  if (std::ssize(counts) != stages) {
    config.reject("parallel.stage_layers",
                  fmt::format("has {}, but the pipeline has {} (parallel.pipeline × parallel.virtual_stages)",
                              count_of(std::ssize(counts), "count"), count_of(stages, "stage")));
  }
  if (const int64_t total = std::accumulate(counts.begin(), counts.end(), int64_t{0});
      total != config.model.num_layers) {
    config.reject("parallel.stage_layers", fmt::format("adds up to {}, but the model has {}", total,
                                                       count_of(config.model.num_layers, "layer")));
  }
}

/// Checks a ramp, and returns the greatest common divisor of all its sizes up to `target`.
int64_t gcd_of_ramp(const Config& config, std::string_view key, const Ramp& ramp, std::string_view target_key,
                    int64_t target) {
  if (!ramp) return target;
  if (ramp.start >= target)
    config.reject(key, fmt::format("starts at {}, which is not below {} {}", ramp.start, target_key, target));
  if ((target - ramp.start) % ramp.increment != 0) {
    config.reject(key, fmt::format("cannot reach {} {} from {} by increments of {}; {} would", target_key, target,
                                   ramp.start, ramp.increment, divisors_of(target - ramp.start)));
  }
  return std::gcd(ramp.start, ramp.increment);
}

/// The greatest common divisor, over all steps, of the number of samples that one data-parallel replica gets.
int64_t gcd_of_replica_batches(const Config& config, int64_t replicas) {
  const int64_t global = config.training.global_batch_size;
  if (global % replicas != 0) {
    config.reject("training.global_batch_size",
                  fmt::format("is {}, which does not divide among {} data-parallel replicas; {} would, and so would a "
                              "data-parallel size of {}",
                              global, replicas, multiples_near(global, replicas), divisors_of(global)));
  }
  const int64_t batch_gcd = gcd_of_ramp(config, "training.rampup_batch_size", config.training.batch_ramp,
                                        "training.global_batch_size", global);
  if (batch_gcd % replicas != 0) {
    config.reject("training.rampup_batch_size",
                  fmt::format("needs a start and an increment that divide among {} data-parallel replicas", replicas));
  }
  return batch_gcd / replicas;
}

/// A CPU has its full speed with far fewer tokens than a GPU, and then needs less memory. The other objectives keep the
/// larger default there, because another microbatch size would change the rounding of runs that resume.
int64_t default_microbatch_tokens(const Config& config) {
  return config.is_dpo() && config.run.device == Device::cpu ? 2048 : 8192;
}

void resolve_microbatch(Config& config, int64_t replicas) {
  const ParallelConfig& parallel = config.parallel;
  const int64_t global = config.training.global_batch_size;
  const int64_t length = config.data.seq_length;
  const int64_t batch_gcd = gcd_of_replica_batches(config, replicas);
  const int64_t length_gcd =
      gcd_of_ramp(config, "training.seq_length_warmup", config.training.length_ramp, "data.seq_length", length);
  const int64_t token_shards = parallel.context * (parallel.sequence_parallel ? parallel.tensor : 1);
  // The smallest microbatch size whose tokens divide among the context- and sequence-parallel ranks.
  const int64_t smallest = token_shards / std::gcd(token_shards, length_gcd);

  const int64_t sample_tokens = length * sequences_per_sample(config);
  int64_t& micro = config.training.micro_batch_size;
  if (!config.is_given("training.micro_batch_size")) {
    const int64_t wanted_count = parallel.pipeline == 1 ? 1 : 2 * parallel.pipeline;
    micro = std::max(std::min(global / replicas / wanted_count,
                              default_microbatch_tokens(config) * parallel.context / sample_tokens),
                     smallest);
    while (micro > 1 && (batch_gcd % micro != 0 || micro % smallest != 0)) --micro;
  }
  if (batch_gcd % micro != 0) {
    config.reject(
        "training.micro_batch_size",
        config.training.batch_ramp
            ? fmt::format(
                  "is {}, which does not divide a replica's samples all along training.rampup_batch_size; {} would",
                  micro, divisors_of(batch_gcd))
            : fmt::format("is {}, which does not divide a replica's {} (a global batch of {} over {}); {} would", micro,
                          count_of(batch_gcd, "sample"), global, count_of(replicas, "replica"),
                          divisors_of(batch_gcd)));
  }
  if (micro % smallest != 0) {
    config.reject(parallel.context > 1 ? "parallel.context" : "parallel.sequence_parallel",
                  fmt::format("divides a microbatch's tokens among {0} ranks, so training.micro_batch_size ({1}) × {2} "
                              "must be a multiple of {0}",
                              token_shards, micro,
                              config.training.length_ramp ? "every length of training.seq_length_warmup"
                                                          : fmt::format("data.seq_length ({})", length)));
  }
  if (micro > kMostMicrobatchTokens / sample_tokens) {
    config.reject("training.micro_batch_size",
                  fmt::format("is {}, but a microbatch is limited to {} tokens", micro, kMostMicrobatchTokens));
  }
}

}  // namespace

void resolve_layout(Config& config, int ranks) {
  check_grid(config, ranks);
  check_expert_ranks(config, ranks / config.parallel.pipeline);
  check_gelu_epilogue(config);
  check_stages(config);
  resolve_microbatch(config, ranks / (config.parallel.tensor * config.parallel.pipeline * config.parallel.context));
  if (!config.has_teacher()) return;
  with_context("for the teacher " + config.distill.teacher, [&] {
    const Config teacher = config_of_teacher(config);
    check_grid(teacher, ranks);
    check_expert_ranks(teacher, ranks / config.parallel.pipeline);
  });
}

}  // namespace lockstep
