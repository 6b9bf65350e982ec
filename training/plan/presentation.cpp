#include "training/plan/presentation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/io/json.h"
#include "core/text.h"
#include "training/config/describe.h"
#include "training/device/attention_path.h"
#include "training/flops_counter.h"
#include "training/plan/costs.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kSecondsADay = 86400;

double in_mib(int64_t bytes) { return static_cast<double>(bytes) / kMiB; }

/// What follows from a layout's step time.
struct Rates {
  Rates(const Plan& plan, const FoundLayout& layout) {
    const Config& config = layout.config;
    const FlopsCounter counter(config);
    step = counter.throughput(counter.full_batch(), layout.estimate.step.total());
    const double given_peak = 1e12 * config.monitoring.peak_tflops;
    mfu = step.mfu(plan.ranks, given_peak > 0 ? given_peak : plan.hardware.peak_flops(working_dtype(config)));
    run_seconds = plan.full_steps * step.seconds;
  }

  Throughput step;
  double mfu = 0;
  double run_seconds = 0;
};

AttentionPath attention_path_of(const Plan& plan) {
  const Config& config = plan.subject.config;
  return attention_path(config, attention_shape(config), cudnn_on(plan.hardware, config));
}

std::string describe_job(const Plan& plan) {
  const Config& config = plan.subject.config;
  const ConfigValues values = values_of(config);
  const Grid grid = make_grid(config, {0, plan.ranks});
  std::string text = fmt::format("{} on {} of {}, in {}\n\n", config.source, count_of(plan.ranks, "rank"),
                                 plan.hardware.name, precision_name(config));
  text += fmt::format(
      "parameters  {}{}{}\n", with_commas(plan.parameters),
      config.model.moe ? fmt::format(" ({} active)", with_commas(plan.active_parameters)) : "",
      config.model.lora ? fmt::format(" frozen, and {} in adapters", with_commas(plan.trained_parameters)) : "");
  text += fmt::format("checkpoint  {}; the disk needs room for {}, or {}\n", format_bytes(plan.checkpoint_bytes),
                      with_commas(plan.checkpoints_on_disk), format_bytes(plan.disk_bytes()));
  text += fmt::format("length      {}{}, with {} of warm-up; {:.4g} tokens\n",
                      count_of(config.training.train_iters, "step"),
                      plan.epochs ? fmt::format(", or {:.2f} epochs", *plan.epochs) : "",
                      with_commas(config.optimizer.schedule.warmup_steps), plan.totals.tokens);
  text += fmt::format("FLOPs       {:.4g} a step, by the {} convention\n",
                      Rates(plan, plan.subject).step.reported_flops, values.at("monitoring.flops_convention"));
  const ParallelConfig& parallel = config.parallel;
  const std::string chunks = parallel.chunks() > 1 ? fmt::format(", {} virtual stages", parallel.chunks()) : "";
  text += fmt::format("layout      tensor {}{} × context {} × data {} × pipeline {}{}\n", parallel.tensor,
                      parallel.sequence_parallel ? " (sequence parallel)" : "", parallel.context, grid.data().size,
                      parallel.pipeline,
                      parallel.pipeline > 1 ? fmt::format(" ({}{})", values.at("parallel.schedule"), chunks) : "");
  if (config.model.moe)
    text += fmt::format("            in each stage, expert {} × {}\n", parallel.expert,
                        count_of(grid.expert_replicas().size, "expert replica"));
  text +=
      fmt::format("            ZeRO stage {}; recompute {}; ", parallel.zero_stage, values.at("training.recompute"));
  text += fmt::format("a replica's step is {} × {} of {}\n", microbatches_per_step(config, plan.ranks),
                      count_of(config.training.micro_batch_size, config.is_dpo() ? "pair" : "sample"),
                      count_of(config.data.seq_length, "token"));
  if (config.is_dpo())
    text +=
        "DPO         shorter pairs take less time; scoring the reference adds a third of a step for each new batch\n";
  if (config.has_teacher()) {
    text += fmt::format("teacher     {} parameters, frozen, which the memory and the time below include\n",
                        with_commas(inventory_of(config.distill.model).model_parameters));
  }
  if (config.run.bitwise)
    text += "bitwise     gradients take 8 bytes, and tensor ranks gather the operands of their GEMMs\n";
  return plan.hardware.is_gpu() ? text + fmt::format("attention   {}\n", attention_path_of(plan).description) : text;
}

