#pragma once

#include <span>

#include "training/config/config.h"
#include "training/config/field.h"

namespace lockstep {

/// Reads YAML text, then `section.key=value` overrides, of which the last for a key wins. `null` restores a default.
/// Checks each key and value alone; errors name `source` and the line. Call `resolve` next.
Config parse_config(const std::string& yaml, const std::string& source, std::span<const std::string> overrides);

/// Like `parse_config`, from a file of up to 1 MiB.
Config read_config(const std::string& path, std::span<const std::string> overrides);

/// Parses a key's value as `values_of` writes it, for `Field::read`.
RawValue parse_value(const std::string& yaml);

/// The text that the last of `overrides` for this key gives it; empty if none does.
std::string override_of(std::span<const std::string> overrides, std::string_view key);
/// Refuses an override of a key that `command` does not take.
void refuse_other_overrides(std::span<const std::string> overrides, const std::vector<std::string>& keys,
                            std::string_view command);

}  // namespace lockstep
