#include "core/error.h"
#include "parallel/launcher.h"
#include "tools/cli/commands.h"
#include "training/commands/replay.h"
#include "training/commands/verification.h"
#include "training/config/parse.h"

#include <filesystem>

namespace lockstep {

int verify_command(const VerifyArguments& arguments) {
  return run_as_job([&](World& world, Log& log) {
    require_the_launchers_size(world);
    if (arguments.replay) return replay({arguments.config, arguments.from_step, arguments.overrides}, world, log);
    Config config;
    together(world, [&] {
      std::error_code ignored;
      if (std::filesystem::is_directory(arguments.config, ignored))
        refuse("{} is a folder, not a config; to audit a run, add --replay", arguments.config);
      config = read_config(arguments.config, arguments.overrides);
    });
    verify(config, arguments.steps, arguments.tolerance, world, log);
  });
}

}  // namespace lockstep
