#include "training/commands/verification.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "parallel/shape_world.h"
#include "training/config/resolve.h"
#include "training/control/watchdog.h"
#include "training/data/run_data.h"
#include "training/device/device.h"
#include "training/monitors/reporter.h"
#include "training/objectives/reference.h"
#include "training/plan/admission.h"
#include "training/plan/dry_run.h"
#include "training/train.h"
#include "training/weights/loading.h"
#include "training/weights/teacher.h"

namespace lockstep {
namespace {

double rounding_of(Precision precision) {
  // FP8 has three mantissa bits or two, so the last bit of a bf16 operand can move its cast by an eighth.
  return precision == Precision::fp32 ? 1e-5 : precision == Precision::fp8 ? 0.25 : 3e-2;
}

/// Rank 0 must hold the whole reference model beside its own shard.
void require_room_for_the_reference(const Config& config, const Placement& placement) {
  together(*placement.world, [&] {
    if (placement.world->rank() != 0) return;
    const int64_t part = needed_bytes(config, placement);
    const int64_t needed = dry_run(on_one_rank(config), *make_solo_world(), *placement.backend).max_reserved +
                           part * std::ssize(placement.memory_sharers);
    const int64_t available = placement.backend->available_bytes();
    if (needed <= available) return;
    refuse(
        "{}: with the whole model on rank 0, verify needs {} there, and {} is available.\n"
        "Keep the layout and shrink the model: lower model.num_layers, data.seq_length or model.vocab_size",
        config.source, format_bytes(needed), format_bytes(available));
  });
}

void require_a_finite_gradient(std::span<const Difference> compared) {
  if (std::ranges::find(compared, "grad_norm", &Difference::name) != compared.end()) return;
  throw AgreedError(
      "even on one rank no step had a finite gradient, so none was compared; in fp16, lower "
      "optimizer.initial_loss_scale",
      1);
}

}  // namespace

Config on_one_rank(Config config) {
  config.parallel = {};
  config.training.recompute = Recompute::none;
  return config;
}

void verify(Config config, int64_t steps, double tolerance, World& world, Log& log) {
  // The timeout grows with the world size, because the other ranks wait while rank 0 repeats the work of all of them.
  const Watchdog watchdog(world, config.run.distributed_timeout_minutes * world.size());
  require_one_config(config, world);
  const ResumeState resume = resume_state_of_a_new_run(config, world, log);
  together(world, [&] {
    if (config.run.bitwise && tolerance > 0)
      refuse("--tolerance has no effect with run.bitwise, where every bit must agree");
  });
  RunData data(config, resume.tokenizer, world, log);
  const std::optional<StoredTeacher> teacher = open_teacher(config, data.tokenizer().get(), std::nullopt, world, log);
  const Placement placement = start_device(config, world, log);
  require_room_for_the_reference(config, placement);

  RankContext rank(config, *placement.world, *placement.backend);
  Trainer layout(rank);
  log_model_and_layout(rank, layout.model(), log);
  const std::unique_ptr<World> alone = make_solo_world();
  RankContext only_rank(on_one_rank(config), *alone, *placement.backend);
  const std::unique_ptr<Trainer> reference = world.rank() == 0 ? std::make_unique<Trainer>(only_rank) : nullptr;
  if (resume.initial)
    load_weights(*resume.initial->weights_for(config.model, config.run.seed), layout.parameters(), world);
  if (resume.initial && reference)
    load_weights(*resume.initial->weights_for(config.model, config.run.seed), reference->parameters(), *alone);
  if (teacher) teacher->load_into(layout.objective(), world);
  if (teacher && reference) teacher->load_into(reference->objective(), *alone);
  complete_reference({.steps = {1, steps + 1}}, resume, rank, layout.model(), data, log);  // DPO's, for both

  std::vector<std::vector<Difference>> differences;
  const bool replays_routing = config.model.moe && !config.run.bitwise;
  int64_t flips = 0;
  for (int64_t step = 1; step <= steps; ++step) {
    world.heartbeat()->enter("verifying", step);
    const BatchShape shape = data.shape_of(step);
    const std::vector<Batch> own = data.training_batches(rank.batch_share(shape), step);
    const std::vector<Batch> all = data.training_batches(
        reference ? only_rank.batch_share(shape) : BatchShare{.seq_length = shape.seq_length}, step);
    StepComparison comparison = compare_step({&layout, own}, {reference.get(), all}, step, replays_routing, world);
    differences.push_back(std::move(comparison.differences));
    flips += comparison.flips;
  }
  if (replays_routing)
    log.info("the layout took one rank's routing; rounding would have flipped {}", count_of(flips, "choice"));
  if (config.run.bitwise) return judge_bits(differences, log);
  judge(differences, tolerance > 0 ? tolerance : rounding_of(config.run.precision), log);
}

void judge_bits(const std::vector<std::vector<Difference>>& steps, Log& log) {
  std::vector<Difference> all;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const Difference& difference : steps[step]) {
      all.push_back(difference);
      if (difference.unequal == 0) continue;
      throw AgreedError(fmt::format("at step {} the {} differs from one rank's in {}, by {:.2e} of its norm", step + 1,
                                    difference.name, count_of(difference.unequal, "value"), difference.error),
                        1);
    }
  }
  require_a_finite_gradient(all);
  log.info("verified: over {} the loss, the norms and every gradient and weight have one rank's bits",
           count_of(std::ssize(steps), "step"));
}

void judge(const std::vector<std::vector<Difference>>& steps, double tolerance, Log& log) {
  std::vector<Difference> largest;
  std::string first_fault;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const auto& [name, error, if_missing, unequal] : steps[step]) {
      auto entry = std::ranges::find(largest, name, &Difference::name);
      if (entry == largest.end()) entry = largest.insert(entry, {name, 0, 0});
      entry->if_missing = std::max(entry->if_missing, if_missing);
      if (std::isnan(error) || error > entry->error) entry->error = error;
      if (error <= tolerance || !first_fault.empty()) continue;
      first_fault = fmt::format("at step {} the {} differs from one rank's by {:.2e}, beyond the tolerance of {:g}",
                                step + 1, name, error, tolerance);
    }
  }
  for (const auto& [name, error, if_missing, unequal] : largest)
    log.info("{:9.2e}  {}{}", error, name, error <= tolerance ? "" : "  <- beyond rounding");
  if (!first_fault.empty()) throw AgreedError(first_fault, 1);
  require_a_finite_gradient(largest);
  // At fp32's tolerance, only gradients that are mathematically zero are this small.
  const auto unchecked =
      std::ranges::count_if(largest, [&](const Difference& entry) { return entry.if_missing / 2 <= tolerance; });
  if (unchecked > 0 && tolerance > 1e-3) {
    log.warn_once(fmt::format(
        "at this tolerance {} would pass with half missing, being small beside the whole model's gradient.\n"
        "Verify with run.precision=fp32 to check small gradients too",
        count_of(unchecked, "gradient")));
  }
  log.info("verified: over {} the largest error is {:.2e}, within {:g}", count_of(std::ssize(steps), "step"),
           std::ranges::max(largest, {}, &Difference::error).error, tolerance);
}

}  // namespace lockstep
