#include "training/device/peak.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/system/host.h"
#include "training/device/device.h"

namespace lockstep {
namespace {

constexpr const char* kPeakState = "peak_flops";

/// Collective over `world`. A hash of everything that a CPU job's peak depends on.
double setting_of_the_peak(World& world, const Backend& backend, DType dtype, double cores_per_thread) {
  // The description names the instruction set and the number of threads.
  std::vector<std::string> settings = world.all_gather(
      fmt::format("{} {} {} {}\n", processor_model(), backend.info().description, name_of(dtype), cores_per_thread));
  std::ranges::sort(settings);
  Checksum checksum;
  for (const std::string& setting : settings) checksum.add(setting);
  return checksum_as_double(checksum.text());
}

double mean_over_ranks(World& world, double value) {
  std::array sum = {value};
  world.sum(sum);
  return sum[0] / world.size();
}

}  // namespace

DevicePeak find_device_peak(const Config& config, World& world, Backend& backend, const NamedState& saved) {
  if (config.monitoring.peak_tflops > 0) return {config.monitoring.peak_tflops * 1e12};
  const DType dtype = working_dtype(config);
  if (config.run.device == Device::cuda) return {mean_over_ranks(world, backend.peak_flops(dtype))};

  const double share = cores_per_thread(config, world);
  const double setting = setting_of_the_peak(world, backend, dtype, share);
  const auto kept = saved.find(kPeakState);
  const bool is_kept = kept != saved.end() && kept->second.size() == 2 && kept->second[1] == setting;
  const double flops = is_kept ? kept->second[0] : mean_over_ranks(world, share * backend.peak_flops(dtype));
  return {flops, {{kPeakState, {flops, setting}}}};
}

}  // namespace lockstep
