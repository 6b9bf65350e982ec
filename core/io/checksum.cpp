#include "core/io/checksum.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace lockstep {

Checksum::Checksum() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Checksum::add(std::span<const std::byte> bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }

std::string Checksum::text() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

std::string Checksum::of(std::string_view text) {
  Checksum checksum;
  checksum.add(text);
  return checksum.text();
}

double checksum_as_double(const std::string& text) {
  return static_cast<double>(std::stoull(text.substr(0, 12), nullptr, 16));
}

}  // namespace lockstep
