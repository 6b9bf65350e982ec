// Which instruction set the CPU back end uses. Like Highway's own choice, it applies to the whole process.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"

namespace lockstep::cpu {

/// What each 32-bit word of a GEMM's packed operands holds.
enum class Terms : std::uint8_t {
  floats,          ///< one fp32 value
  pairs,           ///< two bf16 values along the inner dimension, for the dot product of AVX-512 or of Arm
  emulated_pairs,  ///< the same pairs without that instruction, so that any processor can test them
  int16,           ///< two integers with a block's scale (core/cpu/int16_blocks-inl.h), for vpmaddwd and vpaddd
  int16_vnni,      ///< the same for vpdpwssd, which does both
};

struct InstructionSet {
  std::string name;
  int64_t highway_target = 0;
  Terms bf16_terms = Terms::floats;
  /// What bf16 GEMMs that may round their operands use instead, if it is faster: `int16` or `int16_vnni`.
  std::optional<Terms> int16_terms;
  bool has_amx = false;

  /// Whether a GEMM is faster in bf16 than in fp32.
  bool has_fast_bf16() const { return has_amx || bf16_terms == Terms::pairs || int16_terms; }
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

/// The terms that hold every value of this type exactly.
inline Terms exact_terms_for(DType dtype) {
  return dtype == DType::bf16 ? instruction_set().bf16_terms : Terms::floats;
}
/// The fastest terms. Blocks of int16 round a value by its neighbours along the inner dimension, which a layout may
/// cut elsewhere, so a bitwise run must not use them.
inline Terms fastest_terms_for(DType dtype) {
  return dtype == DType::bf16 ? instruction_set().int16_terms.value_or(instruction_set().bf16_terms) : Terms::floats;
}
inline Terms terms_for(DType dtype, bool must_be_exact) {
  return must_be_exact ? exact_terms_for(dtype) : fastest_terms_for(dtype);
}
constexpr bool is_int16(Terms terms) { return terms == Terms::int16 || terms == Terms::int16_vnni; }
constexpr int64_t values_in_a_word(Terms terms) { return terms == Terms::floats ? 1 : 2; }

/// The size of one core's L2 cache, clamped to between 256 KiB and 2 MiB; 1 MiB if the system does not report it.
int64_t level_2_cache_bytes();

}  // namespace lockstep::cpu
