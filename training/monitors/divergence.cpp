#include "training/monitors/divergence.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "core/io/checksum.h"

namespace lockstep {
namespace {

constexpr const char* kDivergenceState = "divergence";
constexpr const char* kUnsuitedData =
    "The likely cause is data that these weights do not suit; check that it has their tokenizer";
constexpr double kLossesInTheMean = 50;
constexpr double kLossesToKnowTheLevel = 10;
constexpr int64_t kHighStepsOfABlowUp = 5;
/// A blow-up is healing if half the patience takes its excess loss down to this share.
constexpr double kHealing = 0.9;
/// A learning rate that grows by more than this factor in one step is suspect. A warm-up at most doubles it.
constexpr double kRateJump = 3;
/// An update that multiplies the parameter norm by more than this is suspect.
constexpr double kWeightsJump = 1.1;
/// A sound model is confidently wrong on data unlike its own, but its loss stays below this many times a guess's.
constexpr double kHardestData = 5;

/// A loss beyond this is far worse than guessing.
double hopeless_above(double guess) { return guess + std::max(guess / 2, 1.0); }

}  // namespace

DivergenceDetector::DivergenceDetector(Setting setting, const NamedState& saved) : setting_(std::move(setting)) {
  if (const auto numbers = saved.find(kDivergenceState); numbers != saved.end()) {
    std::array<double, sizeof(State) / sizeof(double)> members{};
    std::copy_n(numbers->second.begin(), std::min(members.size(), numbers->second.size()), members.begin());
    state_ = std::bit_cast<State>(members);
  }
  const double task = checksum_as_double(setting_.task);
  // Another task does not excuse a loss that was high already.
  if (std::exchange(state_.task, task) != task && !has_blown_up() && state_.high_steps == 0)
    state_.count = state_.usual_step = 0;
}

NamedState DivergenceDetector::state() const {
  const auto members = std::bit_cast<std::array<double, sizeof(State) / sizeof(double)>>(state_);
  return {{kDivergenceState, {members.begin(), members.end()}}};
}

/// The margin for losses without noise. A quarter of the way to guessing is about where a model lands that has kept
/// only the tokens' frequencies.
double DivergenceDetector::least_margin() const {
  return std::max({(setting_.guess - state_.level) / 4, state_.level / 4, 0.5});
}

double DivergenceDetector::margin() const { return std::max(least_margin(), 3 * state_.scatter); }

double DivergenceDetector::ceiling() const {
  return state_.first_loss > setting_.guess ? kHardestData * setting_.guess : hopeless_above(setting_.guess);
}

/// The first loss on a task comes from weights that no step on it has touched, so it tells how hard the task is. Later
/// losses may already show the damage of too high a learning rate.
std::optional<std::string> DivergenceDetector::begin_task(double loss) {
  State& state = state_;
  state.first_loss = std::exchange(setting_.has_untrained_weights, false) ? 0 : loss;
  state.level = state.recent = state.first_loss > 0 ? loss : setting_.guess;
  state.scatter = 0;
  if (state.level <= hopeless_above(setting_.guess)) return std::nullopt;
  return fmt::format("the loss begins at {:.4g}, where guessing gives {:.4g}.\n{}", loss, setting_.guess,
                     kUnsuitedData);
}

std::optional<std::string> DivergenceDetector::add(const Step& step) {
  State& state = state_;
  if (!std::isfinite(step.loss) || !std::isfinite(step.grad_norm)) {
    state.update_is_suspect = 1;
    ++state.high_steps;
    return std::nullopt;
  }
  const bool is_first = state.count == 0 && state.high_steps == 0 && !has_blown_up();
  std::optional<std::string> alert = is_first ? begin_task(step.loss) : std::nullopt;

  const double limit = std::min(state.level + margin() * (state.count < kLossesToKnowTheLevel ? 2 : 1), ceiling());
  state.recent += (std::min(step.loss, limit) - state.recent) / 4;
  state.high_steps = step.loss > limit ? state.high_steps + 1 : 0;
  if (has_blown_up()) {
    follow_blow_up(step);
  } else if (state.high_steps == 0) {
    learn(step);
  }
  state.last_loss = step.loss;
  note_update(step);
  if (has_blown_up() || state.high_steps < kHighStepsOfABlowUp) return alert;
  begin_blow_up(step.number + 1 - static_cast<int64_t>(state.high_steps));
  state.recent = limit;
  return diagnosis();
}

void DivergenceDetector::learn(const Step& step) {
  State& state = state_;
  if (state.count > 0) {
    const double distance = std::abs(step.loss - std::min(state.last_loss, state.level + margin()));
    state.scatter += (distance - state.scatter) / std::min(state.count, kLossesInTheMean);
  }
  state.mean += (step.loss - state.mean) / std::min(++state.count, kLossesInTheMean);
  state.level = state.count <= kLossesInTheMean ? state.mean : std::min(state.level, state.mean);
  if (state.first_loss > 0) state.level = std::min(state.level, state.first_loss);
  if (state.recent <= state.setback_loss + margin() / 10) state.setback_step = 0;
  if (step.loss > state.level + least_margin() / 4) return;
  state.usual_step = static_cast<double>(step.number);
  state.usual_loss = step.loss;
  state.usual_recent = state.recent;
  state.usual_lr = step.lr;
}

void DivergenceDetector::begin_blow_up(int64_t onset) {
  State& state = state_;
  state.onset = static_cast<double>(onset);
  state.window_steps = state.window_excess = state.last_window_excess = 0;
  if (state.setback_step > 0) return;
  state.setback_step = state.usual_step;
  state.setback_loss = std::min(state.level, state.usual_recent);
}

void DivergenceDetector::follow_blow_up(const Step& step) {
  State& state = state_;
  if (state.recent <= std::min(state.level + margin() / 2, (setting_.guess + ceiling()) / 2)) {
    state.onset = 0;
    return;
  }
  state.window_excess +=
      (step.loss - std::min(state.level, setting_.guess) - state.window_excess) / ++state.window_steps;
  if (2 * state.window_steps < static_cast<double>(setting_.patience)) return;
  has_lasted_ = state.last_window_excess > 0 && state.window_excess > kHealing * state.last_window_excess;
  state.last_window_excess = std::exchange(state.window_excess, 0);
  state.window_steps = 0;
}

/// A ruinous update shows in the loss only a step later, and a checkpoint may come between.
void DivergenceDetector::note_update(const Step& step) {
  State& state = state_;
  const bool rate_jumps = step.lr > kRateJump * state.lr;
  if (rate_jumps && !has_blown_up()) {
    state.lr_jump_step = static_cast<double>(step.number);
    state.lr_before_jump = state.lr;
    state.lr_after_jump = step.lr;
  }
  state.lr = step.lr;
  state.update_is_suspect = rate_jumps || !(step.param_norm <= kWeightsJump * state.param_norm) ? 1 : 0;
  if (std::isfinite(step.param_norm)) state.param_norm = step.param_norm;
}

bool DivergenceDetector::is_in_doubt() const {
  // Until the mean is full, the scatter may be that of a blow-up itself.
  const double allowed = (state_.count < kLossesInTheMean ? least_margin() : margin()) / 4;
  return has_blown_up() || state_.high_steps > 0 || state_.update_is_suspect > 0 ||
         state_.recent > state_.level + allowed;
}

bool DivergenceDetector::settle(int64_t step, std::optional<double> loss_on_usual_batch) {
  State& state = state_;
  has_lasted_ = false;
  const double limit = std::min(state.usual_loss + least_margin() / (has_blown_up() ? 2 : 1), ceiling());
  const bool has_diverged =
      loss_on_usual_batch ? !(*loss_on_usual_batch <= limit) : has_blown_up() || state.high_steps > 0;
  if (!has_diverged) {
    if (has_blown_up()) state.count = state.setback_step = 0;
    state.onset = state.high_steps = state.update_is_suspect = 0;
    state.recent = state.level;
    return false;
  }
  if (!has_blown_up() && loss_on_usual_batch) {
    state.last_loss = std::isfinite(*loss_on_usual_batch) ? *loss_on_usual_batch : std::numeric_limits<float>::max();
    state.recent = limit;
  }
  // `begin_blow_up` resets the windows, so a job that resumes from here has the whole patience to heal.
  begin_blow_up(has_blown_up() ? static_cast<int64_t>(state.onset)
                               : std::min(step, step + 1 - static_cast<int64_t>(state.high_steps)));
  return true;
}

std::optional<int64_t> DivergenceDetector::sound_step() const {
  if (state_.setback_step == 0 && !is_in_doubt()) return std::nullopt;
  // A step's loss vouches for the weights before its update.
  return std::max<int64_t>(static_cast<int64_t>(state_.setback_step > 0 ? state_.setback_step : state_.usual_step) - 1,
                           0);
}

std::string DivergenceDetector::diagnosis() const {
  if (!has_blown_up()) return "";
  const std::string past = state_.usual_step > 0 ? fmt::format("it was {:.4g} and ", state_.usual_recent) : "";
  return fmt::format("the loss has been far too high since step {}: it is {:.4g}, where {}guessing gives {:.4g}.\n{}",
                     static_cast<int64_t>(state_.onset), state_.last_loss, past, setting_.guess, likely_cause());
}

std::string DivergenceDetector::likely_cause() const {
  const State& state = state_;
  if (state.count == 0 && state.first_loss > 0) return kUnsuitedData;
  if (state.count == 0)
    return "It was so from the start, so the likely cause is too large a model.init_method_std, or another initial "
           "deviation";
  const bool follows_a_jump =
      state.lr_jump_step > 0 && state.onset - state.lr_jump_step <= static_cast<double>(setting_.patience);
  if (follows_a_jump && state.lr_before_jump > 0) {
    return fmt::format("The likely cause is the learning rate, which rose from {:.3g} to {:.3g}; lower optimizer.lr",
                       state.lr_before_jump, state.lr_after_jump);
  }
  return fmt::format("The likely cause is the learning rate of {:.3g}; lower optimizer.lr, or {}", state.usual_lr,
                     follows_a_jump ? "warm up for longer" : "if the batches there are bad, set training.skip_iters");
}

}  // namespace lockstep
