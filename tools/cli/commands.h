// The subcommands. main.cpp fills their arguments from the command line; each returns the exit status.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "monitoring/log.h"

namespace lockstep {

struct PrepareArguments {
  std::vector<std::string> inputs;
  std::string output;
  std::string tokenizer = "bytes";
  std::string format;  ///< one of `file_format_names`; empty: each file's name or first bytes tell
  std::string separator;
  std::string text_key;              ///< empty: the default
  std::vector<std::string> columns;  ///< these two are THEIRS=OURS
  std::vector<std::string> roles;
  std::vector<std::string> add_tokens;
  bool skip_bad_records = false;
  bool pairs = false;
  int threads = 0;  ///< 0: one for each core
};
int prepare_command(const PrepareArguments& arguments);

struct ConfigArguments {
  std::string config;
  std::vector<std::string> overrides;
};
int train_command(const ConfigArguments& arguments);

struct EvalArguments : ConfigArguments {
  std::string checkpoint;  ///< empty: the run's newest
  bool json = false;
};
int eval_command(const EvalArguments& arguments);

struct VerifyArguments : ConfigArguments {
  int64_t steps = 3;
  double tolerance = 0;  ///< 0: the default for the precision
  bool replay = false;   ///< `config` is then a run's folder
  std::optional<int64_t> from_step;
};
int verify_command(const VerifyArguments& arguments);

struct PlanArguments : ConfigArguments {
  int ranks = 0;
  std::string hardware;
  std::string save_hardware;
  bool search = false;
  int64_t top = 10;
  bool json = false;
};
int plan_command(const PlanArguments& arguments);

struct SuperviseArguments : ConfigArguments {
  std::vector<std::string> command;
  int max_restarts = 10;
  double backoff_seconds = 1;
};
int supervise_command(const SuperviseArguments& arguments);

struct GenerateArguments {
  std::string model;
  std::vector<std::string> overrides;
  std::optional<std::string> prompt;  ///< absent with `chat`: the messages come from standard input
  bool chat = false;
  std::string system;
  int64_t tokens = 200;
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  int64_t seed = 1234;
};
int generate_command(const GenerateArguments& arguments);

struct ExportArguments {
  std::string model;
  std::vector<std::string> overrides;
  std::string output;
  bool best = false;
  bool merge_lora = false;
  std::string dtype = "fp32";
  double shard_gigabytes = 5;
};
int export_command(const ExportArguments& arguments);

struct InspectArguments {
  std::string path;
  int64_t step = 0;  ///< the step whose batch to show; 0: show the resolved config
  std::vector<std::string> overrides;
  bool json = false;
};
int inspect_command(const InspectArguments& arguments);

struct ReportArguments {
  std::vector<std::string> runs;
  std::string output;
};
int report_command(const ReportArguments& arguments);

struct BenchArguments {
  std::string workload;
  std::vector<std::string> overrides;
  bool json = false;
  int64_t document_length = 0;
  int64_t mean_document_length = 0;
  bool profile = false;
  bool print_config = false;
  std::string save_in;
};
int bench_command(const BenchArguments& arguments);

struct ImportMegatronArguments {
  std::vector<std::string> words;  ///< one script's path, or the flags themselves
};
int import_megatron_command(const ImportMegatronArguments& arguments);

struct KeysArguments {
  bool markdown = false;
  bool json_schema = false;
};
int keys_command(const KeysArguments& arguments);

/// The text of --version: the back ends, and the libraries with their versions.
std::string version_report();

/// Runs `command` on this process's rank of the job, under a launcher or alone, and turns a failure into one message
/// and an exit status. A failure of this rank alone ends the other ranks too, so that none is left waiting.
int run_as_job(FunctionRef<void(World&, Log&)> command, Log::Stream stream = Log::Stream::standard_output);

}  // namespace lockstep
