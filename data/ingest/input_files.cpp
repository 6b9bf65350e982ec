#include "data/ingest/input_files.h"

#include <fmt/format.h>
#include <glob.h>
#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/io/json.h"
#include "core/io/text_reader.h"
#include "core/system/file.h"
#include "core/text.h"
#include "data/dataset/indexed_format.h"
#include "data/ingest/file_format.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

enum class DatasetSplit : std::uint8_t { unnamed, train, validation, test };

/// The split that a path is named for: the last split keyword in it wins. The keywords are those of Hugging Face's
/// `datasets`.
DatasetSplit split_named_in(const fs::path& path) {
  static const std::map<std::string_view, DatasetSplit> splits = {
      {"train", DatasetSplit::train},       {"training", DatasetSplit::train}, {"validation", DatasetSplit::validation},
      {"valid", DatasetSplit::validation},  {"val", DatasetSplit::validation}, {"dev", DatasetSplit::validation},
      {"test", DatasetSplit::test},         {"testing", DatasetSplit::test},   {"eval", DatasetSplit::test},
      {"evaluation", DatasetSplit::test},   {"trainset", DatasetSplit::train}, {"valset", DatasetSplit::validation},
      {"devset", DatasetSplit::validation}, {"testset", DatasetSplit::test}};
  constexpr std::string_view kBreaks = "/-._= 0123456789";
  const std::string name = in_lower_case(path.string());
  DatasetSplit split = DatasetSplit::unnamed;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = end + 1) {
    end = std::min(name.find_first_of(kBreaks, begin), name.size());
    if (const auto word = splits.find(std::string_view(name).substr(begin, end - begin)); word != splits.end())
      split = word->second;
  }
  return split;
}

/// Groups files by the split in their paths. The folders that all the files share are ignored, since they say nothing
/// about any one file.
std::map<DatasetSplit, std::vector<fs::path>> group_by_split(std::span<const fs::path> files) {
  std::string_view shared = files.empty() ? std::string_view() : files.front().native();
  for (const fs::path& file : files)
    shared = shared.substr(0, std::ranges::mismatch(shared, file.native()).in1 - shared.begin());
  const size_t folders = shared.rfind('/') + 1;
  std::map<DatasetSplit, std::vector<fs::path>> groups;
  for (const fs::path& file : files) {
    const fs::path below = file.native().substr(folders);
    const DatasetSplit of_its_folder = split_named_in(below.parent_path());
    groups[of_its_folder != DatasetSplit::unnamed ? of_its_folder : split_named_in(below.filename())].push_back(file);
  }
  return groups;
}

/// Refuses a folder that mixes splits. If most files name no split it passes: among many book titles, "train" and
/// "test" occur by chance.
void refuse_several_splits(const std::string& folder, std::span<const fs::path> files) {
  std::map<DatasetSplit, std::vector<fs::path>> groups = group_by_split(files);
  const size_t unnamed = groups[DatasetSplit::unnamed].size();
  groups.erase(DatasetSplit::unnamed);
  if (groups.size() < 2 || 2 * unnamed > files.size()) return;
  refuse(
      "the folder {} holds several splits, such as {} and {}, and one dataset would mix them.\n"
      "Name one split's folder, or its files by a pattern such as '*train*'; or name the files to mix them on purpose",
      folder, groups.begin()->second.front().string(), std::next(groups.begin())->second.front().string());
}

std::vector<fs::path> held_out_among(std::span<const fs::path> files) {
  std::map<DatasetSplit, std::vector<fs::path>> groups = group_by_split(files);
  if (groups.size() < 2) return {};
  std::vector<fs::path> held_out = groups[DatasetSplit::validation];
  held_out.insert(held_out.end(), groups[DatasetSplit::test].begin(), groups[DatasetSplit::test].end());
  return held_out;
}