std::string describe_memory(const Plan& plan) {
  const Estimate& estimate = plan.subject.estimate;
  const bool is_large = estimate.max_allocated() >= kGiB;
  const auto cell = [&](std::string_view heading, int64_t bytes) {
    return fmt::format("  {:>{}.2f}", in_mib(bytes) / (is_large ? 1024 : 1), heading.size());
  };
  std::string text = fmt::format("\nMemory of each rank at its most, in {}\n{:<13}  layers  {}  allocated  reserved\n",
                                 is_large ? "GiB" : "MiB", "ranks", fmt::join(kMemoryCategoryNames, "  "));
  for (const StageMemory& stage : estimate.stages) {
    const Range ranks = stage.ranks;
    const MemoryStats& memory = stage.memory;
    text +=
        fmt::format("{:<13}  {:>6}",
                    ranks.size() == 1 ? std::to_string(ranks.begin) : fmt::format("{}-{}", ranks.begin, ranks.end - 1),
                    stage.layers);
    for (size_t i = 0; i < kMemoryCategoryNames.size(); ++i)
      text += cell(kMemoryCategoryNames[i], memory.max_by_category[i]);
    text += fmt::format("{}{}\n", cell("allocated", memory.max_allocated), cell("reserved", memory.max_reserved));
  }
  const std::optional<Headroom> headroom = estimate.headroom();
  return text + fmt::format("{}: the fullest {} needs {} of its {}{}.{}\n",
                            estimate.fits ? "It fits" : "It does NOT fit", plan.hardware.is_gpu() ? "GPU" : "host",
                            format_bytes(estimate.needed_bytes), format_bytes(plan.hardware.memory_bytes()),
                            headroom ? ",\nincluding " + headroom->describe() : "",
                            estimate.fits || plan.layouts ? "" : " --search looks for layouts that do.");
}

std::string describe_traffic(const Traffic& table) {
  if (table.empty()) return {};
  std::string text = "\nMoved in a step, by the rank that moves the most\n";
  for (const auto& [kind, bytes] : table)
    text += fmt::format("{:<15} {:<17} {:>12}\n", kind.first, kind.second, format_bytes(std::llround(bytes)));
  return text;
}

std::string describe_time(const Plan& plan) {
  const StepTime& step = plan.subject.estimate.step;
  const Rates rates(plan, plan.subject);
  const auto rate = [](double value) {
    return value < 100 ? fmt::format("{:.3g}", value) : with_commas(std::llround(value));
  };
  const auto share = [&](double seconds) { return 100 * seconds / step.total(); };
  return fmt::format(
      "\nEstimated time\n"
      "a step      {:.3g} s: compute {:.1f}%, waiting for collectives {:.1f}%, pipeline idle {:.1f}%, optimizer "
      "{:.1f}%\n"
      "rates       {} tokens/s; {} TFLOP/s for each rank; MFU {:.1f}%\n"
      "the run     {} for {}, without evaluations and saves\n",
      step.total(), share(step.compute), share(step.communication), share(step.pipeline_idle), share(step.optimizer),
      rate(rates.step.tokens_per_second()), rate(rates.step.tflops_per_device(plan.ranks)), 100 * rates.mfu,
      rates.run_seconds < kSecondsADay ? format_duration(rates.run_seconds)
                                       : fmt::format("{:.1f} days", rates.run_seconds / kSecondsADay),
      count_of(plan.subject.config.training.train_iters, "step"));
}

std::string describe_layouts(const Plan& plan, std::span<const FoundLayout> layouts) {
  if (layouts.empty())
    return fmt::format("\nThe search has found no layout of {} that fits.\n", count_of(plan.ranks, "rank"));
  std::string text = fmt::format("\nLayouts that fit, by their estimated time\n{:>9} {:>9} {:>11}  overrides\n",
                                 "s a step", "days", "allocated");
  for (const FoundLayout& layout : layouts) {
    text += fmt::format("{:>9.4g} {:>9.3g} {:>11}  {}\n", layout.estimate.step.total(),
                        Rates(plan, layout).run_seconds / kSecondsADay, format_bytes(layout.estimate.max_allocated()),
                        fmt::join(layout.overrides, " "));
  }
  return text;
}

