#include "training/config/field.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "core/system/host.h"
#include "core/text.h"
#include "training/config/yaml.h"

namespace lockstep {
namespace {

using Kind = RawValue::Kind;
using Written = std::optional<std::string>;

template <class T>
std::optional<T> parse(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  if (in_lower_case(text) == ".inf") text = "inf";
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> parse_integer(const std::string& text) {
  if (const auto exact = parse<int64_t>(text)) return exact;
  const auto real = parse<double>(text);
  if (!real || std::trunc(*real) != *real || std::abs(*real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*real);
}

/// The integers of a list, with −1 for an item that is no integer. Empty if `raw` is not a list.
std::vector<int64_t> integers_in(const RawValue& raw) {
  std::vector<int64_t> numbers(raw.kind == Kind::list ? raw.items.size() : 0);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = parse_integer(raw.items[i]).value_or(-1);
  return numbers;
}

std::string show_integer(int64_t number) { return std::to_string(number); }

template <class T, class Show>
Written as_list(const std::vector<T>& items, const Show& show) {
  std::string text;
  for (const T& item : items) text += (text.empty() ? "[" : ", ") + show(item);
  return items.empty() ? std::nullopt : Written(text + "]");
}

std::string with_home(std::string path) {
  return path.starts_with("~/") ? path.replace(0, 1, environment_variable("HOME").value_or("~")) : path;
}

std::optional<DatasetEntry> dataset_in(const std::map<std::string, std::string>& record) {
  DatasetEntry entry;
  for (const auto& [key, value] : record) {
    if (key == "path") {
      entry.path = with_home(value);
    } else if (key == "name") {
      entry.name = value;
    } else if (const double weight = parse<double>(value).value_or(-1);
               key == "weight" && weight >= 0 && weight < 1e30) {
      entry.weight = weight;
    } else {
      return std::nullopt;
    }
  }
  return entry.path.empty() ? std::nullopt : std::optional(entry);
}

std::string show_dataset(const DatasetEntry& entry) {
  return fmt::format("{{path: {}{}{}}}", as_yaml_text(entry.path),
                     entry.weight ? fmt::format(", weight: {}", *entry.weight) : "",
                     entry.name.empty() ? "" : ", name: " + as_yaml_text(entry.name));
}

std::optional<OptimizerGroup> group_in(const RawValue::Record& record) {
  constexpr fields::Interval kFactor{.high = 1e30};
  OptimizerGroup group;
  for (const auto& [key, items] : record.lists) {
    if (key != "match") return std::nullopt;
    group.match = items;
  }
  for (const auto& [key, text] : record.scalars) {
    const RawValue value{Kind::scalar, text};
    const bool is_valid = key == "match"          ? fields::names(group.match, "").read(value)
                          : key == "lr_scale"     ? fields::number(group.lr_scale, kFactor).read(value)
                          : key == "weight_decay" ? fields::number(group.weight_decay.emplace(), kFactor).read(value)
                                                  : key == "frozen" && fields::flag(group.frozen).read(value);
    if (!is_valid) return std::nullopt;
  }
  if (group.match.empty() || std::ranges::any_of(group.match, &std::string::empty)) return std::nullopt;
  return group;
}

std::string show_group(const OptimizerGroup& group) {
  return fmt::format("{{match: {}{}{}{}}}", as_list(group.match, as_yaml_text).value_or("[]"),
                     group.lr_scale != 1 ? fmt::format(", lr_scale: {}", group.lr_scale) : "",
                     group.weight_decay ? fmt::format(", weight_decay: {}", *group.weight_decay) : "",
                     group.frozen ? ", frozen: true" : "");
}

/// YAML's versions disagree on whether 1e-3 and 1_000 are numbers or texts, so a schema must take both.
std::string numeric_schema(std::string_view type, const std::string& bounds) {
  return fmt::format(
      R"json({{"type": ["{}", "string"], "pattern": "^[-+]?([0-9_.]+([eE][-+]?[0-9]+)?|[.]?inf)$", {}}})json", type,
      bounds);
}

std::string list_schema(std::string_view item, std::string_view more = "") {
  return fmt::format(R"({{"type": ["array"], "items": {}{}}})", item, more);
}

/// The JSON schema of a scalar or a list of scalars.
constexpr const char* kScalarsSchema =
    R"({"type": ["string", "number", "array"], "items": {"type": ["string", "number"]}})";

/// A field of one scalar: `convert` gives the member's new value, if the text is valid.
template <class T, class Convert>
Field scalar(std::string type, std::string json_schema, T& member, Convert convert, std::function<Written()> write) {
  const auto read = [&member, convert](const RawValue& raw) {
    const std::optional<T> value = raw.kind == Kind::scalar ? convert(raw.text) : std::nullopt;
    if (value) member = *value;
    return value.has_value();
  };
  return {std::move(type), std::move(json_schema), read, std::move(write)};
}

}  // namespace

namespace fields {

Field integer(int64_t& member, int64_t lowest, int64_t highest) {
  const auto valid = [=](int64_t value) { return lowest <= value && value <= highest; };
  return scalar(
      highest == std::numeric_limits<int64_t>::max() ? fmt::format("an integer ≥ {}", lowest)
                                                     : fmt::format("an integer from {} to {}", lowest, highest),
      numeric_schema("integer", fmt::format(R"("minimum": {}, "maximum": {})", lowest, highest)), member,
      [valid](const std::string& text) {
        const auto value = parse_integer(text);
        return value && valid(*value) ? value : std::nullopt;
      },
      [&member, valid] { return valid(member) ? Written(std::to_string(member)) : std::nullopt; });
}

Field number(double& member, Interval interval) {
  const auto valid = [interval](double value) {
    return (interval.includes_low ? value >= interval.low : value > interval.low) &&
           (interval.includes_high ? value <= interval.high : value < interval.high);
  };
  std::string type = fmt::format("a number {} {}", interval.includes_low ? "≥" : ">", interval.low);
  if (std::isfinite(interval.high)) {
    type += fmt::format(" and {} {}", interval.includes_high ? "≤" : "<", interval.high);
  } else if (interval.includes_high) {
    type += ", or inf";
  }
  std::string bounds = fmt::format(R"("{}": {})", interval.includes_low ? "minimum" : "exclusiveMinimum", interval.low);
  if (std::isfinite(interval.high))
    bounds += fmt::format(R"(, "{}": {})", interval.includes_high ? "maximum" : "exclusiveMaximum", interval.high);
  return scalar(
      type, numeric_schema("number", bounds), member,
      [valid](const std::string& text) {
        const auto value = parse<double>(text);
        return value && valid(*value) ? value : std::nullopt;
      },
      [&member, valid] { return valid(member) ? Written(fmt::format("{}", member)) : std::nullopt; });
}

Field flag(bool& member) {
  const auto convert = [](const std::string& text) -> std::optional<bool> {
    const std::string word = in_lower_case(text);
    if (word == "true" || word == "yes" || word == "on") return true;
    if (word == "false" || word == "no" || word == "off") return false;
    return std::nullopt;
  };
  return scalar("true or false", R"({"type": ["boolean"]})", member, convert,
                [&member] { return Written(member ? "true" : "false"); });
}

Field text(std::string& member) {
  Field field = scalar(
      "text", R"({"type": ["string", "number"]})", member, [](const std::string& value) { return Written(value); },
      [&member] { return member.empty() ? std::nullopt : Written(as_yaml_text(member)); });
  field.is_text = true;
  return field;
}

Field path(std::string& member) {
  Field field = text(member);
  field.type = "a path";
  field.read = [&member, read_text = field.read](const RawValue& raw) {
    if (!read_text(raw) || member.empty()) return false;
    member = with_home(member);
    return true;
  };
  return field;
}

Field datasets(std::vector<DatasetEntry>& member) {
  const auto read = [&member](const RawValue& raw) {
    member.clear();
    const std::vector<std::string> items = raw.kind == Kind::scalar ? std::vector{raw.text} : raw.items;
    for (size_t i = 0; i < items.size() && raw.kind != Kind::other; ++i) {
      const bool is_record = raw.kind == Kind::records && !raw.records[i].empty();
      const auto entry = is_record ? dataset_in(raw.records[i].scalars) : dataset_in({{"path", items[i]}});
      if (!entry || (is_record && !raw.records[i].lists.empty())) return false;
      member.push_back(*entry);
    }
    return !member.empty();
  };
  const auto write = [&member] {
    const bool is_plain = member.size() == 1 && !member[0].weight && member[0].name.empty();
    return is_plain ? Written(as_yaml_text(member[0].path)) : as_list(member, show_dataset);
  };
  constexpr const char* kSchema = R"({"type": ["string", "array"], "minItems": 1, "items": {
      "type": ["string", "object"], "required": ["path"], "additionalProperties": false, "properties": {
        "path": {"type": "string"}, "weight": {"type": ["number", "string"], "minimum": 0},
        "name": {"type": ["string", "number"]}}}})";
  return {"a path, or a list of {path, weight, name} with weights ≥ 0", kSchema, read, write, true, true};
}

Field optimizer_groups(std::vector<OptimizerGroup>& member) {
  const auto read = [&member](const RawValue& raw) {
    member.clear();
    for (const RawValue::Record& record : raw.records) {
      const std::optional<OptimizerGroup> group = group_in(record);
      if (!group) return false;
      member.push_back(*group);
    }
    return raw.kind == Kind::records || raw.kind == Kind::list;
  };
  const std::string item = fmt::format(
      R"({{"type": "object", "required": ["match"], "additionalProperties": false, "properties": {{"match": {0}, )"
      R"("lr_scale": {1}, "weight_decay": {1}, "frozen": {{"type": "boolean"}}}}}})",
      kScalarsSchema, numeric_schema("number", R"("minimum": 0)"));
  return {"a list of {match, lr_scale, weight_decay, frozen} with numbers ≥ 0, such as [{match: [norm], frozen: true}]",
          list_schema(item), read, [&member] { return as_list(member, show_group); }};
}

Field names(std::vector<std::string>& member, const std::string& example) {
  const auto read = [&member](const RawValue& raw) {
    member = raw.kind == Kind::scalar ? std::vector{raw.text} : raw.items;
    return (raw.kind == Kind::scalar || raw.kind == Kind::list) && std::ranges::none_of(member, &std::string::empty);
  };
  return {"a list of names, such as " + example, kScalarsSchema, read,
          [&member] { return as_list(member, as_yaml_text); }};
}

Field two_weights(std::vector<double>& member) {
  const auto read = [&member](const RawValue& raw) {
    member.clear();
    for (const std::string& item : raw.items) member.push_back(parse<double>(item).value_or(0));
    return member.size() == 2 && member[0] > 0 && member[1] > 0 && std::isfinite(member[0] + member[1]);
  };
  const auto write = [&member] {
    return member.empty() ? std::nullopt : Written(fmt::format("[{}, {}]", member[0], member[1]));
  };
  return {"a list of two positive numbers, such as [90, 10]",
          list_schema(numeric_schema("number", R"("exclusiveMinimum": 0)"), R"(, "minItems": 2, "maxItems": 2)"), read,
          write};
}

Field renames(Renames& member, const std::string& example) {
  const auto read = [&member](const RawValue& raw) {
    member.clear();
    for (const std::string& item : raw.kind == Kind::scalar ? std::vector{raw.text} : raw.items) {
      const size_t equals = item.rfind('=');
      if (equals == 0 || equals == std::string::npos ||
          !member.emplace(item.substr(0, equals), item.substr(equals + 1)).second)
        return false;
    }
    return !member.empty();
  };
  const auto write = [&member] {
    return as_list(std::vector<std::pair<std::string, std::string>>(member.begin(), member.end()),
                   [](const auto& pair) { return as_yaml_text(pair.first + "=" + pair.second); });
  };
  return {"the data's names with ours, as " + example, R"({"type": ["object", "array", "string"]})", read, write};
}

Field numbers(std::vector<double>& member) {
  const auto read = [&member](const RawValue& raw) {
    member.clear();
    for (const std::string& item : raw.items) member.push_back(parse<double>(item).value_or(0));
    return !member.empty() && std::ranges::all_of(member, [](double value) { return value >= 1e-30 && value <= 1e30; });
  };
  return {"a list of positive numbers", list_schema(numeric_schema("number", R"("exclusiveMinimum": 0)")), read,
          [&member] { return as_list(member, [](double value) { return fmt::format("{}", value); }); }};
}

Field layer_marks(LayerMarks& member, LayerMarks (*pattern)(int64_t period)) {
  const auto read = [&member, pattern](const RawValue& raw) {
    const int64_t period = raw.kind == Kind::scalar ? parse_integer(raw.text).value_or(0) : 0;
    const std::vector<int64_t> marks = period >= 1 && period <= 4096 ? pattern(period).marks : integers_in(raw);
    if (marks.empty() || std::ranges::min(marks) < 0 || std::ranges::max(marks) > 1) return false;
    member = {marks};
    return true;
  };
  return {"an integer from 1 to 4096, or a list of 0 and 1", kScalarsSchema, read,
          [&member] { return as_list(member.marks, show_integer); }};
}

Field counts(std::vector<int64_t>& member) {
  const auto read = [&member](const RawValue& raw) {
    member = integers_in(raw);
    return !member.empty() && std::ranges::min(member) >= 0 && std::ranges::max(member) <= kGiB;
  };
  return {"a list of counts, such as [7, 8, 8, 5]",
          list_schema(numeric_schema("integer", R"("minimum": 0)"), R"(, "minItems": 1)"), read,
          [&member] { return as_list(member, show_integer); }};
}

Field ramp(Ramp& member, const std::string& example) {
  const auto read = [&member](const RawValue& raw) {
    const std::vector<int64_t> numbers = integers_in(raw);
    // The upper bound keeps the ramp's duration times its number of increments within 64 bits.
    if (numbers.size() != 3 || std::ranges::min(numbers) < 1 || std::ranges::max(numbers) > int64_t{1} << 38)
      return false;
    member = {numbers[0], numbers[1], numbers[2]};
    return true;
  };
  const auto write = [&member] {
    return member ? as_list(std::vector{member.start, member.increment, member.duration}, show_integer) : std::nullopt;
  };
  return {"a list of three positive integers, such as " + example,
          list_schema(numeric_schema("integer", R"("minimum": 1)"), R"(, "minItems": 3, "maxItems": 3)"), read, write};
}

Field words(std::vector<std::string>& member) {
  const auto read = [&member](const RawValue& raw) {
    member = raw.items;
    return raw.kind == Kind::list;
  };
  return {"a list of a program and its arguments, such as [sbatch, job.sh]",
          list_schema(R"({"type": ["string", "number"]})"), read, [&member] { return as_list(member, as_yaml_text); }};
}

Field steps(std::vector<Range>& member) {
  const auto read = [&member](const RawValue& raw) {
    member.clear();
    for (const std::string& item : raw.kind == Kind::list ? raw.items : std::vector{raw.text}) {
      const size_t dash = item.find('-');
      const int64_t first = parse_integer(item.substr(0, dash)).value_or(0);
      const int64_t last = parse_integer(item.substr(dash + 1)).value_or(0);
      if (first < 1 || last < first || last == std::numeric_limits<int64_t>::max()) return false;
      member.push_back({first, last + 1});
    }
    return true;
  };
  const auto show = [](Range range) {
    return range.size() == 1 ? std::to_string(range.begin) : fmt::format("{}-{}", range.begin, range.end - 1);
  };
  return {"a list of steps and ranges of steps, such as [100, 105-110]", kScalarsSchema, read,
          [&member, show] { return as_list(member, show); }};
}

Field choice(const std::vector<std::string>& names, std::function<size_t()> get, std::function<void(size_t)> set) {
  const auto read = [names, set = std::move(set)](const RawValue& raw) {
    const auto found = std::ranges::find(names, in_lower_case(raw.text), in_lower_case);
    if (raw.kind != Kind::scalar || found == names.end()) return false;
    set(found - names.begin());
    return true;
  };
  return {one_of(names), fmt::format(R"({{"enum": ["{}"]}})", fmt::join(names, R"(", ")")), read,
          [names, get = std::move(get)] { return Written(names.at(get())); }};
}

Field choice(std::string& member, const std::vector<std::string>& names) {
  return choice(
      names, [&member, names] { return static_cast<size_t>(std::ranges::find(names, member) - names.begin()); },
      [&member, names](size_t index) { member = names[index]; });
}

}  // namespace fields

std::string one_of(const std::vector<std::string>& alternatives) {
  std::string text;
  for (size_t i = 0; i < alternatives.size(); ++i) {
    if (i > 0) text += i + 1 == alternatives.size() ? " or " : ", ";
    text += alternatives[i];
  }
  return text;
}

}  // namespace lockstep
