// Unicode data that matches the `tokenizers` library where the system's libraries differ. Its regular expressions know
// a later Unicode than Debian 12's PCRE2, which has Unicode 14, and its normalizer uses Unicode 9.
#pragma once

#include <string_view>
#include <vector>

#include "core/integer.h"

namespace lockstep::unicode {

/// The sorted ranges of code points that have gained a property such as "L" since Unicode 14; null for an unknown
/// property. "Numeric" is the `Digits` pre-tokenizer's version of N, which may follow a later Unicode still.
const std::vector<Range>* recent_characters(std::string_view property);
/// Whether the text has a character that is among the `recent_characters` of any property.
bool has_recent_characters(std::string_view text);

bool is_in_version_9(uint32_t code);

// For chat templates, which compute as Python does.
uint32_t upper_case_of(uint32_t code);
uint32_t lower_case_of(uint32_t code);
bool is_printable(uint32_t code);

/// Whether the code point has the property White_Space. `kSpaces` is the same set, as the inside of a PCRE2 character
/// class.
constexpr bool is_space(uint32_t code) {
  return (code >= 9 && code <= 13) || code == ' ' || code == 0x85 || code == 0xA0 || code == 0x1680 ||
         (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F ||
         code == 0x3000;
}
inline constexpr std::string_view kSpaces =
    R"(\t-\r \x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000})";

}  // namespace lockstep::unicode
