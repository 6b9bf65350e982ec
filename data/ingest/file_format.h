// The formats of the files that become datasets, and how to tell them apart.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// `json` is one array of records, and `jsonl` has one on each line. The first bytes tell the two apart, whichever of
/// them a file is called.
enum class FileFormat : std::uint8_t { detect, text, jsonl, json, parquet, arrow };

/// The names of the formats on the command line, from `text` on.
const std::vector<std::string>& file_format_names();
/// The format's name in a message, such as "Parquet".
std::string_view title_of(FileFormat format);
inline bool is_table(FileFormat format) { return format == FileFormat::parquet || format == FileFormat::arrow; }

/// The format that a file's name stands for, without .gz or .zst; `detect` if it stands for none.
FileFormat format_by_name(const std::filesystem::path& path);
/// Whether the name says comma- or tab-separated values, which are not read as records.
bool is_named_as_csv(const std::filesystem::path& path);
/// Parquet or Arrow, if a file begins as one does; else `detect`.
FileFormat table_format_by_start(std::string_view bytes);
/// Whether a text begins as a JSON object does, or an array of them.
bool begins_like_json(std::string_view text);

}  // namespace lockstep
