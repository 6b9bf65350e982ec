#include <algorithm>
#include <csignal>
#include <thread>

#include "core/error.h"
#include "core/memory.h"
#include "core/system/signals.h"
#include "core/system/stopwatch.h"
#include "core/text.h"
#include "data/dataset/indexed_writer.h"
#include "data/dataset/output_claim.h"
#include "data/ingest/chunks.h"
#include "data/ingest/input_files.h"
#include "data/tokenizer/rewrite.h"
#include "tools/cli/commands.h"
#include "training/config/field.h"
#include "training/data/remark_text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

Renames renames_in(const std::vector<std::string>& pairs, std::string_view option) {
  Renames renames;
  if (!pairs.empty() && !fields::renames(renames, "").read({RawValue::Kind::list, "", pairs}))
    refuse("{} takes pairs such as THEIRS=OURS, with commas between them, and each of their names once", option);
  return renames;
}

DocumentFormat format_of(const PrepareArguments& arguments) {
  const std::vector<std::string>& names = file_format_names();
  return {
      .separator = unescape_separator(arguments.separator),
      .text_key = arguments.text_key.empty() ? "text" : arguments.text_key,
      .skip_bad_records = arguments.skip_bad_records,
      .file_format = arguments.format.empty()
                         ? FileFormat::detect
                         : static_cast<FileFormat>(1 + (std::ranges::find(names, arguments.format) - names.begin())),
      .columns = renames_in(arguments.columns, "--columns"),
      .roles = renames_in(arguments.roles, "--roles"),
      .pairs = arguments.pairs ? Pairs::all : Pairs::those_with_no_other_shape};
}

/// Refuses an option for a kind of input that there is none of. `has_input` is asked about records, or about text.
void check_options(const PrepareArguments& arguments, FunctionRef<bool(bool of_records)> has_input) {
  for (const auto& [option, is_given] : {std::pair("--text-key", !arguments.text_key.empty()),
                                         {"--skip-bad-records", arguments.skip_bad_records},
                                         {"--pairs", arguments.pairs},
                                         {"--columns", !arguments.columns.empty()},
                                         {"--roles", !arguments.roles.empty()}}) {
    if (is_given && !has_input(true)) refuse("{} applies only to JSONL, JSON, Parquet and Arrow files", option);
  }
  if (!arguments.separator.empty() && !has_input(false))
    refuse("--separator applies only to text files; `--format text` reads JSON as text");
}

void check_arguments(const PrepareArguments& arguments, const std::vector<fs::path>& files) {
  if (!fs::path(arguments.output).has_filename()) {
    refuse("--output is a prefix for the files' names, such as {}corpus, not a folder", arguments.output);
  }
  if (arguments.output.ends_with(".bin") || arguments.output.ends_with(".idx")) {
    refuse("--output is a prefix, to which .bin and .idx are added: make it {}",
           arguments.output.substr(0, arguments.output.size() - 4));
  }
  for (const fs::path& input : files) {
    std::error_code error;
    if (!fs::is_fifo(input, error))
      const InputFile readable(input);  // fails now, not after all the earlier files are tokenized
    for (const std::string& output : indexed_format::all_paths(arguments.output)) {
      if (fs::equivalent(input, output, error)) refuse("--output would overwrite the input {}", input.string());
    }
  }
  check_options(arguments, [&, format = format_of(arguments)](bool of_records) {
    return std::ranges::any_of(files, [&](const fs::path& file) {
      // What a pipe holds is known only once it has been read.
      return !fs::is_regular_file(file) || holds_records(file, format) == of_records;
    });
  });
}

/// Shows progress: a bar on a terminal, and a line in the log every 30 seconds.
class ProgressDisplay {
 public:
  ProgressDisplay(const std::vector<fs::path>& files, Log& log) : log_(log) {
    for (const fs::path& file : files) {
      std::error_code error;
      const auto size = static_cast<int64_t>(fs::file_size(file, error));
      total_ = error || total_ < 0 ? -1 : total_ + size;
    }
  }

  void show(const ReadProgress& progress, int64_t tokens) {
    const double now = stopwatch_.seconds();
    if (now < last_bar_ + 0.2) return;
    last_bar_ = now;
    const double done = total_ > 0 ? static_cast<double>(progress.file_bytes) / static_cast<double>(total_) : 0;
    std::string caption = fmt::format("{} of text, {}", format_bytes(progress.text_bytes), count_of(tokens, "token"));
    if (done > 0 && done < 1) caption += fmt::format(", {} left", format_duration(now * (1 - done) / done));
    if (now >= last_line_ + 30) {
      last_line_ = now;
      log_.info("read {}", caption);
    }
    log_.show_progress(std::min(done, 1.0), caption);
  }

 private:
  Log& log_;
  int64_t total_ = 0;  ///< the inputs' bytes; negative if a size is unknown, as a pipe's is
  Stopwatch stopwatch_;
  double last_bar_ = 0;
  double last_line_ = 0;
};

