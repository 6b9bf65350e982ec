#include <fmt/format.h>
#include <utf8proc.h>
#include <xxhash.h>
#include <zlib.h>
#include <zstd.h>

#include "core/cpu/instructions.h"
#include "core/cpu/onednn.h"
#include "core/gpu/gpu.h"
#include "core/system/module.h"
#include "data/ingest/table_reader.h"
#include "parallel/gpu/gpu_world.h"
#include "parallel/mpi/mpi_world.h"
#include "tools/cli/commands.h"

namespace lockstep {
namespace {

template <class Module>
std::string module_line() try {
  return fmt::format("{:<11}{}\n", Module::kName, load_module<Module>().versions());
} catch (const std::runtime_error& error) {
  return fmt::format("{:<11}not available: {}\n", Module::kName, error.what());
}

}  // namespace

std::string version_report() {
  std::vector<std::string> sets;
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) sets.push_back(set.name);
  return fmt::format(
      "lockstep {}\n"
      "cpu        oneDNN {}; this processor has {}\n"
      "{}{}{}{}"
      "mpi        {}\n"
      "built with {}\n"
      "loaded     utf8proc {}, xxHash {}.{}.{}, zlib {}, zstd {}",
      LOCKSTEP_VERSION, cpu::onednn_version(), fmt::join(sets, ", "), module_line<CudaModule>(),
      module_line<CudnnModule>(), module_line<NcclModule>(), module_line<ArrowModule>(), mpi_library_version(),
      LOCKSTEP_BUILT_WITH, utf8proc_version(), XXH_versionNumber() / 10000, XXH_versionNumber() / 100 % 100,
      XXH_versionNumber() % 100, zlibVersion(), ZSTD_versionString());
}

}  // namespace lockstep
