#include <algorithm>
#include <csignal>
#include <thread>

#include "core/error.h"
#include "core/memory.h"
#include "core/signals.h"
#include "core/stopwatch.h"
#include "data/indexed_writer.h"
#include "data/input_files.h"
#include "monitoring/text.h"
#include "tools/commands.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void check_arguments(const PrepareArguments& arguments, const std::vector<fs::path>& files) {
  const auto jsonl_files = std::ranges::count_if(files, is_jsonl);
  if (!arguments.text_key.empty() && jsonl_files == 0) refuse("--text-key applies only to JSONL files");
  if (arguments.skip_bad_records && jsonl_files == 0) refuse("--skip-bad-records applies only to JSONL files");
  if (!arguments.separator.empty() && jsonl_files == std::ssize(files))
    refuse("--separator applies only to text files");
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
      const InputFile readable(input);  // a missing last file should not wait for all the others
    for (const std::string& output : indexed_format::all_paths(arguments.output)) {
      if (fs::equivalent(input, output, error)) refuse("--output would overwrite the input {}", input.string());
    }
  }
}

/// A bar for a person at a terminal, and a line now and then for a log.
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
  int64_t total_ = 0;  ///< negative if there is a pipe
  Stopwatch stopwatch_;
  double last_bar_ = 0;
  double last_line_ = 0;
};

/// Lets a caught signal end the process only after the unfinished file is removed. It has a thread of its own, because
/// the main one may be waiting on a pipe.
class SignalCleanup {
 public:
  explicit SignalCleanup(fs::path unfinished)
      : unfinished_(std::move(unfinished)), watcher_([this](const std::stop_token& stop) { watch(stop); }) {}

  /// From here on the work is finished, whatever comes.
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
      fs::remove(unfinished_, ignored);
      std::fputs("\nstopped by a signal; nothing was written\n", stderr);
      std::signal(number, SIG_DFL);
      std::raise(number);
    }
  }

  fs::path unfinished_;
  std::jthread watcher_;
};

void report(const PrepareArguments& arguments, const InputFiles& inputs, const IndexedWriter& writer,
            const DocumentTally& tally, Log& log) {
  std::string counts = fmt::format("{}, {}", count_of(writer.documents(), tally.has_responses ? "example" : "document"),
                                   count_of(writer.tokens(), "token"));
  if (tally.has_responses) counts += fmt::format(", {} of them in responses", with_commas(tally.response_tokens));
  if (tally.empty_documents > 0) counts += "; skipped " + count_of(tally.empty_documents, "empty document");
  log.info("wrote {0}.bin and {0}.idx: {1}", arguments.output, counts);
  if (tally.bad_records > 0) {
    log.warn_once(
        fmt::format("skipped {}; the first is {}", count_of(tally.bad_records, "bad record"), tally.first_bad_record));
  }
  if (tally.hidden_examples > 0 && arguments.text_key.empty()) {
    log.warn_once(
        fmt::format("read the field 'text' of {} with an instruction example's fields too; `--text-key none` "
                    "reads those instead",
                    count_of(tally.hidden_examples, "record")));
  }
  if (!inputs.passed_over.empty()) {
    log.warn_once(fmt::format("passed over {} not named *.txt or as JSONL; the first is {}",
                              count_of(std::ssize(inputs.passed_over), "file"), inputs.passed_over[0].string()));
  }
  if (!arguments.separator.empty() && writer.documents() <= std::ssize(inputs.files))
    log.warn_once("--separator divided nothing: each file is one document");
}

void prepare(const PrepareArguments& arguments, Log& log) {
  const InputFiles inputs = list_input_files(arguments.inputs);
  check_arguments(arguments, inputs.files);
  const std::shared_ptr<const Tokenizer> tokenizer = make_tokenizer(arguments.tokenizer);
  const DocumentFormat format{unescape_separator(arguments.separator),
                              arguments.text_key.empty() ? "text" : arguments.text_key, arguments.skip_bad_records};
  make_folder(fs::path(arguments.output).parent_path());
  catch_signals({SIGINT, SIGTERM});  // before there is a file to leave behind
  IndexedWriter writer(arguments.output, tokenizer->vocab_size());
  SignalCleanup cleanup(writer.unfinished_path());
  ProgressDisplay display(inputs.files, log);
  const DocumentTally tally =
      tokenize_files(inputs.files, format, *tokenizer, arguments.threads > 0 ? arguments.threads : tokenizing_threads(),
                     writer, [&](const ReadProgress& progress) { display.show(progress, writer.tokens()); });
  log.hide_progress();
  if (writer.tokens() == 0)
    refuse("there is no text in {}", arguments.inputs.size() == 1 ? arguments.inputs[0] : "the inputs");
  cleanup.dismiss();
  writer.commit(tokenizer.get(), tally.has_responses);
  report(arguments, inputs, writer, tally, log);
}

}  // namespace

int prepare_command(const PrepareArguments& arguments) {
  return run_as_job([&](Job& job, Log& log) {
    together(job, [&] {
      if (job.rank() == 0) prepare(arguments, log);
    });
  });
}

}  // namespace lockstep
