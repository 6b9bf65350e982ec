// Numbers and users' text, made fit for a log line.
#pragma once

#include <string>
#include <string_view>

#include "core/integer.h"

namespace lockstep {

/// "1,234,567"
std::string with_commas(int64_t count);
/// "1 step", "1,234 steps"
std::string count_of(int64_t count, std::string_view noun);
/// "42s", "3m 05s", "2h 10m", "4d 03h"
std::string format_duration(double seconds);
/// Writes control characters, except line feed and tab, and bytes that are not UTF-8, as \xNN. Text from a file or
/// a model can then not command the terminal.
std::string printable(std::string_view text);
/// The length of `text` without an incomplete UTF-8 character at its end.
size_t whole_characters(std::string_view text);

/// With its ASCII letters in lower case.
std::string in_lower_case(std::string text);

}  // namespace lockstep
