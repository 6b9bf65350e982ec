#include "training/library/callback_runner.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace lockstep {

CallbackRunner::CallbackRunner(const Callbacks& callbacks, RankContext& rank, ModelShard& model, const RunData& data,
                               std::vector<int32_t> stops)
    : callbacks_(callbacks),
      rank_(rank),
      data_(data),
      meetings_(rank.world),
      model_(rank, model, meetings_, data.tokenizer(), std::move(stops)) {
  meetings_.set_open(false);
  const std::array are_given = {static_cast<bool>(callbacks.before_step), static_cast<bool>(callbacks.after_step),
                                static_cast<bool>(callbacks.after_evaluation), static_cast<bool>(callbacks.after_save)};
  const auto all = all_gather_values(rank.world, are_given);
  if (std::ranges::count(all, are_given) < rank.world.size())
    throw AgreedError(
        "the ranks have different callbacks; give every rank the same ones, and ask RunHandle::rank in them", 2);
}

void CallbackRunner::before_step(int64_t step) {
  if (callbacks_.before_step) call("before_step", step, [&] { callbacks_.before_step(*this); });
}

void CallbackRunner::after_step(int64_t step, FunctionRef<std::vector<Metric>()> metrics) {
  if (callbacks_.after_step) call("after_step", step, [&] { callbacks_.after_step(*this, metrics()); });
}

void CallbackRunner::after_evaluation(int64_t step, std::span<const Metric> metrics) {
  if (callbacks_.after_evaluation) call("after_evaluation", step, [&] { callbacks_.after_evaluation(*this, metrics); });
}

void CallbackRunner::after_save(int64_t step, int64_t saved_step, const std::string& folder) {
  if (callbacks_.after_save) call("after_save", step, [&] { callbacks_.after_save(*this, saved_step, folder); });
}

std::vector<Metric> CallbackRunner::take_metrics() {
  std::vector<Metric> metrics;
  for (const auto& [name, value] : std::exchange(reported_, {})) metrics.push_back({name, value});
  return metrics;
}

std::vector<int64_t> CallbackRunner::sample_numbers() const {
  std::vector<int64_t> numbers;
  if (!data_.is_custom() || step_ == 0 || !data_.can_draw(step_)) return numbers;
  for (const DrawnSample& sample : data_.draws_of(step_)) numbers.push_back(sample.number);
  return numbers;
}

void CallbackRunner::call(std::string_view name, int64_t step, FunctionRef<void()> callback) {
  World& world = rank_.world;
  const Timeline::Scope scope(rank_.timeline, Phase::monitors);
  world.heartbeat()->begin(fmt::format("the callback {}", name));
  step_ = step;
  meetings_.set_open(true);
  const std::string failure = failure_of(fmt::format("at step {} the callback {}", step, name), callback);
  meetings_.set_open(false);
  meetings_.meet(fmt::format("the end of {}", name), {}, failure);
  std::array asks = {own_reason_.empty() ? 0.0 : 1.0};
  world.max(asks);
  if (asks[0] == 0 || stop_reason_) return;
  const std::vector<std::string> reasons = world.all_gather(own_reason_);
  stop_reason_ = *std::ranges::find_if(reasons, [](const std::string& reason) { return !reason.empty(); });
}

}  // namespace lockstep
