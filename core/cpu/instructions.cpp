#include "core/cpu/instructions.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>
#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>

#include "core/cpu/onednn.h"
#include "core/error.h"
#include "core/system/host.h"

namespace lockstep::cpu {
namespace {

/// The products that are faster on this processor than fp32's fused multiply-add.
struct FastProducts {
  bool bf16 = false;
  bool int16_in_avx2 = false;
  bool avx_vnni = false;
  bool avx512_vnni = false;
};

FastProducts find_fast_products() {
#ifdef __x86_64__
  // Intel's cores take as long for vdpbf16ps as for two multiply-adds, or longer. AMD's before Zen 3 have half as many
  // integer multipliers as FMA units. And without VNNI, AVX-512's two ports take as long for vpmaddwd and vpaddd as for
  // two multiply-adds.
  return {.bf16 = __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"),
          .int16_in_avx2 = !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h"),
          .avx_vnni = __builtin_cpu_supports("avxvnni") != 0,
          .avx512_vnni = __builtin_cpu_supports("avx512vnni") != 0};
#elif defined(__aarch64__)
  return {.bf16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0};
#else
  return {};
#endif
}

std::vector<InstructionSet> find_instruction_sets() {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  const FastProducts fast = find_fast_products();
  std::vector<InstructionSet> sets;
  for (const int64_t target : targets) {
    const auto add = [&](std::string name, Terms exact = Terms::floats, std::optional<Terms> int16 = {}) -> auto& {
      return sets.emplace_back(InstructionSet{std::move(name), target, exact, int16});
    };
    if (target == HWY_AVX3) {
      if (has_amx()) add("AMX_BF16", Terms::floats, Terms::int16_vnni).has_amx = true;
      if (fast.bf16) add("AVX512_BF16", Terms::pairs);
      if (fast.avx512_vnni) add("AVX512_VNNI", Terms::floats, Terms::int16_vnni);
      add("AVX512");
    } else if (target == HWY_AVX2) {
      if (fast.avx_vnni) add("AVX_VNNI", Terms::floats, Terms::int16_vnni);
      add("AVX2", Terms::floats, fast.int16_in_avx2 ? std::optional(Terms::int16) : std::nullopt);
    } else {
      if (target == HWY_NEON && fast.bf16) add("NEON_BF16", Terms::pairs);
      add(hwy::TargetName(target));
    }
  }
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
