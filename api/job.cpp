#include "api/job.h"

#include "lockstep/train.h"
#include "parallel/launcher.h"
#include "parallel/mpi/mpi_world.h"
#include "parallel/shape_world.h"

namespace lockstep::api {

std::unique_ptr<World> world_of_all_processes() {
  if (!is_one_of_several_ranks()) return make_solo_world();
  static const MpiRuntime mpi;  // MPI cannot start twice, so it must outlast every call
  return mpi.world();
}

void run_job(World& world, Log& log, FunctionRef<void()> work) {
  try {
    require_the_launchers_size(world);
    work();
  } catch (const AgreedError& error) {
    throw TrainError(error.what(), error.exit_status() == 2);
  } catch (const std::exception& error) {
    if (world.size() == 1) throw TrainError(error.what(), exit_status_of(error) == 2);
    log.error(error);
    world.abort(exit_status_of(error));
  }
}

}  // namespace lockstep::api
