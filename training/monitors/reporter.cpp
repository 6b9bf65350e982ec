#include "training/monitors/reporter.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "model/hugging_face/config.h"
#include "monitoring/memory_report.h"
#include "monitoring/phase_times.h"
#include "training/config/update_rules.h"
#include "training/device/device.h"
#include "training/monitors/routing.h"

namespace lockstep {
namespace {

constexpr double kSecondsBetweenStatuses = 5;  // each write of status.json waits for the disk

void append(std::vector<Metric>& line, std::vector<Metric> more) { std::ranges::move(more, std::back_inserter(line)); }

/// Says which parameters train how, unless AdamW takes them all.
void log_optimizer(const Config& config, const Inventory& model, Log& log) {
  const ElementsByMethod elements = count_by_method(config, model);
  if (elements.muon == 0 && elements.frozen == 0) return;
  log.info("optimizer: {}AdamW for {} parameters{}",
           elements.muon > 0 ? fmt::format("Muon for {} and ", with_commas(elements.muon)) : "",
           with_commas(elements.adamw),
           elements.frozen > 0 ? fmt::format("; optimizer.groups freezes {}", with_commas(elements.frozen)) : "");
}

}  // namespace

Reporter::Reporter(RankContext& rank, const RunData& data, RunFolder& folder, Log& log, const Counters& counters,
                   double peak_flops)
    : config_(rank.config),
      world_(rank.world),
      log_(log),
      folder_(folder),
      backend_(rank.backend),
      timeline_(rank.timeline),
      grid_(rank.grid),
      flops_(rank.config),
      data_(data),
      peak_flops_(peak_flops),
      counters_(counters),
      progress_{counters.step + 1, config_.training.train_iters},
      console_(std::make_shared<ConsoleSink>(log, progress_, config_.training.skip_iters)),
      tracer_(world_, rank.grid, timeline_, log, config_.monitoring.trace_steps,
              [&folder] { return traces_path(folder.path()); }),
      start_{counters.step, timeline_.totals()},
      last_line_(start_) {
  folder.sinks().add(console_, counters.step, true);
  for (const Range steps : config_.monitoring.trace_steps) {
    if (steps.begin <= progress_.last_step) continue;
    log.warn_once(fmt::format("monitoring.trace_steps names step {}, but the run ends at step {}", steps.begin,
                              progress_.last_step));
  }
  if (peak_flops_ > 0) log.info("MFU is measured against a peak of {:.4g} TFLOP/s for each rank", peak_flops_ / 1e12);
}

void Reporter::add(std::vector<Metric> metrics) { append(added_, std::move(metrics)); }

void Reporter::after_step(const StepResult& result, double seconds, const std::optional<Validation>& validation) {
  const int64_t step = counters_.step;
  if (result.skipped_by_config) {
    log_.info("{} | stepped over, for training.skip_iters", progress_.place(step));
  } else {
    since_last_line_ += flops_.throughput(result.batch, seconds);
    if (result.batch.targets > 0) console_->add_loss(result.loss);
  }
  if (result.scale_was_too_high) {
    log_.info("{} | no update: the gradient overflowed at a loss scale of {:g}", progress_.place(step),
              result.loss_scale);
  } else if (!result.applied && !result.skipped_by_config) {
    log_.warn_once(fmt::format("step {} makes no update: {}", step,
                               result.batch.targets == 0 ? "its batch has no targets" : "its gradient is not finite"));
  }

  const MonitoringConfig& monitoring = config_.monitoring;
  const int64_t last_step = config_.training.train_iters;
  const bool is_memory_due = monitoring.memory_interval > 0 && step % monitoring.memory_interval == 0;
  std::optional<MemoryReport> memory;
  if (is_memory_due || step == progress_.first_step) memory.emplace(world_, grid_, backend_);
  const bool has_an_alert = std::ranges::count(added_, "alert", &Metric::name) > 0;
  std::vector<Metric> line;
  if (step % monitoring.log_interval == 0 || step == last_step || is_evaluation_due(config_, step) || has_an_alert)
    line = training_line(result, validation);
  if (step == 1 && line.empty()) console_->write(step, summary_of(result));
  // A job's first memory report waits for a step that has a line anyway, so that a resume does not change which steps
  // have one.
  if (is_memory_due || (!line.empty() && !has_written_memory_)) {
    append(line, (memory ? *memory : MemoryReport(world_, grid_, backend_)).metrics());
    has_written_memory_ = true;
  }
  write(std::move(line));
  if (memory) {
    for (const std::string& text : memory->lines()) log_.info("{}", text);
  }
  if (since_status_.seconds() > kSecondsBetweenStatuses) {
    folder_.record({RunState::running, step});
    since_status_ = {};
  }
  log_.show_progress(static_cast<double>(step) / static_cast<double>(last_step),
                     fmt::format("loss {:.4f}, {} left", result.loss, progress_.time_left(step)));
}

void Reporter::after_late_evaluation(const Validation& validation) { write(validation.metrics()); }

void Reporter::after_last_save() {
  const int64_t steps = counters_.step - start_.step;
  if (steps == 0) return;
  const PhaseTimes times(world_, start_.totals, timeline_.totals(), steps);
  tracer_.finish();
  log_.info("ms a step in this job: {}", times.summary());
}

void Reporter::after_last_step() {
  log_.info(
      "finished {}{} and {}; this job took {}, and the metrics and checkpoints are in {}",
      count_of(counters_.step, "step"),
      counters_.skipped_steps > 0 ? fmt::format(" ({} without an update)", with_commas(counters_.skipped_steps)) : "",
      count_of(counters_.consumed_tokens, "token"), format_duration(progress_.since_start.seconds()), config_.run.dir);
}

std::vector<Metric> Reporter::metrics_of(const StepResult& result) const {
  std::vector<Metric> line = {{"loss", result.loss},
                              {"grad_norm", result.grad_norm},
                              {"param_norm", result.param_norm},
                              {"num_zeros", result.num_zeros},
                              {"lr", result.lr},
                              {"consumed_tokens", counters_.consumed_tokens},
                              {"skipped_steps", counters_.skipped_steps}};
  if (config_.run.precision == Precision::fp16) line.push_back({"loss_scale", result.loss_scale});
  if (config_.training.batch_ramp || config_.training.length_ramp) {
    line.push_back({"batch_size", static_cast<int64_t>(result.batch.sequences) / sequences_per_sample(config_)});
    line.push_back({"seq_length", static_cast<int64_t>(result.batch.tokens / result.batch.sequences)});
  }
  append(line, result.objective_metrics);
  if (config_.is_dpo()) line.push_back({"num_tokens", counters_.num_tokens});
  append(line, routing_metrics(result.routing));
  return line;
}

std::vector<Metric> Reporter::summary_of(const StepResult& result) const {
  std::vector<Metric> line = metrics_of(result);
  append(line, since_last_line_.metrics(world_.size(), peak_flops_));
  return line;
}

std::vector<Metric> Reporter::training_line(const StepResult& result, const std::optional<Validation>& validation) {
  std::vector<Metric> line = summary_of(result);
  since_last_line_ = {};
  line.push_back({"memory_max_allocated_mb", MemoryReport(world_, grid_, backend_).max_allocated_mib()});
  constexpr int64_t kLinesBetweenLoads = 10;  // a large model's take tens of kilobytes
  const int64_t step = counters_.step;
  const bool has_loads =
      step % config_.monitoring.log_interval == 0 && step / config_.monitoring.log_interval % kLinesBetweenLoads == 1;
  if (!result.routing.loads.empty() && (has_loads || step == config_.training.train_iters))
    line.push_back(expert_load_metric(result.routing));
  append(line, data_.epochs_after(counters_.step));
  if (validation) append(line, validation->metrics());

  const Lap before = std::exchange(last_line_, {counters_.step, timeline_.totals()});
  const PhaseTimes times(world_, before.totals, last_line_.totals, last_line_.step - before.step);
  append(line, times.metrics());
  log_.note(fmt::format("{} | ms a step: {}", progress_.place(counters_.step), times.summary()));
  return line;
}

void Reporter::write(std::vector<Metric> line) {
  append(line, std::exchange(added_, {}));
  if (!line.empty()) folder_.sinks().write(counters_.step, line);
}

void log_model_and_layout(const RankContext& rank, const ModelShard& shard, Log& log) {
  const ModelConfig& model = rank.config.model;
  const int64_t adapters = shard.inventory().adapter_parameters;
  const int64_t parameters = shard.inventory().model_parameters;
  log.info("model: {} parameters; {} × hidden {}, {} ({} KV), {}vocabulary {}", with_commas(parameters),
           count_of(model.num_layers, "layer"), model.hidden_size, count_of(model.num_attention_heads, "head"),
           model.num_key_value_heads, model.has_dense_layers() ? fmt::format("FFN {}, ", model.ffn_hidden_size) : "",
           model.vocab_size);
  if (model.moe) {
    log.info("experts: {} of width {} in {}; a token chooses {}, and so uses {} parameters", model.moe.num_experts,
             model.moe.ffn_hidden_size, count_of(model.expert_layers(), "layer"), model.moe.router_topk,
             with_commas(shard.inventory().active_parameters));
    // Each family of mixtures takes few of the options, so it is easy to leave them all, and only learn so at the end.
    try {
      hugging_face::family_to_export(model, "");
    } catch (const InputError& error) {
      log.warn_once(fmt::format("the run will train, but `export` will refuse it, because {}", error.what()));
    }
  }
  if (adapters > 0) {
    const int64_t saved = shard.inventory().trained_parameters - adapters;
    log.info("LoRA: those are frozen{}, and {} parameters train, in adapters of rank {}",
             saved > 0
                 ? fmt::format(" but for {} in {}", with_commas(saved), fmt::join(model.lora.modules_to_save, ", "))
                 : "",
             with_commas(adapters), model.lora.rank);
  }
  if (rank.config.has_teacher()) {
    log.info("teacher: {}, frozen, with {} parameters", rank.config.distill.teacher,
             with_commas(inventory_of(rank.config.distill.model).model_parameters));
  }
  log_optimizer(rank.config, shard.inventory(), log);
  const Grid& grid = rank.grid;
  const BatchShare share = rank.batch_share();
  const ParallelConfig& parallel = rank.config.parallel;
  log.info("layout: tensor {} × pipeline {}{} × data {}{}; a replica's step is {} × {} of {}", grid.tensor().size,
           grid.pipeline().size, parallel.context > 1 ? fmt::format(" × context {}", parallel.context) : "",
           grid.data().size, parallel.expert > 1 ? fmt::format(", with expert {}", parallel.expert) : "",
           share.microbatches(), count_of(share.micro_batch_size, rank.config.is_dpo() ? "pair" : "sample"),
           count_of(share.seq_length, "token"));
  if (rank.config.run.bitwise) log.info("bitwise: no layout changes a bit of this training");
  if (const std::vector<int64_t> counts = layers_by_stage(rank.config); counts.size() > 1) {
    log.info("layers by stage: {}", fmt::join(counts, ", "));
    if (std::ssize(counts) > model.num_layers + 1)
      log.warn_once(fmt::format("{} stages share {}, so some have nothing to do", counts.size(),
                                count_of(model.num_layers, "layer")));
  }
  if (parallel.schedule == ScheduleKind::zero_bubble && rank.config.training.recompute != Recompute::none) {
    log.info(
        "layers that recompute do not put off their weight gradients, so only the others fill the pipeline's idle "
        "time");
  }
  // One config serves any number of ranks, so these are no errors.
  if (parallel.zero_stage > 0 && grid.replicas().size == 1)
    log.info("parallel.zero_stage has nothing to shard with one replica");
  if (parallel.sequence_parallel && parallel.tensor == 1)
    log.info("parallel.sequence_parallel has nothing to divide with one tensor rank");
  if (parallel.virtual_stages > parallel.chunks())
    log.info("parallel.virtual_stages has nothing to interleave with one pipeline rank");
}

}  // namespace lockstep
