#include "core/io/model_folder.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/io/text_reader.h"
#include "core/system/file.h"
#include "core/system/host.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRepositoryPrefix = "models--";

/// As Python's `os.path.expanduser`: `~` or `~USER` at the start is a home folder, if there is such a user.
std::string expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  std::optional<std::string> home = end == 1 ? environment_variable("HOME") : std::nullopt;
  if (!home) {
    const passwd* user = end == 1 ? getpwuid(getuid()) : getpwnam(path.substr(1, end - 1).c_str());
    if (user == nullptr) return path;
    home = user->pw_dir;
  }
  const std::string expanded = home->substr(0, home->find_last_not_of('/') + 1) + path.substr(end);
  return expanded.empty() ? "/" : expanded;
}

bool is_word_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

/// As Python's `os.path.expandvars`: `$NAME` and `${NAME}` are replaced, if that variable is set.
std::string expand_variables(std::string text) {
  for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    const std::string_view rest = std::string_view(text).substr(at + 1);
    const bool has_braces = rest.starts_with('{') && rest.find('}') != std::string::npos;
    const std::string name(has_braces ? rest.substr(1, rest.find('}') - 1)
                                      : rest.substr(0, std::ranges::find_if_not(rest, is_word_letter) - rest.begin()));
    const size_t length = name.size() + (has_braces ? 3 : 1);
    const std::string value = environment_variable(name.c_str()).value_or(text.substr(at, length));
    text.replace(at, length, value);
    at += value.size();
  }
  return text;
}

/// The Hugging Face cache folder, as huggingface_hub chooses it: a variable that is empty still counts. No shell
/// expands the values that come from a Dockerfile or an .env file, so `~` and `$NAME` are common in them.
fs::path hub_cache() {
  const auto setting = [](const char* name, const fs::path& otherwise) {
    return environment_variable(name).value_or(otherwise.string());
  };
  const auto expand = [](const std::string& path) { return expand_variables(expand_user(path)); };
  const fs::path caches = setting("XDG_CACHE_HOME", expand_user("~/.cache"));
  const fs::path home = expand(setting("HF_HOME", caches / "huggingface"));
  return expand_user(expand(setting("HF_HUB_CACHE", setting("HUGGINGFACE_HUB_CACHE", home / "hub"))));
}

/// Whether `word` can be an owner, a model or a commit on the hub. Such a word is safe in a path and in a shell.
bool is_hub_word(std::string_view word) {
  const auto is_allowed = [](char letter) { return is_word_letter(letter) || letter == '-' || letter == '.'; };
  return !word.empty() && is_word_letter(word.front()) && std::ranges::all_of(word, is_allowed);
}

/// Whether `id` is `[OWNER/]MODEL`. The hub forbids `--`, which stands for the slash in the cache's names.
bool is_hub_id(std::string_view id) {
  const size_t slash = id.find('/');
  return is_hub_word(id.substr(0, slash)) && is_hub_word(id.substr(slash + 1)) && id.find("--") == std::string::npos;
}

/// A commit, or the name of a branch, a tag or a pull request, such as `refs/pr/1`. Git forbids `..` in those.
bool is_revision(std::string_view name) {
  return !name.empty() && !name.starts_with('/') && name.find("..") == std::string::npos;
}

std::string as_shell_word(std::string_view text) {
  if (std::ranges::all_of(fs::path(text), [](const fs::path& part) { return is_hub_word(part.string()); }))
    return std::string(text);
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

std::string command_for(std::string_view id, std::string_view revision) {
  return fmt::format(
      "hf download {}{} --include '*.json' --include '*.jinja' --include 'model*.safetensors' "
      "--include 'tokenizer.model*' --include merges.txt",
      id, revision == "main" ? "" : " --revision " + as_shell_word(revision));
}

}  // namespace

fs::path find_model_folder(const std::string& name) {
  if (!is_missing(name))
    return fs::path(name).filename() == "config.json" ? fs::absolute(name).parent_path() : fs::path(name);
  const size_t at = name.find('@');
  const std::string id = name.substr(0, at);
  const std::string revision = at == std::string::npos ? "main" : name.substr(at + 1);
  if (!is_hub_id(id) || !is_revision(revision)) refuse("there is no folder {}", name);

  const fs::path cache = hub_cache();
  std::string folder_name = std::string(kRepositoryPrefix) + id;
  if (const size_t slash = folder_name.find('/'); slash != std::string::npos) folder_name.replace(slash, 1, "--");
  const fs::path repository = cache / folder_name;
  std::string commit = revision;
  if (const fs::path reference = repository / "refs" / revision;
      !is_missing(reference) && !fs::is_directory(reference)) {
    commit = read_text_file(reference, kMiB);
    commit.erase(commit.find_last_not_of(" \n") + 1);
  }
  if (is_hub_word(commit) && !is_missing(repository / "snapshots" / commit)) return repository / "snapshots" / commit;
  refuse(
      "there is no folder {}, and no such model in the Hugging Face cache {}.\n"
      "If it is a hub id, download it:\n  {}",
      name, cache.empty() ? "." : cache.string(), command_for(id, revision));
}

std::optional<HubSnapshot> snapshot_at(const fs::path& folder) {
  const fs::path snapshot = folder.has_filename() ? folder : folder.parent_path();  // a shell completes it with a slash
  std::string id = snapshot.parent_path().parent_path().filename();
  const std::string commit = snapshot.filename();
  if (snapshot.parent_path().filename() != "snapshots" || !id.starts_with(kRepositoryPrefix) || !is_hub_word(id) ||
      !is_hub_word(commit))
    return std::nullopt;
  id.erase(0, kRepositoryPrefix.size());
  if (const size_t dashes = id.find("--"); dashes != std::string::npos) id.replace(dashes, 2, "/");
  return HubSnapshot{id, commit};
}

std::string download_command(const fs::path& folder) {
  const std::optional<HubSnapshot> snapshot = snapshot_at(folder);
  return snapshot ? command_for(snapshot->id, snapshot->commit) : "";
}

}  // namespace lockstep
