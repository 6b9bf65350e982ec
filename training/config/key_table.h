// What the tables of keys in schema.cpp and model_keys.cpp share.
#pragma once

#include <limits>

#include "training/config/schema.h"

namespace lockstep {

namespace fields {

inline constexpr std::string_view kRequired = Key::kRequired;
inline constexpr Interval kNonNegative{};
inline constexpr Interval kPositive{.includes_low = false};
inline constexpr Interval kBelowOne{.high = 1};
inline constexpr Interval kNormalFloat{.low = 1e-30, .high = 1e30, .includes_high = true};
inline constexpr int64_t kLargestId = std::numeric_limits<int32_t>::max();
inline constexpr int64_t kLongestSequence = 1 << 24;

inline Key with(unsigned traits, Key key) {
  key.traits |= traits;
  return key;
}

inline std::vector<Key> all_with(unsigned traits, std::vector<Key> keys) {
  for (Key& key : keys) key.traits |= traits;
  return keys;
}

}  // namespace fields

/// The sections `model` and `lora`.
std::vector<Key> model_keys(ModelConfig& model);

}  // namespace lockstep
