#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "tools/cli/commands.h"
#include "training/config/field.h"
#include "training/config/resolve.h"
#include "training/device/device.h"
#include "training/generation.h"
#include "training/weights/loading.h"
#include "training/weights/stored_model.h"

namespace lockstep {
namespace {

/// The config for generation: the stored model's, with this job's device and layout.
Config config_for(const StoredModel& model, const GenerateArguments& arguments, int ranks) {
  const std::vector<std::string> open_keys = {"run.device",        "run.threads",   "run.share_gpus", "parallel.tensor",
                                              "parallel.pipeline", "run.precision", "model.init_from"};
  std::vector<std::string> all = {"run.device=null",
                                  "run.threads=null",
                                  "run.bitwise=null",  // it is for training, and would slow decoding down
                                  "parallel.tensor=null",
                                  "parallel.pipeline=null",
                                  "parallel.context=null",
                                  "parallel.sequence_parallel=null",
                                  "parallel.virtual_stages=null",
                                  "parallel.stage_layers=null",
                                  "parallel.zero_stage=null",
                                  "training.rampup_batch_size=null",
                                  "training.seq_length_warmup=null",
                                  "run.fused_attention=false",  // cuDNN's start would take longer than a prompt
                                  "training.micro_batch_size=1",
                                  fmt::format("training.global_batch_size={}", ranks)};
  for (const std::string& assignment : arguments.overrides) {
    if (std::ranges::find(open_keys, assignment.substr(0, assignment.find('='))) == open_keys.end()) {
      refuse("command line: '{}' has no effect on generate, which takes {}", assignment, one_of(open_keys));
    }
    all.push_back(assignment);
  }
  Config config = model.config(all);
  if (arguments.chat)
    config.data.reset_attention_mask = config.data.reset_position_ids = false;  // a turn may end as a document does
  // FP8 scales and the loss scale are only for training, so their keys must not stand in the way of another precision.
  if (config.run.precision == Precision::fp8) config.run.precision = Precision::bf16;
  config.fp8 = {};
  config.optimizer.loss_scale = {};
  std::erase_if(config.origins, [](const auto& entry) { return entry.first.starts_with("fp8."); });
  resolve(config, ranks);
  return config;
}

Sampling sampling_of(const GenerateArguments& arguments) {
  if (!std::isfinite(arguments.temperature) || arguments.temperature < 0) refuse("--temperature must be 0 or more");
  if (std::isnan(arguments.top_p) || arguments.top_p <= 0 || arguments.top_p > 1)
    refuse("--top-p must be above 0 and at most 1");
  if (arguments.top_k < 0) refuse("--top-k must be 0 or more");
  if (arguments.tokens < 0) refuse("--tokens must be 0 or more");
  return {arguments.temperature, arguments.top_k, arguments.top_p, arguments.seed};
}

std::vector<int32_t> encode_chat(const Tokenizer& tokenizer, const GenerateArguments& arguments) {
  std::vector<Message> messages = {{"user", arguments.prompt}};
  if (!arguments.system.empty()) messages.insert(messages.begin(), {"system", arguments.system});
  return tokenizer.encode_chat_prompt(messages);
}

/// Where the adapters' base is now, if the command line says.
std::string base_in(const std::vector<std::string>& overrides) {
  constexpr std::string_view kKey = "model.init_from=";
  std::string base;
  for (const std::string& assignment : overrides) {
    if (assignment.starts_with(kKey)) base = assignment.substr(kKey.size());
  }
  return base;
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

}  // namespace

int generate_command(const GenerateArguments& arguments) {
  const auto command = [&](World& world, Log& log) {
    Sampling sampling;
    together(world, [&] { sampling = sampling_of(arguments); });
    const StoredModel stored = open_model(arguments.model, world, log, base_in(arguments.overrides));
    const std::shared_ptr<const Tokenizer>& tokenizer = stored.tokenizer.tokenizer;
    Config config;
    std::vector<int32_t> prompt;
    std::vector<int32_t> stops;
    together(world, [&] {
      if (!stored.tokenizer.problem.empty()) refuse("{}", stored.tokenizer.problem);
      if (!tokenizer) {
        refuse("{} {}, so it has no text", stored.folder.string(),
               stored.checkpoint ? "was trained on data that does not record its tokenizer" : "has no tokenizer.json");
      }
      config = config_for(stored, arguments, world.size());
      prompt =
          arguments.chat ? encode_chat(*tokenizer, arguments) : encode_prompt(config, *tokenizer, arguments.prompt);
      check_prompt(config, prompt);
      stops = stop_ids_of(stored.originals, tokenizer.get(), config);
      // The KV cache is allocated for the whole sequence length, and a model may have been made for a million tokens.
      config.data.seq_length =
          std::min(config.data.seq_length, std::ssize(prompt) + std::min(arguments.tokens, config.data.seq_length));
    });
    if (std::ssize(prompt) > config.data.seq_length) {
      log.warn_once(fmt::format("the model sees only the last {} of the prompt's {} tokens", config.data.seq_length,
                                prompt.size()));
    }

    const Placement placement = start_device(config, world, log, Work::inference);
    RankContext rank(config, *placement.world, *placement.backend);
    ModelShard model(rank);
    load_weights(*stored.weights, model.parameters(), world);
    log.info("generating from {}", stored.folder.string());

    TextStreamer streamer(world.rank() == 0);
    if (!arguments.chat) streamer.add(arguments.prompt);
    // A token's text may depend on what comes before it.
    std::vector<int32_t> text = arguments.chat ? std::vector<int32_t>() : prompt;
    size_t shown = tokenizer->decode(text).size();
    generate(rank, model, prompt, arguments.tokens, sampling, stops, [&](int32_t token) {
      text.push_back(token);
      const std::string all = tokenizer->decode(text);
      streamer.add(all.substr(std::min(std::exchange(shown, all.size()), all.size())));
    });
    streamer.add("\n");
  };
  return run_as_job(command, Log::Stream::standard_error);
}

}  // namespace lockstep
