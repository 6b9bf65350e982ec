#include "training/config/parse.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/text_reader.h"
#include "training/config/schema.h"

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

RawValue raw_value(const YAML::Node& node) {
  if (node.IsNull()) return {};
  if (node.IsScalar()) return {Kind::scalar, node.Scalar()};
  if (node.IsMap()) return {Kind::other, "a mapping"};
  RawValue list{Kind::list};
  for (const YAML::Node& item : node) {
    std::map<std::string, std::string>& record = list.records.emplace_back();
    std::string shown;
    bool is_plain = item.IsScalar() || (item.IsMap() && item.size() > 0);
    for (auto pair = item.begin(); item.IsMap() && pair != item.end(); ++pair) {
      is_plain =
          record.emplace(pair->first.Scalar(), pair->second.Scalar()).second && pair->second.IsScalar() && is_plain;
      shown += fmt::format("{}{}: {}", shown.empty() ? "" : ", ", pair->first.Scalar(), pair->second.Scalar());
    }
    list.kind = std::max(list.kind, !is_plain ? Kind::other : item.IsMap() ? Kind::records : Kind::list);
    list.items.push_back(item.IsScalar() ? item.Scalar()
                         : item.IsMap()  ? fmt::format("{{{}}}", shown)
                         : item.IsNull() ? "null"
                                         : "…");
    list.text += (list.text.empty() ? "" : ", ") + list.items.back();
  }
  list.text = "[" + list.text + "]";
  return list;
}

class Parser {
 public:
  explicit Parser(const std::string& source) { config_.source = source; }

  void read_yaml(const std::string& yaml) {
    std::vector<YAML::Node> documents;
    try {
      documents = YAML::LoadAll(yaml);
    } catch (const YAML::Exception& error) {
      refuse("{}: not valid YAML: {}{}", place(error.mark), error.msg,
             yaml.find("\n\t") != std::string::npos ? " (indent with spaces, not tabs)" : "");
    }
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1)
      refuse("{}: a config is one YAML document, but a second starts", place(documents[1].Mark()));
    if (documents.empty()) return;
    if (!documents[0].IsMap())
      refuse("{}: a config is a mapping of sections, such as `model:`", place(documents[0].Mark()));
    read_mapping(documents[0], "");
  }

  void read_override(const std::string& assignment) {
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
                                     : !key.field.is_text && text.find(',') != std::string::npos) {
      value = override_list(text);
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
      const std::string shown = value.kind == Kind::scalar ? "'" + value.text + "'" : value.text;
      config_.reject(key.name, fmt::format("must be {}, not {}", key.field.type, shown));
    }
    return config_;
  }

 private:
  struct Entry {
    RawValue value;
    std::string origin;
  };

  /// The brackets are optional, because a shell would expand them.
  static RawValue override_list(const std::string& text) {
    try {
      RawValue list = raw_value(YAML::Load(text.starts_with('[') ? text : "[" + text + "]"));
      list.text = "'" + text + "'";
      return list;
    } catch (const YAML::Exception&) {
      return {Kind::scalar, text};
    }
  }

  std::string place(const YAML::Mark& mark) const { return fmt::format("{}:{}", config_.source, mark.line + 1); }

  void read_mapping(const YAML::Node& mapping, const std::string& prefix) {
    for (const auto& pair : mapping) {
      const std::string origin = place(pair.first.Mark());
      const std::string name = prefix + pair.first.Scalar();
      const auto [earlier, is_new] = entries_.try_emplace(name, Entry{raw_value(pair.second), origin});
      if (!is_new) refuse("{}: {} is given twice; the first is at {}", origin, name, earlier->second.origin);

      const bool is_section = std::ranges::find(keys_, name, &Key::section) != keys_.end();
      if (prefix.empty() && pair.second.IsMap() && pair.second.size() > 0 && !is_key(name)) {
        read_mapping(pair.second, name + ".");
      } else if (!is_section) {
        find_key(name, origin);
      } else if (name == "lora" && pair.second.IsMap()) {
        refuse("{}: lora is empty; give it a rank, or make it null to train the whole model", origin);
      } else if (!pair.second.IsNull() && !pair.second.IsMap()) {
        refuse("{}: {} is a section, which holds indented `key: value` lines", origin, name);
      }
    }
  }

  const Key& find_key(const std::string& name, const std::string& origin) const {
    const auto known = std::ranges::find(keys_, name, &Key::name);
    if (known != keys_.end()) return *known;
    // A key under the wrong section, or under none, is as near as one with a slip in its spelling.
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

Config parse_config(const std::string& yaml, const std::string& source, std::span<const std::string> overrides) {
  Parser parser(source);
  parser.read_yaml(yaml);
  for (const std::string& assignment : overrides) parser.read_override(assignment);
  return parser.finish();
}

Config read_config(const std::string& path, std::span<const std::string> overrides) {
  return parse_config(read_text_file(path, kMiB), path, overrides);
}

}  // namespace lockstep