/// Lets a caught signal end the process only after the unfinished files are removed. It has a thread of its own,
/// because the main one may be waiting on a pipe.
class SignalCleanup {
 public:
  explicit SignalCleanup(std::vector<fs::path> unfinished)
      : unfinished_(std::move(unfinished)), watcher_([this](const std::stop_token& stop) { watch(stop); }) {}

  /// Stops watching. From here on the dataset is committed, whatever signal comes.
  void dismiss() {
    watcher_.request_stop();
    watcher_.join();
  }

 private:
  void watch(const std::stop_token& stop) const {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(10))) leave_if_signalled();
    leave_if_signalled();  // Ctrl-C also ends the program that feeds a pipe, which looks like the end of the input
  }

  void leave_if_signalled() const {
    for (const int number : {SIGINT, SIGTERM}) {
      if (!has_caught(number)) continue;
      std::error_code ignored;
      for (const fs::path& path : unfinished_) fs::remove(path, ignored);
      std::fputs("\nstopped by a signal; nothing was written\n", stderr);
      std::signal(number, SIG_DFL);
      std::raise(number);
    }
  }

  std::vector<fs::path> unfinished_;
  std::jthread watcher_;
};

void report(const PrepareArguments& arguments, const InputFiles& inputs, const IndexedWriter& writer,
            const DocumentCounts& totals, Log& log) {
  std::string counts =
      fmt::format("{}, {}", count_of(writer.documents(), noun_for(totals.kind)), count_of(writer.tokens(), "token"));
  if (totals.kind != DocumentKind::text)
    counts += fmt::format(", {} of them in responses", with_commas(totals.response_tokens));
  if (totals.empty_documents > 0) counts += "; skipped " + count_of(totals.empty_documents, "empty document");
  log.info("wrote {0}.bin and {0}.idx: {1}", arguments.output, counts);
  report_remarks(totals.remarks, log);
  if (totals.bad_records > 0) {
    log.warn_once(fmt::format("skipped {}; the first is {}", count_of(totals.bad_records, "bad record"),
                              totals.first_bad_record));
  }
  if (totals.hidden_examples > 0 && arguments.text_key.empty()) {
    log.warn_once(
        fmt::format("read the field 'text' of {} with an instruction example's fields too; `--text-key none` "
                    "reads those instead",
                    count_of(totals.hidden_examples, "record")));
  }
  report_doubtful_files(inputs.passed_over, inputs.held_out, log);
  if (!arguments.separator.empty() && writer.documents() <= std::ssize(inputs.files))
    log.warn_once("--separator divided nothing: each file is one document");
}

void prepare(const PrepareArguments& arguments, Log& log) {
  const InputFiles inputs = list_input_files(arguments.inputs);
  check_arguments(arguments, inputs.files);
  const std::shared_ptr<const Tokenizer> tokenizer =
      with_added_tokens(make_tokenizer(arguments.tokenizer), arguments.add_tokens);
  make_folder(fs::path(arguments.output).parent_path());
  catch_signals({SIGINT, SIGTERM});  // before there is a file to leave behind
  const OutputClaim claim(arguments.output);
  check_replaceable(arguments.output);
  if (const int64_t removed = claim.remove_leftovers(); removed > 0)
    log.info("removed {} of an earlier `prepare` that was killed", count_of(removed, "unfinished file"));
  IndexedWriter writer(arguments.output, tokenizer->vocab_size());
  SignalCleanup cleanup({writer.unfinished_path(), claim.lock_path()});
  ProgressDisplay display(inputs.files, log);
  const DocumentCounts totals = tokenize_files(
      inputs.files, format_of(arguments), *tokenizer, arguments.threads > 0 ? arguments.threads : tokenizing_threads(),
      writer, [&](const ReadProgress& progress) { display.show(progress, writer.tokens()); });
  log.hide_progress();
  check_options(arguments, [&](bool of_records) { return (of_records ? totals.record_files : totals.text_files) > 0; });
  if (writer.tokens() == 0)
    refuse("there is no text in {}", arguments.inputs.size() == 1 ? arguments.inputs[0] : "the inputs");
  cleanup.dismiss();
  const std::optional<DatasetSize> replaced = check_replaceable(arguments.output);  // hours may have passed
  writer.commit(tokenizer.get(), totals.kind);
  if (replaced) {
    log.info("replaced the dataset {}, which had {} and {}", arguments.output,
             count_of(replaced->documents, "document"), count_of(replaced->tokens, "token"));
  }
  report(arguments, inputs, writer, totals, log);
}

}  // namespace

int prepare_command(const PrepareArguments& arguments) {
  return run_as_job([&](World& world, Log& log) {
    together(world, [&] {
      if (world.rank() == 0) prepare(arguments, log);
    });
  });
}

}  // namespace lockstep
