#include "core/cpu/instructions.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>

#include "core/cpu/onednn.h"
#include "core/error.h"
#include "core/system/host.h"

namespace lockstep::cpu {
namespace {

/// True only on AMD: Intel's cores take as long for vdpbf16ps as for two multiply-adds, or longer.
bool has_fast_bf16_dot_product() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

std::vector<InstructionSet> find_instruction_sets() {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  std::vector<InstructionSet> sets;
  if (targets.front() == HWY_AVX3 && has_amx()) sets.push_back({"AMX_BF16", HWY_AVX3, Terms::floats, true});
  if (targets.front() == HWY_AVX3 && has_fast_bf16_dot_product())
    sets.push_back({"AVX512_BF16", HWY_AVX3, Terms::pairs});
  for (const int64_t target : targets)
    sets.push_back({target == HWY_AVX3 ? "AVX512" : hwy::TargetName(target), target});
  sets.push_back({"EMULATED_BF16", targets.front(), Terms::emulated_pairs});
  return sets;
}

const InstructionSet*& chosen() {
  static const InstructionSet* set = instruction_sets().data();
  return set;
}

}  // namespace

bool InstructionSet::has_fused_multiply_add() const { return (highway_target & (HWY_AVX3 | HWY_AVX2 | HWY_NEON)) != 0; }

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = find_instruction_sets();  // choosing narrows what Highway reports
  return sets;
}

const InstructionSet& instruction_set() { return *chosen(); }

void choose_instruction_set(std::string_view name) {
  std::vector<std::string_view> names;
  for (const InstructionSet& set : instruction_sets()) {
    if (strcasecmp(set.name.c_str(), std::string(name).c_str()) == 0) {
      chosen() = &set;
      hwy::SetSupportedTargetsForTest(set.highway_target);
      return;
    }
    names.push_back(set.name);
  }
  refuse("this processor has no instruction set '{}', only {}", name, fmt::join(names, ", "));
}

void choose_instruction_set_from_environment() {
  const std::string name = environment_variable("LOCKSTEP_CPU_ISA").value_or("");
  try {
    if (!name.empty()) choose_instruction_set(name);
  } catch (const InputError& error) {
    refuse("LOCKSTEP_CPU_ISA cannot be followed: {}", error.what());
  }
}

int64_t level_2_cache_bytes() {
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);  // 0 on most Arm machines
  return reported > 0 ? std::clamp<int64_t>(reported, kMiB / 4, 2 * kMiB) : kMiB;
}

}  // namespace lockstep::cpu
