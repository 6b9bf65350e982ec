#include "training/commands/benchmark.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "core/system/stopwatch.h"
#include "core/text.h"
#include "monitoring/memory_report.h"
#include "monitoring/monitors/norms.h"
#include "monitoring/op_profile.h"
#include "training/commands/save_benchmark.h"
#include "training/config/field.h"
#include "training/config/parse.h"
#include "training/device/device.h"
#include "training/device/peak.h"
#include "training/monitors/reporter.h"
#include "training/weights/teacher.h"

namespace lockstep {
namespace {

constexpr int64_t kWarmUpSteps = 2;

struct Workload {
  std::string_view name;
  std::string_view model;
  int batch;
  int seq_length;
  int timed_steps;
};

constexpr std::array<Workload, 6> kWorkloads = {{
    {"tiny", "family: gpt2, num_layers: 4, hidden_size: 128, num_attention_heads: 4, vocab_size: 65", 12, 64, 50},
    {"gpt2-124m",
     "family: gpt2, num_layers: 12, hidden_size: 768, num_attention_heads: 12, vocab_size: 50257, "
     "max_position_embeddings: 1024",
     4, 256, 5},
    {"llama-135m",
     "num_layers: 30, hidden_size: 576, num_attention_heads: 9, num_key_value_heads: 3, ffn_hidden_size: 1536, "
     "vocab_size: 49152",
     2, 512, 5},
    {"llama-long",
     "num_layers: 4, hidden_size: 512, num_attention_heads: 8, num_key_value_heads: 2, ffn_hidden_size: 1408, "
     "vocab_size: 8192",
     2, 4096, 5},
    {"moe-small",
     "family: qwen3_moe, num_layers: 8, hidden_size: 512, num_attention_heads: 8, num_key_value_heads: 2, "
     "num_experts: 32, moe_router_topk: 4, moe_ffn_hidden_size: 384, vocab_size: 8192",
     4, 512, 5},
    {"qwen2.5-1.5b",
     "num_layers: 28, hidden_size: 1536, num_attention_heads: 12, num_key_value_heads: 2, ffn_hidden_size: 8960, "
     "vocab_size: 151936, add_qkv_bias: true, rotary_base: 1e6, norm_epsilon: 1e-6",
     8, 1024, 5},
}};

/// Profiles the ops in extra steps, apart from the timed ones, because timing an op needs a synchronisation with the
/// GPU.
void log_profile(Backend& backend, Trainer& trainer, std::span<const Batch> batches, int64_t steps, Log& log) {
  OpProfile profile;
  backend.observe_ops([&](const Op& op, double seconds) { profile.add(op, seconds); });
  const Stopwatch watch;
  for (int64_t step = 1; step <= steps; ++step) trainer.step(batches, step);
  const double seconds = watch.seconds();
  backend.observe_ops(nullptr);
  for (const std::string& line : profile.lines(steps, seconds)) log.info("{}", line);
}

/// Fails on a non-finite step, whose time would mislead: arithmetic on NaNs has another speed, and the update is
/// skipped. Collective over all ranks.
void require_a_finite_step(const StepResult& result, int64_t step, World& world) {
  together(world, [&] {
    if (std::isfinite(result.loss) && (std::isfinite(result.grad_norm) || result.scale_was_too_high)) return;
    fail("step {} has a loss of {:.4g} and a gradient norm of {:.4g}, so its time would mean nothing", step,
         result.loss, result.grad_norm);
  });
}

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names(kWorkloads.size());
  std::ranges::transform(kWorkloads, names.begin(), &Workload::name);
  return names;
}

Config workload_config(const std::string& name, std::span<const std::string> overrides) {
  const auto* workload = std::ranges::find(kWorkloads, name, &Workload::name);
  if (workload == kWorkloads.end()) refuse("unknown workload '{}'; choose {}", name, one_of(workload_names()));
  const std::string yaml = fmt::format(
      "model: {{{}, untie_embeddings_and_output_weights: false}}\n"
      "data: {{seq_length: {}}}\n"
      "training: {{global_batch_size: {}, train_iters: {}}}\n"
      "optimizer: {{lr: 1e-4, lr_decay_style: constant}}\n",
      workload->model, workload->seq_length, workload->batch, workload->timed_steps);
  Config config = parse_config(yaml, name, overrides);
  if (!config.is_given("model.vocab_size"))
    config.reject("model.vocab_size", "is needed: a benchmark has no tokenizer");
  return config;
}

std::vector<Metric> run_benchmark(Config config, const BenchmarkOptions& options, World& world, Log& log) {
  config.data.has_examples = options.document_length > 0;
  const std::optional<StoredTeacher> teacher = open_teacher(config, nullptr, std::nullopt, world, log);
  const Placement placement = start_device(config, world, log);
  Backend& backend = *placement.backend;
  RankContext rank(config, *placement.world, backend);
  Trainer trainer(rank);
  log_model_and_layout(rank, trainer.model(), log);
  if (teacher) teacher->load_into(trainer.objective(), world);
  const double peak_flops = find_device_peak(config, world, backend).flops;

  const MonitoringConfig& monitoring = config.monitoring;
  const Catalogue catalogue(trainer.model().context());
  std::vector<double> seconds;
  std::vector<double> norm_seconds;
  StepResult result;
  std::vector<Batch> batches;
  for (int64_t step = 1; step <= kWarmUpSteps + config.training.train_iters; ++step) {
    batches = random_batches(config, rank.batch_share(), options.document_length, step, options.lengths);
    const Stopwatch watch;
    const BatchTotals totals = trainer.compute_gradients(batches, step);
    // The norm monitor runs on every step here, to be timed. Its cost is then spread over its interval.
    if (monitoring.norms != NormScope::none) {
      backend.wait();
      const Stopwatch own;
      norm_metrics(trainer.parameters(), catalogue, monitoring.norms, trainer.loss_scale(), world);
      norm_seconds.push_back(own.seconds());
    }
    result = trainer.apply_update(totals, step);
    if (step > kWarmUpSteps) seconds.push_back(watch.seconds() - (norm_seconds.empty() ? 0 : norm_seconds.back()));
    require_a_finite_step(result, step, world);
  }

  const double for_norms =
      norm_seconds.empty() ? 0 : median(norm_seconds) / static_cast<double>(monitoring.norms_interval);
  const Throughput rates = FlopsCounter(config).throughput(result.batch, median(seconds) + for_norms);
  const MemoryReport memory(world, rank.grid, backend);
  for (const std::string& line : memory.lines()) log.info("{}", line);
  log.info(
      "{}: {} tokens/s | {:.4g} s a step | {:.3g} TFLOP/s for each rank | MFU {:.1f}% | loss {:.4f} | peak RSS {:.0f} "
      "MiB",
      config.source, with_commas(std::llround(rates.tokens_per_second())), rates.seconds,
      rates.tflops_per_device(world.size()), 100 * rates.mfu(world.size(), peak_flops), result.loss,
      memory.peak_resident_mib());

  std::vector<Metric> metrics = {{"workload", config.source},
                                 {"dtype", std::string(precision_name(config))},
                                 {"device", backend.info().description},
                                 {"ranks", int64_t{world.size()}},
                                 {"loss", result.loss},
                                 {"step_seconds", rates.seconds}};
  for (const Metric& rate : rates.metrics(world.size(), peak_flops)) metrics.push_back(rate);
  metrics.push_back({"memory_max_allocated_mb", memory.max_allocated_mib()});
  metrics.push_back({"peak_rss_mb", static_cast<int64_t>(memory.peak_resident_mib())});
  if (for_norms > 0) {
    log.info("the norm monitor takes {:.3g} s, which at an interval of {} is {:.2f}% of the time", median(norm_seconds),
             count_of(monitoring.norms_interval, "step"), 100 * for_norms / rates.seconds);
    metrics.push_back({"norms_share", for_norms / rates.seconds});
  }
  if (options.profile) log_profile(backend, trainer, batches, config.training.train_iters, log);
  if (options.save_in.empty()) return metrics;
  for (const Metric& figure : run_save_benchmark(rank, trainer, options.save_in, log)) metrics.push_back(figure);
  return metrics;
}

}  // namespace lockstep
