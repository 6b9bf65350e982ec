#include "training/inference.h"

#include "core/error.h"
#include "training/config/parse.h"
#include "training/config/resolve.h"

namespace lockstep {

StoredModel open_for_inference(const std::string& name, const std::vector<std::string>& overrides,
                               std::string_view command, World& world, Log& log) {
  together(world, [&] {
    refuse_other_overrides(overrides,
                           {"run.device", "run.threads", "run.share_gpus", "parallel.tensor", "parallel.pipeline",
                            "run.precision", "model.init_from", "data.tokenizer"},
                           command);
  });
  StoredModel stored = open_model(name, world, log, override_of(overrides, "model.init_from"));
  together(world, [&] {
    if (const std::string tokenizer = override_of(overrides, "data.tokenizer"); !tokenizer.empty())
      stored.give_tokenizer(tokenizer);
  });
  return stored;
}

Config config_for_inference(const StoredModel& model, const std::vector<std::string>& overrides, int ranks) {
  std::vector<std::string> all = overrides_without_the_job();
  all.insert(all.end(), {"run.bitwise=null",           // it is for training, and would slow decoding down
                         "run.fused_attention=false",  // cuDNN's start would take longer than a prompt
                         "training.micro_batch_size=1", fmt::format("training.global_batch_size={}", ranks),
                         fmt::format("data.seq_length={}", model.context_length())});
  all.insert(all.end(), overrides.begin(), overrides.end());
  Config config = model.config(all);
  // FP8 scales and the loss scale are only for training, so their keys must not stand in the way of another precision.
  if (config.run.precision == Precision::fp8) config.run.precision = Precision::bf16;
  config.fp8 = {};
  config.optimizer.loss_scale = {};
  std::erase_if(config.origins, [](const auto& entry) { return entry.first.starts_with("fp8."); });
  resolve(config, ranks);
  return config;
}

}  // namespace lockstep
