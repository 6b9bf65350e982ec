// Megatron-LM's flags, and Lockstep's keys for them. docs/megatron.md says how the two differ.
#pragma once

#include <string>
#include <string_view>

namespace lockstep {

struct MegatronFlag {
  std::string_view name;  ///< without its dashes
  std::string_view key;   ///< empty: the flag needs none, because Lockstep does the same anyway or has no such choice
  /// What the key becomes. Empty: the flag's own value. `kDerived`: `import-megatron` works it out.
  std::string_view value = {};

  static constexpr std::string_view kDerived = "?";
};

/// The flag with that name, in which `_` may stand for `-`; null if Lockstep knows nothing of it.
const MegatronFlag* find_megatron_flag(std::string_view name);

/// Why Lockstep does without one of Megatron-LM's options for experts; empty for any other name.
std::string_view why_refused(std::string_view name);

/// For an unknown key that is one of Megatron-LM's flags, with or without a section: what to write instead. Else empty.
std::string hint_for_megatron_flag(std::string_view key);

}  // namespace lockstep
