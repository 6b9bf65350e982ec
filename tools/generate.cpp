#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "monitoring/text.h"
#include "tools/commands.h"
#include "training/config/field.h"
#include "training/config/resolve.h"
#include "training/device.h"
#include "training/generation.h"
#include "training/origin.h"

namespace lockstep {
namespace {

/// The model is the checkpoint's, and the hardware and the layout are this job's.
Config config_for(const Checkpoint& checkpoint, const std::vector<std::string>& overrides, int ranks) {
  const std::vector<std::string> open_keys = {"run.device",      "run.threads",       "run.share_gpus",
                                              "parallel.tensor", "parallel.pipeline", "run.precision"};
  std::vector<std::string> all = {"run.device=null",
                                  "run.threads=null",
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
  for (const std::string& assignment : overrides) {
    if (std::ranges::find(open_keys, assignment.substr(0, assignment.find('='))) == open_keys.end()) {
      refuse("command line: '{}' has no effect on generate, which takes {}", assignment, one_of(open_keys));
    }
    all.push_back(assignment);
  }
  Config config = saved_config(checkpoint, all);
  // Scales are for training alone, so their keys must not stand in the way of another precision.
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

/// Prints text as it comes, holding back a character whose last bytes may still follow.
class Typist {
 public:
  explicit Typist(bool speaks) : speaks_(speaks) {}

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
  const auto command = [&](Job& job, Log& log) {
    Sampling sampling;
    together(job, [&] { sampling = sampling_of(arguments); });
    const Checkpoint checkpoint = find_weights(arguments.model, job, log);
    Config config;
    std::shared_ptr<const Tokenizer> tokenizer;
    std::vector<int32_t> prompt;
    together(job, [&] {
      if (checkpoint.manifest().tokenizer.empty()) {
        refuse("{} was trained on data that does not record its tokenizer, so it has no text",
               checkpoint.folder().string());
      }
      config = config_for(checkpoint, arguments.overrides, job.size());
      tokenizer = make_tokenizer(checkpoint.manifest().tokenizer);
      prompt = encode_prompt(config, *tokenizer, arguments.prompt);
    });
    if (std::ssize(prompt) > config.data.seq_length) {
      log.warn_once(fmt::format("the model sees only the last {} of the prompt's {} tokens", config.data.seq_length,
                                prompt.size()));
    }

    const Placement placement = open_device(config, job, log);
    ModelShard model(config, *placement.job, *placement.backend);
    model.load_weights(checkpoint);
    log.info("generating from {}", checkpoint.folder().string());
    Typist typist(job.rank() == 0);
    typist.add(arguments.prompt);
    generate(model, prompt, arguments.tokens, sampling,
             [&](int32_t token) { typist.add(tokenizer->decode({&token, 1})); });
    typist.add("\n");
  };
  return run_as_job(command, Log::Stream::standard_error);
}

}  // namespace lockstep
