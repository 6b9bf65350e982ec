// Which modules get LoRA adapters or train in full, and what the factors are called. `module` is always Lockstep's name
// for one, such as "model.layers.0.mlp.up_proj".
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "model/spec.h"

namespace lockstep {

/// Whether `target` selects the module, by peft's rule: it is Hugging Face's whole name for the module, or that name's
/// last dotted parts. "all-linear" selects every linear layer but the output head. Only a target with the word
/// "experts" selects the routed experts, which are no linear layers to peft either.
bool names_module(const ModelSpec& spec, const std::string& target, const std::string& module);
/// A module that is to be saved gets no adapter.
bool is_lora_target(const ModelSpec& spec, const std::string& module);
/// Whether the module trains in full beside the adapters. A tied embedding and output head are one module to this.
bool is_module_to_save(const ModelSpec& spec, const std::string& module);
/// Whether merging the adapters gives a tied output head weights of its own.
bool merging_unties(const ModelSpec& spec);

inline bool is_lora_factor(const std::string& tensor) { return tensor.find(".lora_") != std::string::npos; }

/// The name of the module's factor A. Projections that are one module to Hugging Face, such as GPT-2's Q, K and V,
/// share one A.
std::string lora_a_name(const ModelSpec& spec, const std::string& module);
/// A starts with the standard deviation of peft's uniform initialisation. B starts at zero, so the model starts
/// unchanged.
inline float lora_a_deviation(int64_t inputs) { return 1 / std::sqrt(3.0F * static_cast<float>(inputs)); }
inline std::string lora_b_name(const std::string& module) { return module + ".lora_B.weight"; }

}  // namespace lockstep
