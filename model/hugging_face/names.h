// Maps Lockstep's module names, which are Llama's, to Hugging Face's. A family whose tensors are named or laid out
// otherwise says so in its `locate`.
#pragma once

#include <map>
#include <string>

#include "model/spec.h"

namespace lockstep::hugging_face {

/// Where transformers keeps one of our modules.
struct Location {
  std::string module;
  bool is_transposed = false;  ///< the weight is stored as [in, out], as in GPT-2
  int64_t first_output = 0;    ///< in a fused module such as GPT-2's c_attn, where our module's outputs begin
  int64_t all_outputs = 0;     ///< the fused module's number of outputs; 0 if it is not fused
  /// If not 0, three equal parts take turns in the stored tensor, with this many outputs each time. `first_output`
  /// still counts as if they lay side by side.
  int64_t interleave = 0;

  /// The stored index of our module's output `index`.
  int64_t stored_output(int64_t index) const {
    if (interleave == 0) return first_output + index;
    return (index / interleave * 3 + first_output / (all_outputs / 3)) * interleave + index % interleave;
  }
};

Location locate(const ModelSpec& spec, const std::string& module);
/// For a family's `locate`: puts a layer's module under the prefix `layers`, and renames it if `renamed` has its name
/// within the layer. A module outside the layers stays as it is.
Location locate_in_layer(const std::string& module, std::string_view layers,
                         const std::map<std::string_view, Location>& renamed);
/// `locate` for a tensor, such as "MODULE.bias" or "MODULE.lora_A.weight". The result's `module` is the tensor's whole
/// name.
Location locate_tensor(const ModelSpec& spec, const std::string& tensor);

/// `locate_tensor`, with the name that the tensor has in the weights' files.
Location locate_stored(const ModelSpec& spec, const std::string& tensor);

}  // namespace lockstep::hugging_face
