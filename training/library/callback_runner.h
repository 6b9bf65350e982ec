#pragma once

#include <map>
#include <optional>

#include "lockstep/callbacks.h"
#include "training/data/run_data.h"
#include "training/library/sharded_model.h"

namespace lockstep {

/// Calls the library caller's callbacks. Each of the four methods that do so is collective over all ranks, costs
/// nothing without its callback, and throws a RecoverableError if the callback fails on any rank.
class CallbackRunner : private RunHandle {
 public:
  /// Collective over all ranks. `callbacks`, `rank`, `model` and `data` must outlive it.
  CallbackRunner(const Callbacks& callbacks, RankContext& rank, ModelShard& model, const RunData& data,
                 std::vector<int32_t> stops);

  void before_step(int64_t step);
  void after_step(int64_t step, FunctionRef<std::vector<Metric>()> metrics);
  void after_evaluation(int64_t step, std::span<const Metric> metrics);
  void after_save(int64_t step, int64_t saved_step, const std::string& folder);

  bool awaits_saves() const { return static_cast<bool>(callbacks_.after_save); }
  /// Why the run is to stop, if a callback has asked for that on any rank. It is the same on all.
  const std::optional<std::string>& stop_reason() const { return stop_reason_; }
  /// What this rank's callbacks have reported since this was last asked.
  std::vector<Metric> take_metrics();

 private:
  int64_t step() const override { return step_; }
  std::vector<int64_t> sample_numbers() const override;
  int rank() const override { return rank_.world.rank(); }
  int ranks() const override { return rank_.world.size(); }
  Model& model() override { return model_; }
  void report(const std::string& name, double value) override { reported_["custom/" + name] = value; }
  void stop(const std::string& reason) override {
    own_reason_ = reason.empty() ? "a callback has asked for it" : reason;
  }

  void call(std::string_view name, int64_t step, FunctionRef<void()> callback);

  const Callbacks& callbacks_;
  RankContext& rank_;
  const RunData& data_;
  Meetings meetings_;
  ShardedModel model_;
  int64_t step_ = 0;
  std::map<std::string, double> reported_;
  std::string own_reason_;
  std::optional<std::string> stop_reason_;
};

}  // namespace lockstep
