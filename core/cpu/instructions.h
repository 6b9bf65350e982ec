// Which of the processor's instructions the CPU back end uses. Like Highway's own choice, it is the whole process's.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"

namespace lockstep::cpu {

/// What the 32-bit words of a product's packed operands hold.
enum class Terms : std::uint8_t {
  floats,
  pairs,           ///< two bf16 values of the depth, for AVX-512's dot product
  emulated_pairs,  ///< the same without that instruction, so that any processor can test them
};

struct InstructionSet {
  std::string name;
  int64_t highway_target = 0;
  Terms bf16_terms = Terms::floats;
  bool has_amx = false;
};

/// Those that this build and this processor have, best first.
const std::vector<InstructionSet>& instruction_sets();
/// The best, unless another was chosen.
const InstructionSet& instruction_set();
/// Refuses a name that is not among them.
void choose_instruction_set(std::string_view name);
/// The one that LOCKSTEP_CPU_ISA names, if it is set.
void choose_instruction_set_from_environment();

inline Terms terms_for(DType dtype) { return dtype == DType::bf16 ? instruction_set().bf16_terms : Terms::floats; }
constexpr int64_t values_in_a_word(Terms terms) { return terms == Terms::floats ? 1 : 2; }

/// Of one core.
int64_t level_2_cache_bytes();

}  // namespace lockstep::cpu