Json summary_of(const Plan& plan, const FoundLayout& layout) {
  const Config& config = layout.config;
  const Estimate& estimate = layout.estimate;
  const Rates rates(plan, layout);
  const ConfigValues values = values_of(config);
  const std::optional<Headroom> headroom = estimate.headroom();
  return {{"fits", estimate.fits},
          {"memory_max_allocated_mb", in_mib(estimate.max_allocated())},
          {"memory_needed_mb", in_mib(estimate.needed_bytes)},
          {"memory_headroom_mb", in_mib(headroom ? headroom->bytes() : 0)},
          {"step_seconds", estimate.step.total()},
          {"compute_seconds", estimate.step.compute},
          {"communication_seconds", estimate.step.communication},
          {"pipeline_idle_seconds", estimate.step.pipeline_idle},
          {"optimizer_seconds", estimate.step.optimizer},
          {"days", rates.run_seconds / kSecondsADay},
          {"flops_per_step", rates.step.reported_flops},
          {"tokens_per_sec", rates.step.tokens_per_second()},
          {"tflops_per_device", rates.step.tflops_per_device(plan.ranks)},
          {"mfu", rates.mfu},
          {"layout",
           {{"tensor", config.parallel.tensor},
            {"context", config.parallel.context},
            {"data", make_grid(config, {0, plan.ranks}).data().size},
            {"pipeline", config.parallel.pipeline},
            {"expert", config.parallel.expert},
            {"sequence_parallel", config.parallel.sequence_parallel},
            {"schedule", values.at("parallel.schedule")},
            {"virtual_stages", config.parallel.virtual_stages},
            {"zero_stage", config.parallel.zero_stage},
            {"micro_batch_size", config.training.micro_batch_size},
            {"microbatches", microbatches_per_step(config, plan.ranks)},
            {"recompute", values.at("training.recompute")}}},
          {"overrides", layout.overrides}};
}

Json json_of(const StageMemory& stage) {
  Json json = {{"first_rank", stage.ranks.begin},
               {"last_rank", stage.ranks.end - 1},
               {"layers", stage.layers},
               {"max_allocated_mb", in_mib(stage.memory.max_allocated)},
               {"max_reserved_mb", in_mib(stage.memory.max_reserved)}};
  for (size_t i = 0; i < kMemoryCategoryNames.size(); ++i) {
    std::string name = fmt::format("{}_mb", kMemoryCategoryNames[i]);
    std::ranges::replace(name, ' ', '_');
    json[name] = in_mib(stage.memory.max_by_category[i]);
  }
  return json;
}

}  // namespace

std::string plan_as_text(const Plan& plan) {
  return printable(describe_job(plan) + describe_memory(plan) + describe_traffic(plan.subject.estimate.traffic) +
                   describe_time(plan) + (plan.layouts ? describe_layouts(plan, *plan.layouts) : ""));
}

std::string plan_as_json(const Plan& plan) {
  Json json = {{"note", "times and rates are estimates"},
               {"hardware", plan.hardware.name},
               {"ranks", plan.ranks},
               {"precision", precision_name(plan.subject.config)},
               {"parameters", plan.parameters},
               {"active_parameters", plan.active_parameters},
               {"trained_parameters", plan.trained_parameters},
               {"steps", plan.subject.config.training.train_iters},
               {"epochs", plan.epochs ? Json(*plan.epochs) : Json()},
               {"checkpoint_bytes", plan.checkpoint_bytes},
               {"checkpoints_on_disk", plan.checkpoints_on_disk},
               {"disk_bytes", plan.disk_bytes()},
               {"memory_available_mb", in_mib(plan.hardware.memory_bytes())}};
  if (plan.hardware.is_gpu()) {
    const AttentionPath path = attention_path_of(plan);
    json.update({{"attention", path.description}, {"attention_is_slow", path.is_slow}});
  }
  json.update(summary_of(plan, plan.subject));
  for (const StageMemory& stage : plan.subject.estimate.stages) json["memory"].push_back(json_of(stage));
  json["collectives"] = Json::array();
  for (const auto& [kind, bytes] : plan.subject.estimate.traffic)
    json["collectives"].push_back({{"group", kind.first}, {"kind", kind.second}, {"bytes", std::llround(bytes)}});
  if (plan.layouts) {
    json["layouts"] = Json::array();
    for (const FoundLayout& layout : *plan.layouts) json["layouts"].push_back(summary_of(plan, layout));
  }
  return dump_json(json) + "\n";
}

}  // namespace lockstep
