#include "training/monitors/monitors.h"

#include <algorithm>

#include "core/error.h"
#include "core/system/stopwatch.h"
#include "monitoring/monitors/fingerprints.h"
#include "monitoring/monitors/norms.h"

namespace lockstep {
namespace {

bool is_due(int64_t step, int64_t interval) { return interval > 0 && step % interval == 0; }

/// The seconds that a stopping job may spend on anything but its checkpoint. SIGKILL soon follows SIGTERM.
double patience_at(Cause cause) {
  if (cause == Cause::none || cause == Cause::exit_interval) return INFINITY;
  return cause == Cause::sigterm || cause == Cause::sigint ? 0 : 10;
}

std::string with_line_feeds_as(std::string text, std::string_view replacement) {
  for (size_t at = 0; (at = text.find('\n', at)) != std::string::npos; at += replacement.size())
    text.replace(at, 1, replacement);
  return text;
}

}  // namespace

Monitors::Monitors(RankContext& rank, Trainer& trainer, const RunData& data, const ResumeState& resume,
                   RunFolder& folder, StopControl& stop, Log& log)
    : rank_(rank),
      trainer_(trainer),
      model_(trainer.model().context()),
      config_(rank_.config.monitoring),
      folder_(folder),
      stop_(stop),
      log_(log),
      peak_(find_device_peak(rank_.config, rank_.world, rank_.backend,
                             resume.resumed ? resume.resumed->manifest().state : NamedState())),
      catalogue_(model_),
      followed_(modules_matching(model_.spec, config_.drift)),
      alerts_(rank, trainer, catalogue_, data, resume.resumed ? resume.resumed->manifest().state : NamedState()) {
  if (!followed_.empty()) {
    DriftMonitor& drift = drift_.emplace(model_, catalogue_, followed_, rank_.world);
    resume.resumed ? begin_drift(drift, *resume.resumed) : drift.begin_here();
  }
  if (!resume.resumed && config_.fingerprint_interval > 0) dump_fingerprints(0, "initial");
}

/// Gives the drift monitor its initial weights on a resume. Those that the checkpoint lacks, because they were not
/// followed before, are read from the run's init source or drawn again.
void Monitors::begin_drift(DriftMonitor& drift, const Checkpoint& checkpoint) {
  const Config& config = rank_.config;
  const std::shared_ptr<const WeightSource> saved = weights_in(checkpoint, kInitialKind);
  std::shared_ptr<const WeightSource> original;
  if (!std::ranges::all_of(drift.tensors(), [&](const std::string& name) { return saved->shapes().contains(name); })) {
    try {
      const auto model =
          config.model.lora ? std::nullopt : open_init_source(checkpoint, config.model.init_from, rank_.world, log_);
      original = model ? model->weights_for(config.model, init_source_of(checkpoint).seed)
                       : redraw_weights(config, init_source_of(checkpoint));
    } catch (const AgreedError& error) {
      together(rank_.world, [&] {
        config.reject("monitoring.drift",
                      fmt::format("names weights that were not followed before, so {}", error.what()));
      });
    }
  }
  together(rank_.world, [&] {
    drift.begin_from([&](const std::string& name) -> const WeightSource& {
      return saved->shapes().contains(name) ? *saved : *original;
    });
  });
}

ActivationObserver* Monitors::begin_step(int64_t step) {
  if (followed_.empty() || !is_due(step, config_.activation_interval)) return nullptr;
  return &activations_.emplace(model_, followed_);
}

std::vector<Metric> Monitors::before_update(int64_t step) {
  const bool measures_norms = config_.norms != NormScope::none && is_due(step, config_.norms_interval);
  if (!measures_norms && !is_due(step, config_.drift_interval) && !activations_) return {};
  const Timeline::Scope scope(rank_.timeline, Phase::monitors);
  std::vector<Metric> metrics;
  const auto add = [&](const std::vector<Metric>& more) { metrics.insert(metrics.end(), more.begin(), more.end()); };
  if (measures_norms)
    add(norm_metrics(trainer_.parameters(), catalogue_, config_.norms, trainer_.loss_scale(), rank_.world));
  if (drift_ && is_due(step, config_.drift_interval)) {
    DriftMonitor& drift = *drift_;
    const Stopwatch wait;
    finish_drift();
    if (wait.seconds() > 1 && rank_.world.rank() == 0 && !std::exchange(has_warned_of_waiting_, true)) {
      log_.warn_once(
          "training waits for the drift's singular values; raise monitoring.drift_interval, or follow fewer matrices");
    }
    held_step_ = step;
    add(drift.measure(trainer_.loss_scale()));
    folder_.sinks().hold();
  }
  if (activations_) add(activations_->metrics(rank_.world));
  activations_.reset();
  return metrics;
}

std::vector<Metric> Monitors::after_update(int64_t step, const StepResult& result, std::span<const Batch> batches,
                                           const std::optional<std::string>& blow_up) {
  if (!is_due(step, config_.drift_interval)) try_to_collect(0);  // on a drift step, the step's line is not written yet
  if (is_due(step, config_.fingerprint_interval)) dump_fingerprints(step, "updated");
  if (is_due(step, config_.min_max_norm_interval)) {
    const Timeline::Scope scope(rank_.timeline, Phase::monitors);
    const std::string table = min_max_norm_table(trainer_.parameters(), step, rank_.world);
    if (rank_.world.rank() == 0) try_to_write(fmt::format("step-{:08}-min-max-norm.tsv", step), table);
  }
  std::optional<std::string> alert = alerts_.check(step, result, batches);
  if (blow_up) alert = *blow_up + (alert ? ";\n" + *alert : "");
  if (!alert) return {};
  log_.warn_once(fmt::format("ALERT at step {}: {}", step, with_line_feeds_as(*alert, "\n  ")));
  return {{"alert", with_line_feeds_as(*alert, " ")}};  // the metric is one line, for the report and TensorBoard
}

void Monitors::finish_drift() {
  constexpr double kSecondsBetweenPolls = 0.2;
  for (int polls = 0;; ++polls) {  // polls are counted, not seconds, so that all ranks stop together
    if (try_to_collect(kSecondsBetweenPolls) || !drift_) return;
    if (!stop_.poll()) polls = 0;
    if (polls * kSecondsBetweenPolls >= patience_at(stop_.cause())) break;
  }
  drift_->abandon();
  folder_.sinks().release({});
  log_.warn_once("the last drift's differences and ratios are left out, so that the job can stop at once");
}

/// Waits up to `patience` seconds for the drift's singular values. Returns true if nothing is pending any more.
bool Monitors::try_to_collect(double patience) {
  if (!drift_ || !drift_->is_pending()) return true;
  const Timeline::Scope scope(rank_.timeline, Phase::monitors);
  const std::optional<std::vector<Metric>> late = drift_->collect(patience);
  if (late) folder_.sinks().release(*late);
  return late.has_value();
}

void Monitors::dump_fingerprints(int64_t step, std::string_view label) {
  const Timeline::Scope scope(rank_.timeline, Phase::monitors);
  const Grid& grid = rank_.grid;
  try_to_write(fmt::format("step-{:08}-{}-pp{}-tp{}-dp{}.tsv", step, label, grid.pipeline().rank, grid.tensor().rank,
                           grid.replicas().rank),
               fingerprint_shards(trainer_.parameters(), config_.fingerprints));
}

void Monitors::try_to_write(const std::string& name, const std::string& text) {
  const std::filesystem::path folder = fingerprints_path(folder_.path());
  try {
    make_subfolder(folder);
    write_file_atomically(folder / name, text);
  } catch (const std::runtime_error& error) {
    if (!std::exchange(has_warned_of_writing_, true)) log_.warn_from_this_rank(error.what());
  }
}

}  // namespace lockstep
