#include "training/config/length.h"

#include <fmt/format.h>
#include <cmath>
#include <limits>
#include <utility>

namespace lockstep {
namespace {

constexpr int64_t kMostSteps = std::numeric_limits<int32_t>::max();

/// The keys that give the length, other than `training.train_iters`.
std::vector<std::string> length_keys_of(const Config& config) {
  std::vector<std::string> keys = {"training.train_epochs", "training.train_samples", "training.train_tokens"};
  std::erase_if(keys, [&](const std::string& key) { return !config.is_given(key); });
  return keys;
}

/// The least whole number that is not below `value`, but for the rounding of a decimal fraction.
int64_t rounded_up(double value) { return std::llround(std::ceil(std::min(value, 0x1p62) * (1 - 1e-12))); }

/// The batch shape of the steps that follow `at`, and for how many steps it stays.
struct Stretch {
  int64_t samples;
  int64_t length;
  int64_t steps = kMostSteps + 1;

  Stretch(const Config& config, const RunPosition& at)
      : samples(config.training.batch_ramp.at(at.samples, config.training.global_batch_size)),
        length(config.training.length_ramp.at(at.steps, config.data.seq_length)) {
    const TrainingConfig& training = config.training;
    if (samples < training.global_batch_size)
      steps = ceil_div(training.batch_ramp.next_rise(at.samples, training.global_batch_size) - at.samples, samples);
    if (length < config.data.seq_length)
      steps = std::min(steps, training.length_ramp.next_rise(at.steps, config.data.seq_length) - at.steps);
  }
};

/// The first step after which the run has had the epochs, samples or tokens that it asks for.
int64_t last_step_of(const Config& config, RunPosition at) {
  const TrainingConfig& training = config.training;
  const bool counts_tokens = training.train_tokens > 0;
  int64_t left =
      counts_tokens ? training.train_tokens - at.tokens
      : training.train_samples > 0
          ? training.train_samples - at.samples
          : rounded_up(training.train_epochs * static_cast<double>(at.samples_per_epoch)) - at.samples_of_this_data;
  while (at.steps <= kMostSteps) {
    const Stretch next(config, at);
    const int64_t size = next.samples * (counts_tokens ? next.length * sequences_per_sample(config) : 1);
    if (left <= 0) return std::max<int64_t>(at.steps + left / size, 1);
    const int64_t steps = std::min((left - 1) / size + 1, next.steps);
    left = steps == next.steps && steps <= left / size ? left - steps * size : 0;
    at.steps += steps;
    at.samples += steps * next.samples;
  }
  config.reject(length_keys_of(config).front(), fmt::format("comes to over {} steps, which is the limit", kMostSteps));
}

/// The ramps' own errors come with the layout, which is checked later.
bool has_valid_ramps(const Config& config) {
  const auto is_valid = [](const Ramp& ramp, int64_t target) {
    return !ramp || (ramp.start < target && (target - ramp.start) % ramp.increment == 0);
  };
  return is_valid(config.training.batch_ramp, config.training.global_batch_size) &&
         is_valid(config.training.length_ramp, config.data.seq_length);
}

void resolve_schedule(Config& config) {
  LrSchedule& lr = config.optimizer.schedule;
  const double fraction = config.optimizer.lr_warmup_fraction;
  if (!config.is_given("optimizer.lr_decay_iters"))
    lr.decay_end = std::max(config.training.train_iters, fraction > 0 ? 0 : lr.warmup_steps);
  if (fraction > 0) lr.warmup_steps = rounded_up(fraction * static_cast<double>(lr.decay_end));
  if (!config.is_given("optimizer.lr_wsd_decay_iters")) lr.wsd_decay_steps = ceil_div(lr.decay_end, 10);
  if (lr.floor > lr.peak)
    config.reject("optimizer.min_lr", fmt::format("is {}, above optimizer.lr {}", lr.floor, lr.peak));
  if (lr.decay_end < lr.warmup_steps) {
    config.reject("optimizer.lr_decay_iters",
                  fmt::format("is {}, before the end of the warm-up at step {}", lr.decay_end, lr.warmup_steps));
  }
  if (lr.wsd_decay_steps > lr.decay_end) {
    config.reject("optimizer.lr_wsd_decay_iters",
                  fmt::format("is {}, but the decay ends at step {}", lr.wsd_decay_steps, lr.decay_end));
  }
}

}  // namespace

std::string length_key_of(const Config& config) {
  const std::vector<std::string> keys = length_keys_of(config);
  return keys.empty() ? "training.train_iters" : keys.front();
}

void resolve_length(Config& config) {
  TrainingConfig& training = config.training;
  const std::vector<std::string> keys = length_keys_of(config);
  if (keys.size() > 1)
    config.reject(keys[0], fmt::format("and {0} each give the run's length; remove one, or pass {0}=null", keys[1]));
  if (!keys.empty())
    training.train_iters =
        training.train_epochs > 0 || !has_valid_ramps(config) ? kMostSteps : last_step_of(config, {});
  resolve_schedule(config);
}

void settle_length(Config& config, const RunPosition& position) {
  TrainingConfig& training = config.training;
  const auto replace = [&](const std::string& key, const char* by) {
    config.origins[by] = config.origins.at(key);
    config.origins.erase(key);
  };
  if (!training.counts_steps()) {
    training.train_iters = last_step_of(config, position);
    if (training.train_epochs > 0 && !config.is_given("training.eval_interval"))
      training.eval_interval =
          std::min(training.eval_interval, ceil_div(position.samples_per_epoch, training.global_batch_size));
    replace(length_keys_of(config).front(), "training.train_iters");
    training.train_epochs = 0;
    training.train_samples = training.train_tokens = 0;
    resolve_schedule(config);
  }
  if (std::exchange(config.optimizer.lr_warmup_fraction, 0) > 0)
    replace("optimizer.lr_warmup_fraction", "optimizer.lr_warmup_iters");
}

RunTotals totals_of(const Config& config) {
  RunPosition at;
  double tokens = 0;
  while (at.steps < config.training.train_iters) {
    const Stretch next(config, at);
    const int64_t steps = std::min(next.steps, config.training.train_iters - at.steps);
    at.steps += steps;
    at.samples += steps * next.samples;
    tokens +=
        static_cast<double>(steps) * static_cast<double>(next.samples * next.length * sequences_per_sample(config));
  }
  return {at.samples, tokens};
}

}  // namespace lockstep
