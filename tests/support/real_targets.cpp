#include "core/cpu/cpu_backend.h"
#include "core/cpu/instructions.h"
#include "tests/support/targets.h"

namespace lockstep::test {

std::vector<Target> all_targets() {
  std::vector<Target> targets = cuda_targets("cuda");
  for (const Target& target : cudnn_targets("cuda")) targets.push_back(target);

  int threads = 2;
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
    const auto make = [set, threads] {
      cpu::choose_instruction_set(set.name);
      return make_cpu_backend(threads);
    };
    for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
      if (dtype == DType::bf16 || !(set.name.ends_with("BF16") || set.name.ends_with("VNNI")))
        targets.push_back({set.name + "_" + std::string(name_of(dtype)), make, dtype});
    }
    threads = threads % 3 + 1;  // so that 1, 2 and 3 threads all occur
  }
  return targets;
}

}  // namespace lockstep::test
