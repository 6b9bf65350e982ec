#pragma once

#include <memory>
#include <span>
#include <string>

struct XXH3_state_s;

namespace lockstep {

/// XXH3 of a stream of bytes, with 64 bits and seed 0: what `xxhsum -H3` prints.
class Checksum {
 public:
  Checksum();

  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }
  /// The checksum so far, as sixteen hexadecimal digits.
  std::string text() const;

  static std::string of(std::string_view text);

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

/// The first 48 bits of a checksum's `text`, which a double holds exactly. Checkpoints and caches store such numbers.
double checksum_as_double(const std::string& text);

}  // namespace lockstep
