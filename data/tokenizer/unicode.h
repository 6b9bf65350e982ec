// What the `tokenizers` library believes about characters, where that is not what this system's libraries do.
// Its patterns know a later Unicode than Debian 12's PCRE2, which has 14, and its normalizer has stayed at 9.
#pragma once

#include <string_view>
#include <vector>

#include "core/integer.h"

namespace lockstep::unicode {

/// The code points, in order, that have gained a property such as "L" since Unicode 14. Null for one that is not known.
/// "Numeric" is what the `Digits` pre-tokenizer takes for N, which may be later still.
const std::vector<Range>* recent_characters(std::string_view property);
/// Whether any character of the text is among those of any property.
bool has_recent_characters(std::string_view text);

bool is_in_version_9(uint32_t code);

/// The property White_Space, and the same as the inside of a character class for PCRE2.
constexpr bool is_space(uint32_t code) {
  return (code >= 9 && code <= 13) || code == ' ' || code == 0x85 || code == 0xA0 || code == 0x1680 ||
         (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F ||
         code == 0x3000;
}
inline constexpr std::string_view kSpaces =
    R"(\t-\r \x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000})";

}  // namespace lockstep::unicode
