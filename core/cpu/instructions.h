// Which instruction set the CPU back end uses. Like Highway's own choice, it applies to the whole process.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"

namespace lockstep::cpu {

/// What each 32-bit word of a GEMM's packed operands holds.
enum class Terms : std::uint8_t {
  floats,          ///< one fp32 value
  pairs,           ///< two bf16 values along the inner dimension, for AVX-512's dot product
  emulated_pairs,  ///< the same pairs without that instruction, so that any processor can test them
};

struct InstructionSet {
  std::string name;
  int64_t highway_target = 0;
  Terms bf16_terms = Terms::floats;
  bool has_amx = false;

  bool has_fused_multiply_add() const;
};

/// The instruction sets that this build and this processor both support, best first.
const std::vector<InstructionSet>& instruction_sets();
/// The instruction set in use: the best, unless another was chosen.
const InstructionSet& instruction_set();
/// Selects an instruction set by name, in any case. Refuses a name that is not in `instruction_sets()`.
void choose_instruction_set(std::string_view name);
/// Selects the instruction set that LOCKSTEP_CPU_ISA names, if that variable is set.
void choose_instruction_set_from_environment();

inline Terms terms_for(DType dtype) { return dtype == DType::bf16 ? instruction_set().bf16_terms : Terms::floats; }
constexpr int64_t values_in_a_word(Terms terms) { return terms == Terms::floats ? 1 : 2; }

/// The size of one core's L2 cache, clamped to between 256 KiB and 2 MiB; 1 MiB if the system does not report it.
int64_t level_2_cache_bytes();

}  // namespace lockstep::cpu
