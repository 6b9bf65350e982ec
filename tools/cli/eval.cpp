#include "parallel/launcher.h"
#include "tools/cli/commands.h"
#include "training/commands/evaluate.h"

namespace lockstep {

int eval_command(const EvalArguments& arguments) {
  const auto eval = [&](World& world, Log& log) {
    require_the_launchers_size(world);
    const std::vector<Metric> result =
        evaluate({arguments.config, arguments.overrides, arguments.checkpoint}, world, log);
    if (arguments.json && world.rank() == 0) fmt::print("{}\n", to_json(result));
  };
  return run_as_job(eval, arguments.json ? Log::Stream::standard_error : Log::Stream::standard_output);
}

}  // namespace lockstep
