#pragma once

#include <memory>
#include <optional>
#include <string>

namespace lockstep {

struct CustomData;

/// How the `path` of a program's own data begins, in the resolved config and in checkpoints.
inline constexpr std::string_view kCustomDataPrefix = "custom:";

/// An item of `data.train` or `data.valid`.
struct DatasetEntry {
  std::string path;
  std::optional<double> weight;  ///< in the blend; either all entries of a list have a weight, or none has
  std::string name;              ///< the dataset's label in the metrics; if empty, the file's name
  std::shared_ptr<const CustomData> custom = {};  ///< what the library's caller gave instead of files
};

}  // namespace lockstep
