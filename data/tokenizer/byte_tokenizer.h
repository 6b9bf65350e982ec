#pragma once

#include "data/tokenizer.h"

namespace lockstep {

/// Its name, and its fingerprint.
inline constexpr const char* kBytes = "bytes";

/// Ids 0 to 255 are the bytes themselves, and 256 ends a document.
std::shared_ptr<const Tokenizer> make_byte_tokenizer();

}  // namespace lockstep
