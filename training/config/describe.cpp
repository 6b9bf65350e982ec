#include "training/config/describe.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "training/config/schema.h"

namespace lockstep {
namespace {

constexpr std::string_view kPageIntroduction = R"(# Config reference

<!-- Made by `lockstep keys --markdown` from training/config/schema.cpp. Change that, not this. -->

A config is a YAML file of sections. Any key can be overridden on the command line, where the last override wins:

    lockstep train configs/tiny.yaml optimizer.lr=3e-4 data.split=95,5

- `null` restores a key's default, or those of a whole section.
- Counts may be written `1000000`, `1_000_000` or `1e6`.
- Relative paths start at the working directory, and `~/` is the home folder.
- An unknown key is an error, and so is a key that would have no effect, unless it has its default value.
- Anchors, aliases and `<<:` merges work. A top-level key of any other name, such as `defaults: &defaults`, may hold
  values for aliases, if all of them are used. A file may have 1 MiB, its aliases may stand for as much again, and values
  may nest 32 deep.
- A path or a text that is not UTF-8 is recorded as `!!binary`. Other than YAML's own, tags such as `!include` are refused.
- Keys have Megatron-LM's names where it has one.
- `<run.dir>/resolved_config.yaml` records every value that a run used, and is itself a valid config.
- For completion in an editor with the YAML language server, begin a config with
  `# yaml-language-server: $schema=PATH`, where PATH leads to `configs/schema.json`. `lockstep keys --json-schema` prints it.
)";

std::string help_of(const Key& key) {
  const std::string_view when = key.applicability.when;
  return std::string(key.help) + (when.empty() ? "" : fmt::format(" Only {}.", when));
}

std::string default_of(const Key& key, std::string_view quote) {
  if (!key.derivation.empty()) return std::string(key.derivation);
  return fmt::format("{0}{1}{0}", quote, key.field.write().value_or("null"));
}

/// Joins `line` of each key, with `heading` before each section's first.
template <class Heading, class Line>
std::string by_section(Config config, Heading heading, Line line) {
  std::string text;
  std::string_view section;
  for (const Key& key : keys_of(config)) {
    if (std::exchange(section, key.section()) != key.section()) text += heading(section);
    text += line(key);
  }
  return text;
}

}  // namespace

std::string config_as_yaml(Config config) {
  return by_section(
      std::move(config), [](std::string_view section) { return fmt::format("{}:\n", section); },
      [](const Key& key) {
        return key.applicability.holds ? fmt::format("  {}: {}\n", key.leaf(), key.field.write().value_or("null")) : "";
      });
}

ConfigValues values_of(Config config) {
  ConfigValues values;
  for (const Key& key : keys_of(config)) {
    const std::optional<std::string> value = key.field.write();
    if (value && key.applicability.holds) values.emplace(key.name, *value);
  }
  return values;
}

std::string describe_architecture(const Config& config) {
  const ConfigValues values = values_of(config);
  Config defaults;
  std::string text;
  for (const Key& key : keys_of(defaults)) {
    const auto value = values.find(key.name);
    if (key.is(kArchitecture) && value != values.end() && value->second != key.field.write())
      text += fmt::format("; {} {}", key.name, value->second);
  }
  return text;
}

std::string key_help() {
  return by_section(
      {}, [](std::string_view /*section*/) { return "\n"; },
      [](const Key& key) {
        return fmt::format("{}: {} [{}]\n    {}\n", key.name, key.field.type, default_of(key, ""), help_of(key));
      });
}

std::string key_reference_page() {
  const auto heading = [](std::string_view section) {
    return fmt::format("\n## {}\n\n| key | type | default | meaning |\n| --- | --- | --- | --- |\n", section);
  };
  const auto row = [](const Key& key) {
    return fmt::format("| `{}` | {} | {} | {} |\n", key.leaf(), key.field.type, default_of(key, "`"), help_of(key));
  };
  return std::string(kPageIntroduction) + by_section({}, heading, row);
}

std::string config_json_schema() {
  using Json = nlohmann::ordered_json;
  // One key to a line, so that a changed key is one line in a diff.
  const auto heading = [is_first = true](std::string_view section) mutable {
    return fmt::format(R"({}  "{}": {{"type": ["object", "null"], "additionalProperties": false, "properties": {{)",
                       std::exchange(is_first, false) ? "" : "\n  }},\n", section);
  };
  const auto line = [section = std::string_view()](const Key& key) mutable {
    Json schema = Json::parse(key.field.json_schema);
    schema.contains("enum") ? schema["enum"].push_back(nullptr) : schema["type"].push_back("null");
    schema["description"] = fmt::format("{} Default: {}.", help_of(key), default_of(key, ""));
    return fmt::format("{}\n    \"{}\": {}", std::exchange(section, key.section()) == key.section() ? "," : "",
                       key.leaf(), schema.dump());
  };
  return R"({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Lockstep config",
"$comment": "Made by `lockstep keys --json-schema`", "type": "object", "additionalProperties": false, "properties": {
)" + by_section({}, heading, line) +
         "\n  }}\n}}\n";
}

}  // namespace lockstep
