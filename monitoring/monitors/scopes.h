// Which tensors a monitor covers.
#pragma once

#include <cstdint>

namespace lockstep {

enum class NormScope : std::uint8_t { none, all, layer_norm_only };
enum class FingerprintScope : std::uint8_t { all, embeddings };

}  // namespace lockstep
