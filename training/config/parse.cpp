#include "training/config/parse.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/io/text_reader.h"
#include "core/io/utf8.h"
#include "training/config/schema.h"
#include "training/config/yaml.h"
#include "training/config/yaml_hints.h"
#include "training/megatron/flags.h"

namespace lockstep {
namespace {

using Kind = RawValue::Kind;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

/// Truncates a text for a message, since a value may be as long as the file.
std::string shortened(const std::string& text) {
  constexpr size_t kLongest = 200;
  return text.size() <= kLongest ? text : text.substr(0, utf8::start_of(text, kLongest)) + "…";
}

RawValue raw_value(const YamlNode& node) {
  if (node.is_null()) return {};
  if (node.is_scalar()) return {Kind::scalar, node.text};
  if (node.is_mapping()) {
    RawValue mapping{Kind::other, "a mapping"};
    for (const auto& [key, line, value] : node.entries)
      mapping.items.push_back(value->is_scalar() ? key + "=" + value->text : "");
    return mapping;
  }
  RawValue list{Kind::list};
  for (const YamlNode::Pointer& item : node.items) {
    RawValue::Record& record = list.records.emplace_back();
    std::string shown;
    bool is_plain = item->is_scalar() || !item->entries.empty();
    for (const auto& [key, line, value] : item->entries) {
      const RawValue inner = raw_value(*value);
      is_plain = is_plain && (inner.kind == Kind::scalar || inner.kind == Kind::list) &&
                 !record.scalars.contains(key) && !record.lists.contains(key);
      if (inner.kind == Kind::list) {
        record.lists[key] = inner.items;
      } else {
        record.scalars[key] = inner.text;
      }
      shown += fmt::format("{}{}: {}", shown.empty() ? "" : ", ", key, inner.text);
    }
    list.kind = std::max(list.kind, !is_plain ? Kind::other : item->is_mapping() ? Kind::records : Kind::list);
    list.items.push_back(item->is_scalar()    ? item->text
                         : item->is_mapping() ? fmt::format("{{{}}}", shown)
                         : item->is_null()    ? "null"
                                              : "…");
    list.text += (list.text.empty() ? "" : ", ") + list.items.back();
  }
  list.text = "[" + list.text + "]";
  return list;
}

/// Whether all of a value is used elsewhere through YAML aliases, as with `defaults: &defaults {...}`.
bool is_used_elsewhere(const YamlNode& node) {
  const auto is_used = [](const YamlNode::Entry& entry) { return is_used_elsewhere(*entry.value); };
  return node.has_an_alias || (!node.entries.empty() && std::ranges::all_of(node.entries, is_used));
}

class Parser {
 public:
  explicit Parser(const std::string& source) { config_.source = source; }

  void read_file(const std::string& yaml) {
    const std::vector<YamlNode::Pointer> documents = read_yaml(yaml, config_.source);
    if (documents.size() > 1)
      refuse("{}: a config is one YAML document, but a second starts", place(documents[1]->line));
    if (documents.empty()) return;
    if (!documents[0]->is_mapping())
      refuse("{}: a config is a mapping of sections, such as `model:`", place(documents[0]->line));
    read_mapping(*documents[0], "");
  }

  void read_override(const std::string& assignment) {
    refuse_odd_spaces(assignment);
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) refuse("command line: '{}' is not of the form section.key=value", assignment);
    const std::string name = assignment.substr(0, equals);
    const std::string text = assignment.substr(equals + 1);
    if (text == "null" && std::ranges::find(keys_, name, &Key::section) != keys_.end()) {
      std::erase_if(entries_, [&](const auto& entry) { return entry.first.starts_with(name + "."); });
      return;
    }
    if (text.starts_with('{') && std::ranges::find(keys_, name, &Key::section) != keys_.end())
      refuse("command line: {0} is a section; give its keys one by one, as {0}.key=value", name);
    const Key& key = find_key(name, "command line");
    RawValue value{Kind::scalar, text};
    if (text == "null") {
      value = {};
    } else if (text.starts_with('[') ? !key.field.is_text || key.field.may_be_a_list
                                     : !key.field.is_text && text.find_first_of(",{") != std::string::npos) {
      value = override_list(name, text);
    }
    entries_[std::string(key.name)] = {value, "command line"};
  }

  Config finish() {
    for (const Key& key : keys_) {
      const auto entry = entries_.find(std::string(key.name));
      if (entry == entries_.end() || entry->second.value.kind == Kind::null) continue;
      const auto& [value, origin] = entry->second;
      config_.origins.emplace(key.name, origin);
      if (key.field.read(value)) continue;
      const std::string shown = value.kind == Kind::scalar ? "'" + shortened(value.text) + "'" : shortened(value.text);
      config_.reject(key.name, fmt::format("must be {}, not {}", key.field.type, shown));
    }
    return config_;
  }

 private:
  struct Entry {
    RawValue value;
    std::string origin;
  };

