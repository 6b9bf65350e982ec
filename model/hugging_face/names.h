// Our modules have Llama's names. GPT-2 has others, stores its matrices as [inputs, outputs], and fuses Q, K and V.
#pragma once

#include <string>

#include "model/spec.h"

namespace lockstep::hugging_face {

/// Where transformers keeps one of our modules.
struct Location {
  std::string module;
  bool is_transposed = false;
  int64_t first_output = 0;  ///< of ours among theirs
  int64_t all_outputs = 0;   ///< theirs, if it is fused; else 0
};

inline bool has_gpt2_names(const ModelSpec& spec) {
  return spec.positions == PositionKind::learned_absolute && !spec.gated();
}

Location locate(const ModelSpec& spec, const std::string& module);
/// The same for a tensor, such as "MODULE.bias" or "MODULE.lora_A.weight": `module` is then its whole name.
Location locate_tensor(const ModelSpec& spec, const std::string& tensor);

}  // namespace lockstep::hugging_face
