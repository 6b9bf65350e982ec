// Parquet and Arrow files, which a module reads through Apache Arrow's C++ library; see data/arrow/.
#pragma once

#include <memory>
#include <string>

namespace lockstep {

/// Streams the rows of one file as JSONL, so that every format's records are read by the same code. Its functions throw
/// std::runtime_error with Apache Arrow's words for a file that is damaged.
class TableReader {
 public:
  virtual ~TableReader() = default;
  /// Appends some more rows to `lines`, each as a JSON object on a line. Returns how many; 0 only at the end.
  virtual int64_t read(std::string& lines) = 0;
  /// How much of the file has been read, from 0 to 1.
  virtual double progress() const = 0;
};

/// What lockstep_arrow.so exports.
struct ArrowModule {
  static constexpr const char* kName = "arrow";
  std::unique_ptr<TableReader> (*open_parquet)(const std::string& path);
  std::unique_ptr<TableReader> (*open_arrow)(const std::string& path);  ///< Arrow's file format, or its stream format
  std::string (*versions)();
};

}  // namespace lockstep
