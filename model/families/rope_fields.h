// RoPE's fields in a config.json, in the forms of transformers 4 and 5.
#pragma once

#include "model/families/family.h"

namespace lockstep {

/// What a class of transformers means by RoPE's absent fields, and what version 4 calls them.
struct RopeDefaults {
  double base = 10000;
  const char* base_field = "rope_theta";
  double share = 0;  ///< of a head's channels that rotate; 0: the class always rotates them all
  const char* share_field = "partial_rotary_factor";
  /// Phi-3's original length, if not 0. That class also takes `su` and `yarn` for LongRoPE.
  int64_t phi_length = 0;
};

/// Reads `rope_theta` and `rope_scaling`, or version 5's `rope_parameters`, which holds both. The spec must have its
/// head size and `max_position_embeddings`.
void read_rope(const ConfigFields& fields, const RopeDefaults& defaults, ModelSpec& spec);
/// The same for a class whose layers with a window have a base of their own, `local_base` by default, and no scaling.
void read_rope_by_layer_type(const ConfigFields& fields, double base, double local_base, ModelSpec& spec);

/// The value of `rope_scaling`; null if there is no scaling.
nlohmann::json rope_scaling_of(const ModelSpec& spec);
/// The base of the layers with a window.
inline double local_base_of(const ModelSpec& spec) {
  return spec.rotary_base_local > 0 ? spec.rotary_base_local : spec.rotary_base;
}
/// Adds the keys that a class with RoPE by layer type cannot express.
void add_keys_beyond_rope_by_layer_type(const ModelSpec& spec, KeyNames& keys);

}  // namespace lockstep