  /// Refuses an override with a no-break space or the like, at which a shell does not split its arguments. Only a text
  /// value may hold one, and not right before what looks like another override.
  void refuse_odd_spaces(std::string_view assignment) const {
    const auto key = std::ranges::find(keys_, assignment.substr(0, assignment.find('=')), &Key::name);
    const bool holds_text = key != keys_.end() && (key->field.is_text || assignment.find("=[") != std::string::npos);
    for (size_t at = 0; at < assignment.size(); ++at) {
      const std::optional<OddSpace> space = odd_space_at(assignment, at);
      if (!space) continue;
      const std::string_view rest = assignment.substr(at + space->bytes);
      if (!holds_text || is_key(rest.substr(0, rest.find('='))))
        refuse("command line: '{}' has {}; type a plain space there", assignment, space->name);
    }
  }

  /// Parses an override as a YAML list or mapping. A list's brackets are optional, because a shell would expand them.
  /// A text that is neither is returned as a scalar, since it may be a path.
  static RawValue override_list(const std::string& name, const std::string& text) {
    try {
      const std::vector<YamlNode::Pointer> documents =
          read_yaml(text.starts_with('[') || text.starts_with('{') ? text : "[" + text + "]", "command line: " + name);
      if (documents.size() != 1) return {Kind::scalar, text};
      RawValue list = raw_value(*documents[0]);
      list.text = "'" + text + "'";
      return list;
    } catch (const YamlSyntaxError&) {
      return {Kind::scalar, text};
    }
  }

  std::string place(int line) const { return fmt::format("{}:{}", config_.source, line); }

  void read_mapping(const YamlNode& mapping, const std::string& prefix) {
    for (const auto& [key, line, value] : mapping.entries) {
      const std::string origin = place(line);
      const std::string name = shortened(prefix + key);
      const auto [earlier, is_new] = entries_.try_emplace(name, Entry{raw_value(*value), origin});
      if (!is_new) refuse("{}: {} is given twice; the first is at {}", origin, name, earlier->second.origin);

      const bool is_section = std::ranges::find(keys_, name, &Key::section) != keys_.end();
      const auto is_near = [&](const Key& known) { return edit_distance(name, known.section()) == 1; };
      const bool is_misspelt = prefix.empty() && !value->has_an_alias && std::ranges::any_of(keys_, is_near);
      if (prefix.empty() && !is_section && !is_key(name) && is_used_elsewhere(*value) && !is_misspelt) continue;
      if (prefix.empty() && !value->entries.empty() && !is_key(name)) {
        read_mapping(*value, name + ".");
      } else if (!is_section) {
        find_key(name, origin);
      } else if (name == "lora" && value->is_mapping()) {
        refuse("{}: lora is empty; give it a rank, or make it null to train the whole model", origin);
      } else if (!value->is_null() && !value->is_mapping()) {
        refuse("{}: {} is a section, which holds indented `key: value` lines", origin, name);
      }
    }
  }

  const Key& find_key(const std::string& name, const std::string& origin) const {
    const auto known = std::ranges::find(keys_, name, &Key::name);
    if (known != keys_.end()) return *known;
    if (const std::string hint = hint_for_megatron_flag(name); !hint.empty())
      refuse("{}: unknown key {}; {}", origin, name, hint);
    // For the suggestion, a key under the wrong section, or under none, counts as one spelling mistake.
    const std::string leaf = name.substr(name.find('.') + 1);
    const auto distance = [&](const Key& key) {
      return std::min(edit_distance(name, key.name), edit_distance(leaf, key.leaf()) + 1);
    };
    const Key& nearest = *std::ranges::min_element(keys_, {}, distance);
    if (distance(nearest) <= leaf.size() / 3 + 1)
      refuse("{}: unknown key {}; the nearest is {}", origin, name, nearest.name);
    refuse("{}: unknown key {}: this version has nothing like it; `lockstep keys` lists what it has", origin, name);
  }

  Config config_;
  std::vector<Key> keys_ = keys_of(config_);
  std::map<std::string, Entry> entries_;
};

}  // namespace

RawValue parse_value(const std::string& yaml) {
  const std::vector<YamlNode::Pointer> documents = read_yaml(yaml, "a stored config");
  return documents.empty() ? RawValue() : raw_value(*documents.front());
}

Config parse_config(const std::string& yaml, const std::string& source, std::span<const std::string> overrides) {
  Parser parser(source);
  parser.read_file(yaml);
  for (const std::string& assignment : overrides) parser.read_override(assignment);
  return parser.finish();
}

std::string override_of(std::span<const std::string> overrides, std::string_view key) {
  std::string value;
  for (const std::string& assignment : overrides) {
    if (assignment.starts_with(fmt::format("{}=", key))) value = assignment.substr(key.size() + 1);
  }
  return value;
}

void refuse_other_overrides(std::span<const std::string> overrides, const std::vector<std::string>& keys,
                            std::string_view command) {
  for (const std::string& assignment : overrides) {
    if (assignment.find('=') == std::string::npos ||
        std::ranges::count(keys, assignment.substr(0, assignment.find('='))) == 0)
      refuse("command line: '{}' has no effect on {}, which takes {}", assignment, command, one_of(keys));
  }
}

Config read_config(const std::string& path, std::span<const std::string> overrides) {
  return parse_config(read_text_file(path, kMiB), path, overrides);
}

}  // namespace lockstep
