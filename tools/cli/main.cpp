#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>

#include "core/error.h"
#include "core/system/file.h"
#include "core/system/host.h"
#include "core/system/signals.h"
#include "data/ingest/file_format.h"
#include "tools/cli/commands.h"
#include "training/commands/benchmark.h"
#include "training/config/describe.h"
#include "training/config/field.h"
#include "training/megatron/flags.h"

namespace lockstep {
namespace {

constexpr const char* kOverridesHelp = "section.key=value; `lockstep keys` lists them";

CLI::App* add_prepare(CLI::App& app, PrepareArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("prepare", "Tokenize text, JSON, Parquet or Arrow into PREFIX.bin and PREFIX.idx");
  command
      ->add_option("input", arguments.inputs,
                   "Files, also as .gz or .zst; folders or patterns of them; or - for standard input")
      ->required();
  command->add_option("--output", arguments.output, "The dataset's PREFIX")->required();
  command->add_option("--tokenizer", arguments.tokenizer, "bytes, or a Hugging Face model's folder or hub id")
      ->capture_default_str();
  command
      ->add_option("--format", arguments.format,
                   "The format of all inputs; by default each file's name or first bytes tell")
      ->check(CLI::IsMember(file_format_names()));
  command->add_option("--separator", arguments.separator,
                      "The text that ends a document; by default a text file is one document");
  command->add_option("--text-key", arguments.text_key, "The field of a record that holds the document (text)");
  command->add_option("--columns", arguments.columns, "Renames fields, as in question=prompt,answer=completion")
      ->delimiter(',')
      ->allow_extra_args(false);
  command->add_option("--roles", arguments.roles, "Renames roles, as in customer=user,agent=assistant")
      ->delimiter(',')
      ->allow_extra_args(false);
  command
      ->add_option("--add-tokens", arguments.add_tokens,
                   "Special tokens to add to the tokenizer, as data.add_tokens does")
      ->delimiter(',')
      ->allow_extra_args(false);
  command->add_flag("--pairs", arguments.pairs,
                    "Read every record as a preference pair, even if it has another shape too");
  command->add_flag("--skip-bad-records", arguments.skip_bad_records, "Count records that cannot be used, and go on");
  command->add_option("--threads", arguments.threads, "Threads for tokenizing; by default one for each core")
      ->check(CLI::Range(1, 1024));
  command->footer(R"(Example: lockstep prepare stories.txt --separator '\n\n' --output datasets/stories)");
  return command;
}

CLI::App* add_with_config(CLI::App& app, const char* name, const char* purpose, ConfigArguments& arguments) {
  CLI::App* command = app.add_subcommand(name, purpose);
  command->add_option("config", arguments.config, "A YAML file")->required();
  command->add_option("override", arguments.overrides, kOverridesHelp);
  return command;
}

CLI::App* add_train(CLI::App& app, ConfigArguments& arguments) {
  return add_with_config(app, "train", "Start or resume a run, alone or under mpirun", arguments)
      ->footer("Example: mpirun -np 2 lockstep train configs/tiny.yaml parallel.tensor=2\n\nKeys [defaults]:\n" +
               key_help());
}

CLI::App* add_plan(CLI::App& app, PlanArguments& arguments) {
  CLI::App* command = add_with_config(app, "plan", "Find whether a job fits, and estimate its time", arguments);
  command->add_option("--ranks", arguments.ranks, "The number of ranks to plan for")
      ->required()
      ->check(CLI::Range(1, 1 << 20));
  command->add_option(
      "--hardware", arguments.hardware,
      "a100, h100, h200, b200, a profile's file, or local, which measures this host; h100 unless run.device is cpu");
  command->add_option("--save-hardware", arguments.save_hardware,
                      "Write the profile to this file, to reuse or to edit");
  CLI::Option* search = command->add_flag("--search", arguments.search, "Also rank the layouts that fit");
  command->add_option("--top", arguments.top, "How many layouts --search lists")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str()
      ->needs(search);
  command->add_flag("--json", arguments.json, "Print the plan as one line of JSON");
  return command->footer("Example: lockstep plan configs/llama3-70b.yaml --ranks 256 --hardware h100 --search");
}

CLI::App* add_keys(CLI::App& app, KeysArguments& arguments) {
  CLI::App* command = app.add_subcommand("keys", "List the config keys");
  CLI::Option* markdown =
      command->add_flag("--markdown", arguments.markdown, "Print them as the manual's page, in Markdown");
  command->add_flag("--json-schema", arguments.json_schema, "Print them as a JSON Schema, for editors")
      ->excludes(markdown);
  return command->footer("Example: lockstep keys --json-schema > schema.json");
}

CLI::App* add_supervise(CLI::App& app, SuperviseArguments& arguments) {
  CLI::App* command = add_with_config(app, "supervise", "Keep a run going, through crashes and stops", arguments);
  command->add_option("--max-restarts", arguments.max_restarts, "The most restarts in a row without a new checkpoint")
      ->check(CLI::Range(0, 1'000'000))
      ->capture_default_str();
  command
      ->add_option("--backoff", arguments.backoff_seconds,
                   "Seconds before a restart, doubled while the job keeps failing")
      ->check(CLI::Range(0.0, 86400.0))
      ->capture_default_str();
  return command->footer(
      "The command that starts the job follows `--`.\n"
      "Example: lockstep supervise my.yaml -- mpirun -np 8 lockstep train my.yaml");
}

CLI::App* add_eval(CLI::App& app, EvalArguments& arguments) {
  CLI::App* command =
      add_with_config(app, "eval", "Find the validation loss and the bits per byte of a run or a model", arguments);
  command->get_option("config")->description("A YAML file, a run, a checkpoint, or a Hugging Face folder or hub id");
  command->add_option("--checkpoint", arguments.checkpoint, "Evaluate this checkpoint's or run's folder instead");
  command->add_flag("--json", arguments.json, "Print the result as one line of JSON");
  return command->footer("Example: lockstep eval runs/tiny data.valid=other.txt");
}

CLI::App* add_verify(CLI::App& app, VerifyArguments& arguments) {
  CLI::App* command =
      add_with_config(app, "verify", "Check that this layout trains as one rank does, or replay a run", arguments);
  command->get_option("config")->description("A YAML file, or with --replay a run's folder");
  CLI::Option* replay = command->add_flag("--replay", arguments.replay,
                                          "Train again from one kept checkpoint to the next, and compare the bits");
  command
      ->add_option("--from", arguments.from_step,
                   "The step that --replay starts from; by default, the checkpoint before the newest")
      ->needs(replay);
  command->add_option("--steps", arguments.steps, "Steps to compare")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str()
      ->excludes(replay);
  command
      ->add_option("--tolerance", arguments.tolerance,
                   "The largest relative error; 1e-5 in fp32, 3e-2 in 16 bits, 0.25 in FP8, and none with run.bitwise")
      ->check(CLI::Range(1e-30, 1e30))
      ->excludes(replay);
  return command->footer(
      "Example: mpirun -np 4 lockstep verify configs/tiny.yaml parallel.tensor=2 run.bitwise=true\n"
      "Example: mpirun -np 2 lockstep verify runs/tiny --replay");
}

CLI::App* add_generate(CLI::App& app, GenerateArguments& arguments) {
  CLI::App* command = app.add_subcommand("generate", "Continue a text with a trained model");
  command->add_option("model", arguments.model, "A run, a checkpoint, or a Hugging Face folder or hub id")->required();
  command->add_option("override", arguments.overrides,
                      "section.key=value, for the device, the precision, the layout and data.tokenizer");
  command->add_option("--prompt", arguments.prompt, "The text to continue; without it, a new document");
  CLI::Option* chat = command->add_flag("--chat", arguments.chat,
                                        "The prompt is a user's message, in the model's chat format. Without a prompt, "
                                        "each line of standard input is the next message of a conversation");
  command->add_option("--system", arguments.system, "A system message to put before the prompt")->needs(chat);
  command->add_option("--tokens,--max-tokens", arguments.tokens, "The most tokens to generate")->capture_default_str();
  command->add_option("--temperature", arguments.temperature, "The sampling temperature; 0 is greedy decoding")
      ->capture_default_str();
  command->add_option("--top-k", arguments.top_k, "Sample from this many of the likeliest tokens; 0 is all")
      ->capture_default_str();
  command->add_option("--top-p", arguments.top_p, "Sample from the fewest tokens whose probabilities add up to this")
      ->capture_default_str();
  command->add_option("--seed", arguments.seed, "The random seed for sampling")->capture_default_str();
  return command->footer("Example: lockstep generate runs/tiny --prompt 'The ' --temperature 0.8 --top-p 0.9");
}

CLI::App* add_export(CLI::App& app, ExportArguments& arguments) {
  CLI::App* command =
      app.add_subcommand("export", "Write a model that transformers loads, or an adapter that peft does");
  command->add_option("model", arguments.model, "A run's or a checkpoint's folder")->required();
  command->add_option(
      "override", arguments.overrides,
      "model.init_from=FOLDER, if the adapters' base has moved; data.tokenizer=NAME, if the run records none");
  command->add_option("--output", arguments.output, "A new or empty folder")->required();
  command->add_flag("--best", arguments.best,
                    "Take the run's checkpoint with the lowest validation loss, not its newest");
  command->add_flag("--merge-lora", arguments.merge_lora, "Write the whole model, with its adapters merged in");
  command->add_option("--dtype", arguments.dtype, "The data type of the exported weights")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}))
      ->capture_default_str();
  command->add_option("--shard-gb", arguments.shard_gigabytes, "The largest size of a safetensors file, in GB")
      ->check(CLI::Range(1e-6, 1e6))
      ->capture_default_str();
  return command->footer("Example: lockstep export runs/tiny --output models/tiny --dtype bf16");
}

