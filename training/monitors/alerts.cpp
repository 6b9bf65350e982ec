#include "training/monitors/alerts.h"

#include <algorithm>

#include "core/error.h"
#include "core/ops/scalar_math.h"
#include "monitoring/monitors/activations.h"
#include "monitoring/monitors/norms.h"
#include "training/evaluation.h"
#include "training/monitors/routing.h"
#include "training/objectives/cross_entropy.h"

namespace lockstep {
namespace {

constexpr const char* kState = "alerts";
constexpr const char* kCollapseState = "alerts.last_collapse";

}  // namespace

Alerts::Alerts(RankContext& rank, Trainer& trainer, const Catalogue& catalogue, const RunData& data,
               const NamedState& saved)
    : rank_(rank), trainer_(trainer), catalogue_(catalogue), data_(data) {
  if (saved.contains(kCollapseState)) last_collapse_ = static_cast<int64_t>(saved.at(kCollapseState).at(0));
  if (!saved.contains(kState)) return;
  const std::vector<double>& numbers = saved.at(kState);
  loss_ = {numbers.at(0), numbers.at(1), numbers.at(2), numbers.at(3)};
  gradient_ = {numbers.at(4), numbers.at(5), numbers.at(6), numbers.at(7)};
}

NamedState Alerts::state() const {
  NamedState state = {{kState,
                       {loss_.count, loss_.mean, loss_.variance, loss_.spikes, gradient_.count, gradient_.mean,
                        gradient_.variance, gradient_.spikes}}};
  if (last_collapse_ > 0) state[kCollapseState] = {static_cast<double>(last_collapse_)};
  return state;
}

std::optional<std::string> Alerts::check(int64_t step, const StepResult& result, std::span<const Batch> batches) {
  if (result.batch.targets == 0 || result.scale_was_too_high) return std::nullopt;
  const char* broken = !std::isfinite(result.loss)         ? "the loss"
                       : !std::isfinite(result.grad_norm)  ? "the gradient"
                       : !std::isfinite(result.param_norm) ? "the norm of the updated weights"
                                                           : nullptr;
  if (broken != nullptr)
    return fmt::format("{} is not finite;\n{}; {}", broken, blame_not_finite(step, result, batches),
                       list_samples(step));

  const MonitoringConfig& monitoring = rank_.config.monitoring;
  std::string spikes;
  const auto note = [&](const char* what, double value, const SpikeDetector& usual, double factor) {
    if (value > usual.threshold(factor))
      spikes += fmt::format("{} spiked to {:.4g} from about {:.4g};\n", what, value, usual.mean);
  };
  note("the loss", result.loss, loss_, monitoring.loss_spike_factor);
  // During the learning rate's warm-up, the gradient norm jumps about even in healthy runs.
  if (step > rank_.config.optimizer.schedule.warmup_steps)
    note("the gradient norm", result.grad_norm, gradient_, monitoring.grad_spike_factor);
  std::optional<std::string> alert;
  if (!spikes.empty()) alert = fmt::format("{}{};\n{}", spikes, blame_spike(result), list_samples(step));
  if (const std::optional<std::string> collapse = check_routing(step, result))
    alert = (alert ? *alert + ";\n" : "") + *collapse;
  loss_.add(result.loss, monitoring.loss_spike_factor);
  gradient_.add(result.grad_norm, monitoring.grad_spike_factor);
  return alert;
}

std::optional<std::string> Alerts::check_routing(int64_t step, const StepResult& result) {
  constexpr int64_t kStepsToRecover = 100;
  // A new router often favours a few experts at first, until the balance loss takes hold.
  if (step <= rank_.config.optimizer.schedule.warmup_steps) return std::nullopt;
  const std::optional<std::string> collapse = find_collapse(result.routing, rank_.config.model.moe.router_topk);
  if (!collapse) return std::nullopt;
  const int64_t before = std::exchange(last_collapse_, step);
  return before == 0 || step - before > kStepsToRecover ? collapse : std::nullopt;
}

std::vector<double> Alerts::gradient_norms(double loss_scale) const {
  struct Numbered {
    int64_t entry;
    ops::NormPart part;
  };
  std::vector<Numbered> own;
  if (trainer_.parameters().norms_span_replicas() || rank_.grid.replicas().is_first()) {
    for (const auto& [parameter, part] : trainer_.clipper().last_norms())
      own.push_back({catalogue_.number_of(parameter->spec.name), part});
  }
  std::vector<std::vector<ops::NormPart>> parts(catalogue_.size());
  for (const std::vector<Numbered>& of_a_rank : all_gather_vectors(rank_.world, own)) {
    for (const auto& [entry, part] : of_a_rank) parts[entry].push_back(part);
  }
  std::vector<double> norms(parts.size());
  for (size_t i = 0; i < parts.size(); ++i)
    norms[i] = ops::clip_result(parts[i].data(), std::ssize(parts[i]), rank_.config.optimizer.clipping.norm_type, 0,
                                loss_scale)
                   .norm;
  return norms;
}

std::string Alerts::blame_spike(const StepResult& result) const {
  const std::vector<double> norms = gradient_norms(result.loss_scale);
  const auto describe = [&](const double& norm) {
    return fmt::format("{} ({:.4g})", catalogue_.entries()[&norm - norms.data()].name, norm);
  };
  const auto largest = std::ranges::max_element(norms);
  const auto first = std::find_if(norms.rbegin(), norms.rend(), [&](double norm) { return norm > gradient_.mean; });
  if (first == norms.rend() || &*first == &*largest) return "the largest gradient is that of " + describe(*largest);
  return fmt::format(
      "in the backward pass, the first gradient above the whole model's usual norm is that of {},\n"
      "and the largest that of {}",
      describe(*first), describe(*largest));
}

std::string Alerts::blame_not_finite(int64_t step, const StepResult& result, std::span<const Batch> batches) const {
  const std::vector<TensorStatistics> tensors =
      measure_tensors(trainer_.parameters(), catalogue_, std::vector(catalogue_.size(), true), 1, rank_.world);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].weights.is_finite()) return "the first such weight is " + catalogue_.entries()[i].name;
  }
  if (result.applied && std::isfinite(result.loss))
    return "no single weight is at fault, but the sum of their squares overflows";
  if (!result.applied) {  // the weights are still those of the forward pass, so it can be run again
    const ModelContext& context = trainer_.model().context();
    ActivationMonitor activations(context, matrix_modules(context.spec));
    // The forward pass is repeated with the step's own dropout masks. An FP8 model runs in bf16 here.
    CrossEntropyObjective objective(rank_);
    evaluate_batch(rank_, trainer_.model(), objective, batches,
                   {.dropout_key = dropout_key(rank_.config, step), .observer = &activations});
    if (const auto first = activations.first_not_finite(rank_.world)) return "the first such activation is " + *first;
  }
  const std::vector<double> norms = gradient_norms(result.loss_scale);
  for (int64_t i = catalogue_.size() - 1; i >= 0; --i) {
    if (!std::isfinite(norms[i]))
      return "in the backward pass, the first such gradient is that of " + catalogue_.entries()[i].name;
  }
  return "no single weight, activation or gradient is at fault";
}

std::string Alerts::list_samples(int64_t step) const {
  std::map<std::string, Range> by_dataset;  // a dataset's samples in a batch are consecutive
  for (const auto& [dataset, number] : data_.samples_of(step))
    by_dataset.try_emplace(dataset, Range{number}).first->second.end = number + 1;
  std::string text;
  for (const auto& [dataset, samples] : by_dataset) {
    text += fmt::format("{} {}{} of {}", text.empty() ? "the batch has samples" : ",", samples.begin,
                        samples.size() > 1 ? fmt::format("-{}", samples.end - 1) : "", dataset);
  }
  if (data_.is_custom()) return text;
  return fmt::format("{},\nwhich `lockstep inspect CONFIG --step {}` shows", text, step);
}

}  // namespace lockstep
