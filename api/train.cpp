#include "lockstep/train.h"

#include <algorithm>

#include "api/job.h"
#include "core/error.h"
#include "core/system/file.h"
#include "training/config/parse.h"
#include "training/control/stop.h"
#include "training/library/custom_config.h"
#include "training/train.h"

namespace lockstep {
namespace {

Config config_of(const TrainRequest& request) {
  if (std::ranges::count(request.sinks, nullptr) > 0) refuse("the request has a null sink");
  Config config = request.config.empty() ? parse_config("", "the request", request.overrides)
                                         : read_config(request.config, request.overrides);
  use_custom_data(config, request.data, request.validation_data);
  use_custom_loss(config, request.loss);
  return config;
}

}  // namespace

TrainResult train(const TrainRequest& request) {
  reserve_standard_descriptors();
  if (request.catches_signals) catch_stop_signals();
  const std::unique_ptr<World> world = api::world_of_all_processes();
  Log log(*world);
  log.make_console_asynchronous();
  TrainResult result;
  api::run_job(*world, log, [&] {
    Config config;
    together(*world, [&] { config = config_of(request); });
    const auto [status, resume_command] = train(config, *world, log, request.sinks, request.callbacks);
    result = {status.state == RunState::finished, status.step, status.reason, resume_command};
  });
  return result;
}

}  // namespace lockstep