/// Lists the data files of a folder that `save_to_disk` of Hugging Face's `datasets` wrote, which may also have caches
/// of the same kind. Returns false for any other folder.
bool list_saved_dataset(const fs::path& folder, InputFiles& found) {
  const fs::path state = folder / "state.json";
  if (is_missing(state) || is_missing(folder / "dataset_info.json")) return false;
  const std::string text = read_text_file(state, 64 * kMiB);
  with_context(state.string(), [&] {
    JsonParser parser;
    for (const JsonValue& file : parser.parse_object(text)["_data_files"].items())
      found.files.push_back(folder / fs::path(file["filename"].string()).filename());
  });
  return true;
}

/// `save_to_disk` lists a DatasetDict's splits, which may have any names.
void refuse_a_dictionary_of_splits(const fs::path& folder) {
  const fs::path list = folder / "dataset_dict.json";
  if (is_missing(list)) return;
  const std::string text = read_text_file(list, kMiB);
  std::vector<std::string> splits;
  with_context(list.string(), [&] {
    JsonParser parser;
    for (const JsonValue& name : parser.parse_object(text)["splits"].items()) splits.push_back(folder / name.string());
  });
  if (splits.size() > 1)
    refuse("the folder {} holds several splits, and one dataset would mix them. Name {}", folder.string(),
           fmt::join(splits, " or "));
}

/// Whether `datasets` left the file in a saved dataset's folder, as a changed copy of it.
bool is_a_cache(const fs::path& path) {
  return path.filename().string().starts_with("cache-") && path.extension() == ".arrow" &&
         !is_missing(path.parent_path() / "state.json");
}

/// Whether a file describes data, and holds none.
bool is_metadata(const fs::path& path) {
  const fs::path name = path.filename();
  return path.string().ends_with(indexed_format::tokenizer_path("")) || name == "dataset_dict.json" ||
         name == "dataset_info.json" || name == "dataset_infos.json";
}

/// The paths that match a pattern with `*`, `?` or `[]`, sorted; or the input itself, if it is no pattern.
std::vector<std::string> matches_of(const std::string& input) {
  if (!is_pattern(input)) return {input == "-" ? "/dev/stdin" : input};
  glob_t found{};
  glob(input.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (paths.empty()) refuse("no file matches {}", input);
  std::ranges::sort(paths);
  return paths;
}

void list_folder(const fs::path& folder, InputFiles& found) {
  if (list_saved_dataset(folder, found)) return;
  refuse_a_dictionary_of_splits(folder);
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.')) continue;
    std::error_code ignored;  // opening it will say what is wrong
    if (entry->is_directory(ignored) && !entry->is_symlink(ignored)) {
      list_folder(path, found);
    } else if (!is_metadata(path)) {
      (format_by_name(path) != FileFormat::detect ? found.files : found.passed_over).push_back(path);
    }
  }
  if (error) refuse("cannot read the folder {}: {}", folder.string(), error.message());
}

}  // namespace

bool is_pattern(const std::string& input) {
  return input.find_first_of("*?[") != std::string::npos && is_missing(input);
}

InputFiles list_input_files(std::span<const std::string> inputs) {
  InputFiles found;
  const auto bytes_of = [](const fs::path& path) -> const std::string& { return path.native(); };
  std::vector<std::string> paths;
  for (const std::string& input : inputs) std::ranges::move(matches_of(input), std::back_inserter(paths));
  if (!std::ranges::all_of(paths, is_a_cache)) std::erase_if(paths, is_a_cache);
  for (const std::string& input : paths) {
    if (std::error_code ignored; !fs::is_directory(input, ignored)) {
      found.files.emplace_back(input);
      continue;
    }
    const int64_t first = std::ssize(found.files);
    list_folder(input, found);
    if (std::ssize(found.files) == first) {
      refuse("the folder {} has no *.txt, *.jsonl, *.json, *.parquet or *.arrow files; name any others one by one",
             input);
    }
    std::ranges::sort(found.files.begin() + first, found.files.end(), {}, bytes_of);
    refuse_several_splits(input, std::span(found.files).subspan(first));
  }
  std::ranges::sort(found.passed_over, {}, bytes_of);
  found.held_out = held_out_among(found.files);
  return found;
}

}  // namespace lockstep
