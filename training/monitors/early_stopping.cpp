#include "training/monitors/early_stopping.h"

#include <fmt/format.h>

#include "core/io/checksum.h"
#include "core/text.h"

namespace lockstep {
namespace {

constexpr const char* kEarlyStoppingState = "early_stopping";

}  // namespace

EarlyStopping::EarlyStopping(const NamedState& saved) {
  const auto numbers = saved.find(kEarlyStoppingState);
  if (numbers == saved.end() || numbers->second.size() != 5) return;
  const std::vector<double>& all = numbers->second;
  state_ = {all[0], all[1], all[2], all[3], all[4]};
}

void EarlyStopping::add(int64_t step, double loss, const std::string& basis) {
  const auto now = static_cast<double>(step);
  const double hash = checksum_as_double(basis);
  if (now <= state_.last_step) return;
  if (hash != state_.basis || loss < state_.best_loss) {
    state_ = {hash, now, now, loss, 0};
  } else {
    state_.last_step = now;
    ++state_.waited;
  }
}

std::string EarlyStopping::reason() const {
  return fmt::format("the validation loss has not fallen below {:.4f}, that of step {}, in {}", state_.best_loss,
                     state_.best_step, count_of(static_cast<int64_t>(state_.waited), "evaluation"));
}

NamedState EarlyStopping::state() const {
  if (state_.last_step == 0) return {};
  return {{kEarlyStoppingState, {state_.basis, state_.last_step, state_.best_step, state_.best_loss, state_.waited}}};
}

}  // namespace lockstep
