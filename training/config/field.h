// The types of config values: how each is described, read from text and written back.
#pragma once

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/ingest/renames.h"
#include "data/ramp.h"
#include "model/spec.h"
#include "training/config/dataset_entry.h"
#include "training/config/optimizer_group.h"

namespace lockstep {

/// A value as it was written: one scalar, a list of them, or a list that has mappings of them.
struct RawValue {
  enum class Kind : std::uint8_t { null, scalar, list, records, other };
  /// A mapping in a list.
  struct Record {
    std::map<std::string, std::string> scalars;
    std::map<std::string, std::vector<std::string>> lists;

    bool empty() const { return scalars.empty() && lists.empty(); }
  };

  Kind kind = Kind::null;
  std::string text;                ///< the scalar; for the other kinds, something to show in a message
  std::vector<std::string> items;  ///< a mapping's are KEY=VALUE
  std::vector<Record> records;     ///< each item's mapping; empty for a scalar item
};

/// A typed view of one member of a Config, which must outlive it.
struct Field {
  std::string type;                           ///< completes "must be …"
  std::string json_schema;                    ///< the type as a JSON schema, for editors
  std::function<bool(const RawValue&)> read;  ///< false if the value is not of the type
  /// Returns the member's value as YAML, or nothing while the member holds its "not given" value.
  std::function<std::optional<std::string>()> write;
  bool is_text = false;        ///< a command-line override is taken literally, not parsed as YAML
  bool may_be_a_list = false;  ///< despite `is_text`, an override that starts with `[` is a list
};

namespace fields {

struct Interval {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool includes_low = true;
  bool includes_high = false;
};

/// Takes 1000, 1_000 and 1e3, but not 1.5.
Field integer(int64_t& member, int64_t lowest, int64_t highest = std::numeric_limits<int64_t>::max());
Field number(double& member, Interval interval);
Field flag(bool& member);
Field text(std::string& member);
/// Text in which a leading "~/" stands for the home folder.
Field path(std::string& member);
/// One path, or a list of paths or of {path, weight, name}.
Field datasets(std::vector<DatasetEntry>& member);
/// A list of {match, lr_scale, weight_decay, frozen}.
Field optimizer_groups(std::vector<OptimizerGroup>& member);
/// One word, or a list of them; `example` is for the message.
Field names(std::vector<std::string>& member, const std::string& example);
Field two_weights(std::vector<double>& member);
/// A mapping from names to names, or a list of THEIRS=OURS; `example` is for the message.
Field renames(Renames& member, const std::string& example);
/// A list of positive numbers.
Field numbers(std::vector<double>& member);
/// A list of 0 and 1, or an integer N for the list that `pattern` makes of it.
Field layer_marks(LayerMarks& member, LayerMarks (*pattern)(int64_t period));
/// A list of counts, which may be 0.
Field counts(std::vector<int64_t>& member);
/// [start, increment, duration]; `example` is for the message.
Field ramp(Ramp& member, const std::string& example);
/// A program and its arguments, as a list. A single string is refused, since only a shell could split it.
Field words(std::vector<std::string>& member);
/// Steps, and ranges of them such as 105-110 that include both ends.
Field steps(std::vector<Range>& member);

/// One of `names`, which name an enum's values in order from 0. Case does not matter.
Field choice(const std::vector<std::string>& names, std::function<size_t()> get, std::function<void(size_t)> set);

/// One of `names`, kept as it is spelt there.
Field choice(std::string& member, const std::vector<std::string>& names);

template <class Enum>
Field choice(Enum& member, const std::vector<std::string>& names) {
  return choice(
      names, [&member] { return static_cast<size_t>(member); },
      [&member](size_t index) { member = static_cast<Enum>(index); });
}

}  // namespace fields

/// Joins alternatives for a message: "a", "a or b", "a, b or c".
std::string one_of(const std::vector<std::string>& alternatives);

}  // namespace lockstep
