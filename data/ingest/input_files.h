// Expands the names of files, folders and patterns into a list of files.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Whether an input has `*`, `?` or `[`, and is not itself the name of a file.
bool is_pattern(const std::string& input);

struct InputFiles {
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> passed_over;  ///< the folders' other files, which are not read
  /// The members of `files` that are named as validation or test data. Empty if all files are of one split.
  std::vector<std::filesystem::path> held_out;
};

/// An input that is a file is listed as it is, `-` is standard input, and a pattern stands for its matches. A folder is
/// searched recursively for the files of a known format, which are sorted by the bytes of their paths; hidden files and
/// metadata are left out. Refuses a folder without such files, and a folder whose files are mostly named for splits,
/// if there are several splits (such as train and validation).
InputFiles list_input_files(std::span<const std::string> inputs);

}  // namespace lockstep
