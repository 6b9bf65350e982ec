#include "training/device/device.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <sstream>

#include "core/cpu/cpu_backend.h"
#include "core/cpu/instructions.h"
#include "core/error.h"
#include "core/system/host.h"
#include "parallel/launcher.h"
#include "training/checkpoint/conditions.h"
#include "training/config/layout.h"
#include "training/device/gpu_proof.h"
#include "training/device/gpu_setup.h"
#include "training/plan/admission.h"

namespace lockstep {
namespace {

/// Collective over `world`. The cores that each rank of this host may run on (its CPU affinity).
std::vector<std::vector<int>> cores_on_this_host(World& world) {
  std::string own;
  for (const int core : allowed_cores()) own += std::to_string(core) + ' ';
  const std::vector<std::string> everyone = world.all_gather(own);
  std::vector<std::vector<int>> cores;
  for (const int rank : world.host_ranks()) {
    std::istringstream list(everyone[rank]);
    cores.emplace_back(std::istream_iterator<int>(list), std::istream_iterator<int>());
  }
  return cores;
}

/// Collective over `world`. The number of threads for this CPU rank. Warns if cores would be idle or oversubscribed.
int choose_threads(const Config& config, World& world, Log& log) {
  const std::vector<std::vector<int>> cores = cores_on_this_host(world);
  const int usable = usable_core_count();
  const int fair = threads_per_rank(cores, usable);
  const int requested = requested_threads(config);
  const auto ranks = static_cast<int>(cores.size());

  std::string warning;
  if (requested == 0 && usable / ranks > fair) {
    warning = fmt::format(
        "only {} of this host's {} cores will work, because the ranks are bound to so few.\n"
        "To use them all, start with `mpirun --bind-to none`, or `srun --cpus-per-task={}`",
        ranks * fair, usable, usable / ranks);
  } else if (requested > fair) {
    warning = fmt::format("each rank starts {} threads, but its share of the cores is {}", requested, fair);
  }
  log.warn_together(warning);
  return requested > 0 ? requested : fair;
}

/// Collective over `world`. Resolves `auto` by whether every rank is faster in bf16.
void resolve_precision(Config& config, World& world, bool native_bf16, Log& log) {
  std::array without_bf16 = {native_bf16 ? 0.0 : 1.0};
  world.sum(without_bf16);
  Precision& precision = config.run.precision;
  if (precision == Precision::automatic) precision = automatic_precision(config, without_bf16[0] == 0);
  if (config.run.device == Device::cpu && (precision == Precision::fp16 || precision == Precision::fp8)) {
    log.info("on a CPU, {} rounds as a GPU would but is no faster: it is for studying the numerics",
             precision_name(config));
  } else if (precision == Precision::bf16 && without_bf16[0] > 0) {
    log.info("bf16 is stored as such but multiplied in fp32, for want of faster instructions");
  }
}

/// Collective over `world`. Refuses a bitwise job whose ranks would round differently.
void require_one_arithmetic(const Config& config, const Backend& backend, World& world) {
  const std::vector<std::string> all = world.all_gather(arithmetic_of(config, backend));
  together(world, [&] {
    const auto other = std::ranges::find_if(all, [&](const std::string& name) { return name != all.front(); });
    if (other == all.end()) return;
    config.reject("run.bitwise", fmt::format("needs ranks that round alike, but rank 0 has {} and rank {} has {}.\n"
                                             "Use one model of GPU, or give all CPUs the same LOCKSTEP_CPU_ISA",
                                             all.front(), other - all.begin(), *other));
  });
}

}  // namespace

int requested_threads(const Config& config) {
  int threads = 0;
  std::istringstream(environment_variable("OMP_NUM_THREADS").value_or("")) >> threads;
  return config.run.threads > 0 ? static_cast<int>(config.run.threads) : std::max(threads, 0);
}

Placement open_device(Config& config, World& world, Log& log) {
  const GpuSearch search =
      config.run.device == Device::cpu ? GpuSearch{.obstacle = "run.device is cpu"} : find_gpus(world);
  together(world, [&] {
    if (config.run.device == Device::cuda && search.obstacle) {
      config.reject("run.device",
                    fmt::format("is cuda, but {}; to train on the CPU, make it cpu or auto", *search.obstacle));
    }
  });
  const std::string reason = config.run.device == Device::automatic
                                 ? "; chosen because " + search.obstacle.value_or("every rank has a GPU")
                                 : "";
  config.run.device = search.obstacle ? Device::cpu : Device::cuda;

  Placement placement{.world = &world, .memory_sharers = world.host_ranks()};
  if (search.obstacle) {
    placement.threads = choose_threads(config, world, log);
    together(world, [&] {
      cpu::choose_instruction_set_from_environment();
      placement.backend = make_cpu_backend(placement.threads);
    });
    resolve_precision(config, world, placement.backend->info().native_bf16, log);
  } else {
    resolve_precision(config, world, true, log);
    placement = open_gpu(config, search, world, log);
  }
  placement.backend->set_heartbeat(world.heartbeat());
  placement.backend->set_bitwise(config.run.bitwise);
  if (config.run.bitwise) require_one_arithmetic(config, *placement.backend, world);
  log.info("device: {}; precision {}{}", placement.backend->info().description, precision_name(config), reason);
  return placement;
}

Placement start_device(Config& config, World& world, Log& log, Work work) {
  Placement placement = open_device(config, world, log);
  if (work == Work::training) {
    resolve_layout(config, world.size());  // the default microbatch depends on the device
    log.warn_together(unused_tasks_warning(world));
    require_enough_memory(config, placement);
  }
  if (placement.gpu != nullptr) prove_gpu(config, work, *placement.gpu, world, log);
  return placement;
}

double cores_per_thread(const Config& config, World& world) {
  const std::vector<std::vector<int>> cores = cores_on_this_host(world);
  const int usable = usable_core_count();
  const int requested = requested_threads(config);
  return cores_per_thread(cores, usable, requested > 0 ? requested : threads_per_rank(cores, usable));
}

}  // namespace lockstep
