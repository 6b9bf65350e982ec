// Which files are read, and as what.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

/// Whether the file's name, without .gz or .zst, says that it has one JSON record a line.
bool is_jsonl(const std::filesystem::path& path);

struct InputFiles {
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> passed_over;  ///< what the folders hold besides
};

/// Files stay as they are. A folder gives the *.txt and JSONL files in and below it, compressed or not, in the order of
/// their paths' bytes, without hidden ones and prepared datasets' records. One that has none is refused.
InputFiles list_input_files(std::span<const std::string> inputs);

}  // namespace lockstep
