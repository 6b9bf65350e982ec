#include "data/input_files.h"

#include <algorithm>

#include "core/error.h"
#include "data/indexed_format.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// In lower case, and from before any that stands for compression.
std::string extension_of(const fs::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return extension == ".gz" || extension == ".zst" || extension == ".zstd" ? extension_of(path.stem()) : extension;
}

void list_folder(const fs::path& folder, InputFiles& found) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.')) continue;
    std::error_code ignored;  // opening it will say what is wrong
    if (entry->is_directory(ignored) && !entry->is_symlink(ignored)) {
      list_folder(path, found);
    } else {
      const bool is_record = path.string().ends_with(indexed_format::tokenizer_path(""));
      const bool is_text = !is_record && (is_jsonl(path) || extension_of(path) == ".txt");
      (is_text ? found.files : found.passed_over).push_back(path);
    }
  }
  if (error) refuse("cannot read the folder {}: {}", folder.string(), error.message());
}

}  // namespace

bool is_jsonl(const fs::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

InputFiles list_input_files(std::span<const std::string> inputs) {
  InputFiles found;
  const auto bytes_of = [](const fs::path& path) -> const std::string& { return path.native(); };
  for (const std::string& input : inputs) {
    if (std::error_code ignored; !fs::is_directory(input, ignored)) {
      found.files.emplace_back(input);
      continue;
    }
    const int64_t first = std::ssize(found.files);
    list_folder(input, found);
    if (std::ssize(found.files) == first) {
      refuse("the folder {} has no *.txt, *.jsonl, *.ndjson or *.json files; name any others one by one", input);
    }
    std::ranges::sort(found.files.begin() + first, found.files.end(), {}, bytes_of);
  }
  std::ranges::sort(found.passed_over, {}, bytes_of);
  return found;
}

}  // namespace lockstep
