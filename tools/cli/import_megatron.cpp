#include <fmt/format.h>

#include "core/error.h"
#include "core/io/text_reader.h"
#include "tools/cli/commands.h"
#include "training/megatron/import.h"

namespace lockstep {
namespace {

std::vector<ScriptWord> words_of(const std::vector<std::string>& arguments) {
  if (arguments.empty()) refuse("name a launch script, or give Megatron-LM's flags; see --help");
  if (arguments.size() == 1) {
    const std::string& only = arguments[0];
    const bool has_flags = only.starts_with("--") || only.find(" --") != std::string::npos;  // in one pair of quotes
    return read_script(has_flags ? only : read_text_file(only == "-" ? "/dev/stdin" : only, kMiB));
  }
  std::vector<ScriptWord> words(arguments.size());
  std::ranges::transform(arguments, words.begin(), [](const std::string& text) { return ScriptWord{text}; });
  return words;
}

}  // namespace

int import_megatron_command(const ImportMegatronArguments& arguments) {
  const auto command = [&](World& world, Log& log) {
    together(world, [&] {
      if (world.size() > 1) refuse("import-megatron runs alone, without mpirun");
    });
    const ImportedConfig config = import_megatron(words_of(arguments.words));
    fmt::print("{}", config.yaml);
    for (const std::string& line : config.left_over) log.warn_once("not carried over: " + line);
  };
  return run_as_job(command, Log::Stream::standard_error);
}

}  // namespace lockstep
