#include <unistd.h>
#include <algorithm>
#include <cmath>
#include <iostream>

#include "core/error.h"
#include "core/io/utf8.h"
#include "core/text.h"
#include "tools/cli/commands.h"
#include "training/config/field.h"
#include "training/device/device.h"
#include "training/generation.h"
#include "training/inference.h"
#include "training/weights/loading.h"

namespace lockstep {
namespace {

Sampling sampling_of(const GenerateArguments& arguments) {
  if (!std::isfinite(arguments.temperature) || arguments.temperature < 0) refuse("--temperature must be 0 or more");
  if (std::isnan(arguments.top_p) || arguments.top_p <= 0 || arguments.top_p > 1)
    refuse("--top-p must be above 0 and at most 1");
  if (arguments.top_k < 0) refuse("--top-k must be 0 or more");
  if (arguments.tokens < 0) refuse("--tokens must be 0 or more");
  return {arguments.temperature, arguments.top_k, arguments.top_p, arguments.seed};
}

/// Prints text as it comes, holding back a character whose last bytes may still follow.
class TextStreamer {
 public:
  explicit TextStreamer(bool speaks) : speaks_(speaks) {}

  void add(const std::string& text) {
    pending_ += text;
    const size_t ready = whole_characters(pending_);
    if (speaks_) fmt::print("{}", printable(pending_.substr(0, ready)));
    std::fflush(stdout);
    pending_.erase(0, ready);
  }

 private:
  bool speaks_;
  std::string pending_;
};

StoredModel open_to_generate(const GenerateArguments& arguments, World& world, Log& log) {
  StoredModel stored = open_for_inference(arguments.model, arguments.overrides, "generate", world, log);
  together(world, [&] {
    if (!stored.tokenizer.problem.empty()) refuse("{}", stored.tokenizer.problem);
    if (stored.tokenizer.tokenizer) return;
    refuse("{} {}, so it has no text; data.tokenizer=NAME gives it one", stored.folder.string(),
           stored.checkpoint ? "was trained on data that does not record its tokenizer" : "has no tokenizer.json");
  });
  return stored;
}

/// Collective over `world`. The user's next message, which is a line of rank 0's standard input; nothing at its end.
std::optional<std::string> read_message(World& world) {
  const std::string message = from_first_rank(world, [] {
    std::string line;
    while (line.empty()) {
      if (isatty(STDIN_FILENO) != 0) std::fputs("> ", stderr);
      if (!std::getline(std::cin, line)) return std::string();
      if (line.ends_with('\r')) line.pop_back();
    }
    return line;
  });
  return message.empty() ? std::nullopt : std::optional(message);
}

/// A loaded model that continues prompts, and prints what it writes. Its methods are collective over all ranks.
class Speaker {
 public:
  Speaker(const StoredModel& stored, const GenerateArguments& arguments, Config config, World& world, Log& log)
      : arguments_(arguments),
        tokenizer_(*stored.tokenizer.tokenizer),
        config_(std::move(config)),
        log_(log),
        sampling_(sampling_of(arguments)),
        stops_(stop_ids_of(stored.originals, &tokenizer_, config_)),
        placement_(start_device(config_, world, log, Work::inference)),
        rank_(config_, *placement_.world, *placement_.backend),
        model_(rank_),
        streamer_(world.rank() == 0) {
    load_weights(*stored.weights, model_.parameters(), world);
    log.info("generating from {}", stored.folder.string());
  }

  /// Prints the prompt, unless it is a conversation, and its continuation. Returns the continuation.
  std::string continue_from(const std::vector<int32_t>& prompt) {
    if (std::ssize(prompt) > config_.data.seq_length)
      log_.warn_once(fmt::format("the model sees only the last {} of the prompt's {} tokens", config_.data.seq_length,
                                 prompt.size()));
    if (!arguments_.chat) streamer_.add(arguments_.prompt.value_or(""));
    // A token's text may depend on what comes before it.
    std::vector<int32_t> ids = arguments_.chat ? std::vector<int32_t>() : prompt;
    std::string text = tokenizer_.decode(ids);
    const size_t given = text.size();
    generate(rank_, model_, prompt, arguments_.tokens, sampling_, stops_, [&](int32_t token) {
      ids.push_back(token);
      const size_t shown = std::exchange(text, tokenizer_.decode(ids)).size();
      streamer_.add(text.substr(std::min(shown, text.size())));
    });
    streamer_.add("\n");
    sampling_.seed = static_cast<int64_t>(static_cast<uint64_t>(sampling_.seed) + 1);  // the next answer draws anew
    return text.substr(std::min(given, text.size()));
  }

 private:
  const GenerateArguments& arguments_;
  const Tokenizer& tokenizer_;
  Config config_;
  Log& log_;
  Sampling sampling_;
  std::vector<int32_t> stops_;
  Placement placement_;
  RankContext rank_;
  ModelShard model_;
  TextStreamer streamer_;
};

}  // namespace

int generate_command(const GenerateArguments& arguments) {
  const auto command = [&](World& world, Log& log) {
    together(world, [&] { sampling_of(arguments); });
    const StoredModel stored = open_to_generate(arguments, world, log);
    const Tokenizer& tokenizer = *stored.tokenizer.tokenizer;
    const bool converses = arguments.chat && !arguments.prompt;
    std::vector<Message> messages;
    if (!arguments.system.empty()) messages.push_back({"system", arguments.system});
    Config config;
    std::vector<int32_t> prompt;
    const auto ask = [&](const std::string& text) {
      messages.push_back({"user", text});
      prompt = arguments.chat ? tokenizer.encode_chat_prompt(messages) : encode_prompt(config, tokenizer, text);
      check_prompt(config, prompt);
    };
    together(world, [&] {
      config = config_for_inference(stored, arguments.overrides, world.size());
      if (arguments.chat)  // a turn may end as a document does
        config.data.reset_attention_mask = config.data.reset_position_ids = false;
      converses ? static_cast<void>(tokenizer.chat_format()) : ask(arguments.prompt.value_or(""));
    });

    Speaker speaker(stored, arguments, config, world, log);
    if (!converses) return static_cast<void>(speaker.continue_from(prompt));
    while (const std::optional<std::string> message = read_message(world)) {
      together(world, [&] { ask(*message); });
      const std::string answer = speaker.continue_from(prompt);
      messages.push_back({"assistant", answer.substr(0, utf8::valid_length(answer))});
    }
  };
  return run_as_job(command, Log::Stream::standard_error);
}

}  // namespace lockstep
