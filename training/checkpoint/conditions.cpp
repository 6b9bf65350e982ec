#include "training/checkpoint/conditions.h"

#include <algorithm>

#include "core/cpu/instructions.h"
#include "core/error.h"
#include "training/weights/resume_state.h"

namespace lockstep {
namespace {

/// Raise this whenever a change to the code changes the digests in tests/core/ops/digest_test.cpp, or a GPU's.
constexpr int kKernelsVersion = 1;

/// Whether a line of `changes_since` is about a key that decides what a step computes from its batch. The batches
/// themselves are in the data's history.
bool decides_the_training(const std::string& change) {
  const auto begins_with_any = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::any_of(starts, [&](std::string_view start) { return change.starts_with(start); });
  };
  return begins_with_any({"model.", "lora.", "fp8.", "optimizer.", "dpo.", "distill.", "training.objective",
                          "data.eod_", "data.reset_", "run.seed", "run.precision", "run.bitwise",
                          "training.logit_z_loss", "training.skip_iters", "training.seq_length_warmup"}) &&
         !begins_with_any({"model.init_from", "model.make_vocab_size_divisible_by", "optimizer.max_skipped_steps"});
}

}  // namespace

std::string arithmetic_of(const Config& config, const Backend& backend) {
  const cpu::InstructionSet& set = cpu::instruction_set();
  const bool has_pairs = cpu::terms_for(working_dtype(config), config.run.bitwise) != cpu::Terms::floats;
  const std::string device = config.run.device == Device::cuda ? backend.info().description
                             : has_pairs                       ? set.name
                             : set.has_fused_multiply_add()    ? "AVX2, AVX-512 or NEON"
                                                               : "a CPU without fused multiply-add";
  return fmt::format("{} (kernels of version {})", device, kKernelsVersion);
}

Conditions conditions_of_job(const Config& config, const Backend& backend, const std::optional<Checkpoint>& resumed,
                             Log& log) {
  const std::string arithmetic = arithmetic_of(config, backend);
  if (!resumed) return {arithmetic};
  const Conditions& before = resumed->manifest().conditions;
  if (before.arithmetic.empty()) return {arithmetic, resumed->step(), "the version of Lockstep"};
  if (before.arithmetic != arithmetic) {
    const std::string change =
        fmt::format("the arithmetic, from that of {} to that of {}", before.arithmetic, arithmetic);
    if (config.run.bitwise)
      log.warn_once(fmt::format("this resume changes {}, so the run will not have an unbroken run's bits", change));
    return {arithmetic, resumed->step(), change};
  }
  const std::vector<std::string> changes = changes_since(*resumed, config);
  const auto change = std::ranges::find_if(changes, decides_the_training);
  return change == changes.end() ? before : Conditions{arithmetic, resumed->step(), *change};
}

}  // namespace lockstep
