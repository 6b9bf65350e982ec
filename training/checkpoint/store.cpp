#include "training/checkpoint/store.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "core/error.h"
#include "core/system/file.h"
#include "training/checkpoint/standing.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kUnfinished = ".partial";
constexpr std::string_view kMarker = ".has-saved";

std::string name_of(int64_t step) { return fmt::format("{}{:08}", kPrefix, step); }

std::optional<int64_t> step_of(const std::string& name) {
  int64_t step = 0;
  if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  return name == name_of(step) ? std::optional(step) : std::nullopt;
}

/// Matches exactly the names that `draft_of` and `draft_of_base` make, because a user's file with a similar name must
/// not be removed.
bool names_a_draft(const std::string& name) {
  const auto patterns = {"step-+([0-9]).@(+([0-9])|pruned|trial).partial", "base-+([0-9a-f]).partial"};
  return std::ranges::any_of(patterns, [&](const char* one) { return fnmatch(one, name.c_str(), FNM_EXTMATCH) == 0; });
}

/// The names in a folder; none if it does not exist. A folder that cannot be read is refused, and never taken for
/// empty.
std::vector<std::string> names_in(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  const bool is_absent = error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
  if (error && (!is_absent || fs::is_symlink(folder))) refuse("cannot read {}: {}", folder.string(), error.message());
  return names;
}

void remove_folder(const fs::path& folder) {
  std::error_code error;
  fs::remove_all(folder, error);
  if (error) fail("cannot remove {}: {}", folder.string(), error.message());
}

}  // namespace

Manifest read_manifest(const fs::path& checkpoint) {
  const std::string text = read_file(plain_file(checkpoint / kManifestFile));
  try {
    return parse_manifest(text);
  } catch (const std::runtime_error& error) {
    refuse("its {} {}", kManifestFile, error.what());
  }
}

std::vector<int64_t> CheckpointStore::steps() const {
  std::vector<int64_t> steps;
  for (const std::string& name : names_in(path_)) {
    if (const auto step = step_of(name)) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

fs::path CheckpointStore::folder_of(int64_t step) const { return path_ / name_of(step); }

fs::path CheckpointStore::draft_of(int64_t step, const std::string& job) const {
  return path_ / fmt::format("{}.{}{}", name_of(step), job, kUnfinished);
}

void CheckpointStore::commit(const fs::path& draft, const Manifest& manifest) const {
  for (const ShardFile& file : manifest.files) {
    const int64_t bytes = InputFile(draft / file.name).size();
    if (bytes != file.bytes)
      fail("{} has {} bytes, not the {} written", (draft / file.name).string(), bytes, file.bytes);
  }
  write_file_atomically(draft / kManifestFile, manifest_text(manifest));
  rename_durably(draft, folder_of(manifest.counters.step));
  sync_folder_of(path_);
  const FileHandle marker(std::fopen((path_ / kMarker).c_str(), "ae"));  // the checkpoint is safe even if this fails
}

void CheckpointStore::require_all_ours(int64_t step) const {
  const fs::path folder = folder_of(step);
  if (fs::is_symlink(folder)) refuse("it is a link, which Lockstep did not make");
  std::set<std::string> ours = {kManifestFile};
  for (const ShardFile& file : read_manifest(folder).files) ours.insert(file.name);
  for (const std::string& name : names_in(folder)) {
    if (!ours.contains(name) && !name.starts_with(kStandingFile))  // a killed job may leave that file's temporary
      refuse("it holds {}, which Lockstep did not make", name);
  }
}

void CheckpointStore::remove(int64_t step) const {
  const fs::path doomed = draft_of(step, "pruned");
  rename_durably(folder_of(step), doomed);
  remove_folder(doomed);
}

fs::path CheckpointStore::draft_of_base(const std::string& fingerprint) const {
  return path_ / fmt::format("{}{}", base_name(fingerprint), kUnfinished);
}

void CheckpointStore::commit_base(const std::string& fingerprint) const {
  remove_folder(folder_of_base(fingerprint));
  rename_durably(draft_of_base(fingerprint), folder_of_base(fingerprint));
}

CheckpointStore CheckpointStore::of_teacher(const std::string& key) const {
  CheckpointStore inner = *this;
  inner.path_ /= teacher_name(key);
  return inner;
}

bool CheckpointStore::has_had_one() const { return !is_missing(path_ / kMarker); }

void CheckpointStore::prepare() const {
  make_folder(draft_of(0, "trial"));
  for (const std::string& name : names_in(path_)) {
    if (names_a_draft(name)) remove_folder(path_ / name);
  }
}

fs::path CheckpointStore::set_aside(int64_t step) const {
  fs::path target = path_ / ("damaged-" + name_of(step));
  for (int copy = 2; fs::exists(target); ++copy) target.replace_extension(std::to_string(copy));
  rename_durably(folder_of(step), target);
  return target;
}

bool CheckpointStore::names_a_checkpoint(const fs::path& folder) {
  std::error_code error;
  return step_of((folder / "").parent_path().filename()) || fs::exists(folder / kManifestFile, error);
}

}  // namespace lockstep
