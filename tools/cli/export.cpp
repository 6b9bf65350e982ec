#include "training/commands/export.h"

#include "core/error.h"
#include "tools/cli/commands.h"
#include "training/checkpoint/retention.h"
#include "training/checkpoint/search.h"
#include "training/config/parse.h"

namespace lockstep {
namespace {

std::string best_of(const std::string& run, Log& log) {
  if (CheckpointStore::names_a_checkpoint(run)) refuse("--best chooses among a run's checkpoints, and {} is one", run);
  const CheckpointStore store = store_at(run);
  const StoredStep best = best_checkpoint(store);
  log.info("the best checkpoint is that of step {}, with a validation loss of {:.6g}", best.step,
           best.standing.validation.value_or(ValidationScore()).loss);
  return store.folder_of(best.step);
}

}  // namespace

int export_command(const ExportArguments& arguments) {
  return run_as_job([&](World& world, Log& log) {
    together(world, [&] {
      if (world.size() > 1) refuse("export runs alone, without mpirun");
    });
    refuse_other_overrides(arguments.overrides, {"model.init_from", "data.tokenizer"}, "export");
    ExportRequest request{.model = arguments.model,
                          .base = override_of(arguments.overrides, "model.init_from"),
                          .tokenizer = override_of(arguments.overrides, "data.tokenizer"),
                          .output = arguments.output,
                          .merges_adapters = arguments.merge_lora};
    if (arguments.best) request.model = best_of(arguments.model, log);
    request.format = {arguments.dtype == "fp32"   ? DType::fp32
                      : arguments.dtype == "bf16" ? DType::bf16
                                                  : DType::fp16,
                      static_cast<int64_t>(arguments.shard_gigabytes * 1e9)};
    export_model(request, world, log);
  });
}

}  // namespace lockstep