CLI::App* add_inspect(CLI::App& app, InspectArguments& arguments) {
  CLI::App* command = app.add_subcommand("inspect", "Show and check a checkpoint, a dataset or a config");
  command->add_option("path", arguments.path, "A checkpoint's or a run's folder, a dataset, or a *.yaml file")
      ->required();
  command->add_option("override", arguments.overrides, "For a config: section.key=value");
  command->add_option("--step", arguments.step, "For a config: show this step's batch, with its masks and positions")
      ->check(CLI::Range(1, std::numeric_limits<int32_t>::max()));
  command->add_flag("--json", arguments.json, "Print the result as one line of JSON");
  return command->footer("Example: lockstep inspect runs/tiny");
}

CLI::App* add_report(CLI::App& app, ReportArguments& arguments) {
  CLI::App* command = app.add_subcommand("report", "Chart one or more runs, live or finished, on one HTML page");
  command->add_option("run", arguments.runs, "Runs' folders; several are overlaid")->required();
  command->add_option("--output", arguments.output, "The page, FILE.html, which needs no other file and no network")
      ->required();
  return command->footer("Example: lockstep report runs/tiny runs/mine --output report.html");
}

CLI::App* add_import_megatron(CLI::App& app) {
  return app
      .add_subcommand("import-megatron", "Print the config that a Megatron-LM launch script, or its flags, stand for")
      ->footer(
          "It takes a script, which is only read, or the flags themselves.\n"
          "Example: lockstep import-megatron pretrain_gpt.sh > my.yaml\n"
          "Example: lockstep import-megatron --num-layers 12 --hidden-size 768 --swiglu");
}

