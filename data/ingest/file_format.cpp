#include "data/ingest/file_format.h"

#include <array>

#include "core/text.h"

namespace lockstep {
namespace {

/// The file's extension in lower case, ignoring a compression suffix: ".jsonl" for "a.JSONL.gz".
std::string extension_of(const std::filesystem::path& path) {
  const std::string extension = in_lower_case(path.extension().string());
  return extension == ".gz" || extension == ".zst" || extension == ".zstd" ? extension_of(path.stem()) : extension;
}

}  // namespace

const std::vector<std::string>& file_format_names() {
  static const std::vector<std::string> names = {"text", "jsonl", "json", "parquet", "arrow"};
  return names;
}

std::string_view title_of(FileFormat format) {
  constexpr std::array<std::string_view, 6> kTitles = {"", "text", "JSONL", "JSON", "Parquet", "Arrow"};
  return kTitles.at(static_cast<size_t>(format));
}

FileFormat format_by_name(const std::filesystem::path& path) {
  const std::string extension = extension_of(path);
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return FileFormat::jsonl;
  if (extension == ".parquet" || extension == ".pq") return FileFormat::parquet;
  if (extension == ".arrow" || extension == ".feather") return FileFormat::arrow;
  return extension == ".txt" ? FileFormat::text : FileFormat::detect;
}

bool is_named_as_csv(const std::filesystem::path& path) {
  return extension_of(path) == ".csv" || extension_of(path) == ".tsv";
}

FileFormat table_format_by_start(std::string_view bytes) {
  using namespace std::string_view_literals;
  // After its magic, a Parquet file has the header of its first page, which no text has.
  if (bytes.starts_with("PAR1\x15")) return FileFormat::parquet;
  const bool is_arrow =
      bytes.starts_with("ARROW1\0\0"sv) || bytes.starts_with("\xFF\xFF\xFF\xFF");  // a file, or a stream
  return is_arrow ? FileFormat::arrow : FileFormat::detect;
}

bool begins_like_json(std::string_view text) {
  const auto takes = [&](char letter) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
    const bool is_next = text.starts_with(letter);
    if (is_next) text.remove_prefix(1);
    return is_next;
  };
  takes('[');
  while (takes('{')) {
    if (!takes('}')) return takes('"');
  }
  return false;
}

}  // namespace lockstep
