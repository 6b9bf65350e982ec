#pragma once

#include <string>
#include <vector>

#include "tests/support/numbers.h"
#include "training/evaluation.h"
#include "training/trainer.h"

namespace lockstep::test {

using Overrides = std::vector<std::string>;
Overrides operator+(Overrides a, const Overrides& b);

/// A small Llama with 4 layers, 8 heads and 2 KV heads, a vocabulary of 19, and 12 samples of 10 tokens a step.
extern const char* const kSmallModel;  // NOLINT(readability-identifier-naming): a constant

/// `distill.teacher` may be `dense`, `capped` or `mixture`: small models unlike the student, with drawn weights.
Config resolved_config(const Overrides& overrides, int ranks, const std::string& yaml = kSmallModel);

/// A trainer with everything around it, fed from memory.
class Rig {
 public:
  /// Without a job, it is alone; without a back end, it has a CPU thread. Precision is fp32 unless overridden.
  explicit Rig(const Overrides& overrides = {}, World* world = nullptr, std::unique_ptr<Backend> backend = nullptr,
               const std::string& yaml = kSmallModel);

  const Config& config() const { return rank_.config; }
  World& world() { return *world_; }
  Backend& backend() { return *backend_; }
  RankContext& rank() { return rank_; }
  Trainer& trainer() { return trainer_; }

  /// This replica's share of a global batch of seeded random tokens, or of the given ones (seq_length + 1 a sequence).
  /// Under DPO the random ones are pairs of all lengths, with made-up references.
  std::vector<Batch> batches(int64_t step) const;
  std::vector<Batch> batches_of(std::span<const double> samples) const;
  LossTotal evaluate(std::span<const Batch> batches) {
    return evaluate_batch(rank_, trainer_.model(), trainer_.objective(), batches);
  }
  StepResult step(int64_t step) { return trainer_.step(batches(step), step); }

  /// Collective. Puts the whole model together, and fails the test unless all copies of an element have the same bits.
  NamedTensors weights() { return assemble({"weights", trainer_.parameters().weights()}); }
  /// Collective. The elements that the ranks hold, adapters included, without padding and with copies counted once.
  int64_t count_parameters();
  /// Gradients are without the loss scale.
  NamedTensors gradients();
  /// Those that are named; the others stay.
  void set_weights(const NamedTensors& tensors);
  void set_gradients(const NamedTensors& tensors) {
    scatter(tensors, trainer_.parameters().gradients(), trainer_.loss_scale());
  }
  /// The same for everything in a checkpoint, kind by kind.
  std::vector<NamedTensors> state();
  void set_state(const std::vector<NamedTensors>& state);

  /// Collective. As step 1 of the run in that folder.
  void save(const std::string& run_dir, bool in_background);
  void load(const std::string& run_dir);
  /// Collective. The logits after each of the tokens from the second on, through a KV cache.
  std::vector<double> decode(const std::vector<int32_t>& text);

 private:
  std::vector<Batch> pairs(int64_t step) const;
  NamedTensors assemble(const StateBuffer& buffer);
  void scatter(const NamedTensors& tensors, const FlatBuffer& buffer, double factor = 1);

  std::unique_ptr<World> solo_;
  World* world_;
  std::unique_ptr<Backend> backend_;
  RankContext rank_;
  Trainer trainer_;
};

}  // namespace lockstep::test
