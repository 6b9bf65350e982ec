#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep::test {

/// Each target defines this. To refuse the input is right; any other exception, a crash or a hang is a fault.
void fuzz(std::string_view input);

/// Takes what comes before the next zero byte off the front of `input`, or all of it.
inline std::string_view next_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(part.size() + (part.size() < input.size() ? 1 : 0));
  return part;
}

}  // namespace lockstep::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
