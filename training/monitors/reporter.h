#pragma once

#include <optional>

#include "monitoring/progress.h"
#include "monitoring/sinks/console_sink.h"
#include "monitoring/tracer.h"
#include "training/control/run_folder.h"
#include "training/evaluation.h"
#include "training/flops_counter.h"
#include "training/trainer.h"

namespace lockstep {

/// Reports a run's progress: to the metric sinks, the log, status.json, the traces and the progress bar. The methods
/// marked collective are so over the world.
class Reporter {
 public:
  /// Collective. Everything passed must outlive it; `counters` are read as they change.
  Reporter(RankContext& rank, const RunData& data, RunFolder& folder, Log& log, const Counters& counters,
           double peak_flops);

  /// Collective. Starts or ends a trace if one is due. No scope of the timeline may be open.
  void before_step() { tracer_.before_step(counters_.step + 1); }
  /// Puts metrics on the line that the next `after_step` or `after_late_evaluation` writes; a step that would have had
  /// no line gets one for them. An `alert`, which every rank must add, forces a full training line. No name may come
  /// twice in a step.
  void add(std::vector<Metric> metrics);
  /// Collective. `seconds` is the step's own time. There is no `validation` if the evaluation was not due, or stopped.
  void after_step(const StepResult& result, double seconds, const std::optional<Validation>& validation);
  /// The step's own figures, which are the same on every rank.
  std::vector<Metric> metrics_of(const StepResult& result) const;
  /// Writes the result of an evaluation that the previous job was stopped in, and that this job has made up for.
  void after_late_evaluation(const Validation& validation);
  /// Collective. Logs where the job's time went and writes any open trace, when the job is about to end, finished or
  /// not. No scope of the timeline may be open.
  void after_last_save();
  void after_last_step();

 private:
  /// The timeline's totals after a step.
  struct Lap {
    int64_t step = 0;
    PhaseSeconds totals{};
  };

  std::vector<Metric> training_line(const StepResult& result, const std::optional<Validation>& validation);
  /// `metrics_of`, and the rates since the last line.
  std::vector<Metric> summary_of(const StepResult& result) const;
  void write(std::vector<Metric> line);

  const Config& config_;
  World& world_;
  Log& log_;
  RunFolder& folder_;
  const Backend& backend_;
  Timeline& timeline_;
  const Grid& grid_;
  FlopsCounter flops_;
  const RunData& data_;
  double peak_flops_;
  Throughput since_last_line_;
  const Counters& counters_;
  Progress progress_;
  std::shared_ptr<ConsoleSink> console_;
  Tracer tracer_;
  Lap start_;
  Lap last_line_;
  std::vector<Metric> added_;
  bool has_written_memory_ = false;
  Stopwatch since_status_;
};

/// Collective over the world. Logs the model's size and the parallel layout.
void log_model_and_layout(const RankContext& rank, const ModelShard& shard, Log& log);

}  // namespace lockstep
