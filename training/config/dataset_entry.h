#pragma once

#include <optional>
#include <string>

namespace lockstep {

/// An item of `data.train` or `data.valid`.
struct DatasetEntry {
  std::string path;
  std::optional<double> weight;  ///< all of a list have one, or none
  std::string name;              ///< for the metrics; empty: the file's
};

}  // namespace lockstep
