#pragma once

#include <string>

#include "core/integer.h"

namespace lockstep {

/// Whether a translation also names the characters that PCRE2 may be too old to know, which slows it down.
enum class Repertoire : std::uint8_t { unicode_14, recent };

/// Rewrites a pattern of tokenizer.json, which is in Oniguruma's dialect, so that PCRE2 finds the same matches.
/// Anything that the two might read differently is refused by name.
std::string translate_to_pcre2(std::string_view pattern, Repertoire repertoire);

}  // namespace lockstep
