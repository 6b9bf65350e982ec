#pragma once

#include <span>

#include "training/megatron/script.h"

namespace lockstep {

struct ImportedConfig {
  std::string yaml;
  std::vector<std::string> left_over;  ///< a line for each thing that could not be carried over, with the reason
};

/// The config for a Megatron-LM command line, with Megatron-LM's defaults where they differ from Lockstep's. Refuses
/// words among which there is none of its flags.
ImportedConfig import_megatron(std::span<const ScriptWord> words);

}  // namespace lockstep
