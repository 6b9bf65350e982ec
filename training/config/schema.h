// The one list of config keys. Parsing, the resolved config, the help and docs/config.md all come from it.
#pragma once

#include "training/config/config.h"
#include "training/config/field.h"

namespace lockstep {

/// The condition under which a key has any effect. While it does not hold, any value but the default is refused.
struct Applicability {
  bool holds = true;
  std::string_view when;  ///< completes "applies only …"
};

/// How a key is treated beyond parsing. A key may have several traits.
enum KeyTraits : std::uint16_t {
  /// The key decides what function the weights compute: `model.init_from` supplies it, and a resume may not change it.
  kArchitecture = 1U << 0U,
  /// An architecture key that leaves the weights' shapes alone, so a new run may change what `init_from` supplies.
  kTunable = 1U << 1U,
  /// The key shapes the LoRA adapters: a branch inherits it, and a resume may not change it.
  kAdapterShape = 1U << 2U,
  /// A resume that omits the key keeps the run's value, because the default would delete checkpoints or forget where
  /// the run came from.
  kInherited = 1U << 3U,
  /// Only a new run reads the key.
  kOnlyAtStart = 1U << 4U,
  /// The key has no effect on the training step itself, which is all that `bench` runs.
  kOutsideStep = 1U << 5U,
  /// The key names files that hosts may keep at different paths. The ranks compare the files, not the paths.
  kHostPath = 1U << 6U,
  /// Ranks may have different values of the key.
  kPerHost = 1U << 7U,
  /// `model.init_from` supplies the key's default, and any run may change it.
  kFromTheModel = 1U << 8U,
};

struct Key {
  static constexpr std::string_view kRequired = "required";

  std::string_view name;  ///< "section.key"
  Field field;
  std::string_view help;
  /// kRequired, or how the default is derived; empty if it is simply the member's initial value.
  std::string_view derivation;
  Applicability applicability;
  unsigned traits = 0;

  bool is(KeyTraits trait) const { return (traits & trait) != 0; }

  std::string_view section() const { return name.substr(0, name.find('.')); }
  std::string_view leaf() const { return name.substr(name.find('.') + 1); }
};

/// Every key, in the manual's order, bound to `config`'s members. Applicability reflects the members' present values.
std::vector<Key> keys_of(Config& config);

bool is_key(std::string_view name);

}  // namespace lockstep
