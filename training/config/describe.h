// Writes a config as YAML, and the list of keys as help text, Markdown or a JSON schema.
#pragma once

#include "training/config/config.h"

namespace lockstep {

/// Every key that applies, with its value. Parsing the result gives the same config.
std::string config_as_yaml(Config config);

/// From key to value, written as YAML, for the keys that apply and have a value.
using ConfigValues = std::map<std::string, std::string, std::less<>>;
ConfigValues values_of(Config config);

/// The keys of the model's architecture, as text for a checksum. It has only those that differ from the defaults, so
/// that a later version's new keys do not change it.
std::string describe_architecture(const Config& config);

/// Each key with its default and its help, for a terminal.
std::string key_help();
/// Each key with its default and its help, as Markdown: the contents of docs/config.md.
std::string key_reference_page();
/// The contents of configs/schema.json. The schema checks each key alone, and requires none, since overrides and
/// `init_from` can supply any.
std::string config_json_schema();

}  // namespace lockstep