/// Takes `import-megatron`'s words off the line, since they are another program's options.
std::vector<std::string> take_megatron_words(int& argc, char** argv) {
  if (argc < 3 || argv[1] != std::string_view("import-megatron") || argv[2] == std::string_view("--help") ||
      argv[2] == std::string_view("-h"))
    return {};
  return {argv + 2, argv + std::exchange(argc, 2)};
}

/// Takes `supervise`'s command off the line, so that none of its words is read as an option.
std::vector<std::string> take_launch_command(int& argc, char** argv) {
  char** end = argv + argc;
  char** dashes = std::find(argv, end, std::string_view("--"));
  if (argc < 2 || argv[1] != std::string_view("supervise") || dashes == end) return {};
  argc = static_cast<int>(dashes - argv);
  return {dashes + 1, end};
}

CLI::App* add_bench(CLI::App& app, BenchArguments& arguments) {
  CLI::App* command = app.add_subcommand("bench", "Time whole training steps on random, text-like tokens");
  command->add_option("workload", arguments.workload, one_of(workload_names()))->required();
  command->add_option("override", arguments.overrides, kOverridesHelp);
  command->add_flag("--json", arguments.json, "Print the result as one line of JSON");
  CLI::Option* equal = command
                           ->add_option("--document-length", arguments.document_length,
                                        "Pack each sample with documents of this many tokens")
                           ->check(CLI::Range(1, 1 << 24));
  command
      ->add_option("--mean-document-length", arguments.mean_document_length,
                   "Pack each sample with documents whose lengths vary about this mean, as in real data")
      ->check(CLI::Range(1, 1 << 24))
      ->excludes(equal);
  command->add_flag("--profile", arguments.profile, "Also show the time that each op takes, by kind and by shape");
  command->add_flag("--print-config", arguments.print_config,
                    "Only print the workload as a config, such as `plan` reads");
  command->add_option("--save-in", arguments.save_in, "Also time checkpoints, on the disk of this folder");
  command->footer("Example: lockstep bench gpt2-124m --json run.precision=bf16");
  return command;
}

/// GCC's OpenMP spins for milliseconds at every barrier, so one other busy process on the cores makes a small model
/// fifteen times slower. It reads its settings before main, so the only way to bound the spinning is to exec again.
void restart_with_short_spinning(char** argv) {
  if (environment_variable("GOMP_SPINCOUNT") || environment_variable("OMP_WAIT_POLICY")) return;
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  setenv("KMP_BLOCKTIME", "1", 0);  // the same for Clang's, in milliseconds
  if (!error && setenv("GOMP_SPINCOUNT", "5000", 0) == 0) execv(program.c_str(), argv);
}

int run(int argc, char** argv) {
  restart_with_short_spinning(argv);
  reserve_standard_descriptors();
  catch_signals_left_at_default({SIGXFSZ});  // a write beyond `ulimit -f` then fails like any other
  CLI::App app("Lockstep trains transformer language models.", "lockstep");
  app.set_version_flag("--version", version_report, "List the back ends and the libraries' versions");
  app.require_subcommand(0, 1);
  PrepareArguments prepare;
  ConfigArguments train;
  SuperviseArguments supervise;
  supervise.command = take_launch_command(argc, argv);
  VerifyArguments verify;
  EvalArguments eval;
  GenerateArguments generate;
  ExportArguments exporting;
  InspectArguments inspect;
  ReportArguments report;
  BenchArguments bench;
  PlanArguments plan;
  const ImportMegatronArguments megatron{take_megatron_words(argc, argv)};
  KeysArguments keys;
  const std::vector<std::pair<const CLI::App*, std::function<int()>>> commands = {
      {add_prepare(app, prepare), [&] { return prepare_command(prepare); }},
      {add_plan(app, plan), [&] { return plan_command(plan); }},
      {add_train(app, train), [&] { return train_command(train); }},
      {add_supervise(app, supervise), [&] { return supervise_command(supervise); }},
      {add_verify(app, verify), [&] { return verify_command(verify); }},
      {add_eval(app, eval), [&] { return eval_command(eval); }},
      {add_generate(app, generate), [&] { return generate_command(generate); }},
      {add_export(app, exporting), [&] { return export_command(exporting); }},
      {add_inspect(app, inspect), [&] { return inspect_command(inspect); }},
      {add_report(app, report), [&] { return report_command(report); }},
      {add_bench(app, bench), [&] { return bench_command(bench); }},
      {add_import_megatron(app), [&] { return import_megatron_command(megatron); }},
      {add_keys(app, keys), [&] { return keys_command(keys); }}};

  std::string problem;
  try {
    app.parse(argc, argv);
    std::vector<std::string> names;
    for (const auto& [line, command] : commands) {
      if (line->parsed()) return command();
      names.push_back(line->get_name());
    }
    problem = "name a command: " + one_of(names);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError& error) {
    problem = error.what();
    const std::string_view flag =
        std::string_view(problem).substr(std::min(problem.rfind(" --"), problem.size() - 3) + 3);
    const std::string hint = hint_for_megatron_flag(flag.substr(0, flag.find_first_of(" =")));
    if (!hint.empty()) problem += ". " + hint;
  } catch (const CLI::ParseError& error) {
    problem = error.what();
  }
  return run_as_job([&](World& world, Log& /*log*/) { together(world, [&] { refuse("{}; see --help", problem); }); });
}

/// Fails if the result did not reach standard output, as on a full disk. The log bypasses stdio, so it is not checked
/// here.
int with_output_written(int status) {
  if (status == 0 && (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)) fail("cannot write to standard output");
  return status;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) try {
  return lockstep::with_output_written(lockstep::run(argc, argv));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
