#include "training/library/custom_config.h"

#include "core/error.h"
#include "core/text.h"

namespace lockstep {
namespace {

constexpr const char* kRequest = "the request";
constexpr int64_t kMostSequencesPerSample = 1024;

void replace_entries(Config& config, const std::string& key, std::vector<DatasetEntry>& entries,
                     const CustomData& data) {
  const char* member = key == "data.train" ? "data" : "validation_data";
  if (!data.sample) {
    if (!data.name.empty() || data.samples != 0) refuse("{}'s {} has no function `sample`", kRequest, member);
    return;
  }
  if (data.name.empty()) refuse("{}'s {} needs a name, by which a resume knows it", kRequest, member);
  if (data.samples < (key == "data.train" ? 0 : 1))
    refuse("{}'s {} has {}; give their number in `samples`", kRequest, member, count_of(data.samples, "sample"));
  if (data.sequences_per_sample < 1 || data.sequences_per_sample > kMostSequencesPerSample)
    refuse("the sequences_per_sample of {}'s {} must be from 1 to {}", kRequest, member, kMostSequencesPerSample);
  const std::string path = std::string(kCustomDataPrefix) + data.name;
  // A run's resolved config names the data in just this way.
  if (config.is_given(key) && (entries.size() != 1 || entries.front().path != path))
    config.reject(
        key, fmt::format("would have no effect beside {}'s {}; remove it, or pass {}=null", kRequest, member, key));
  entries = {{.path = path, .name = data.name, .custom = std::make_shared<CustomData>(data)}};
  config.origins[key] = kRequest;
}

}  // namespace

void use_custom_data(Config& config, const CustomData& train, const CustomData& valid) {
  replace_entries(config, "data.train", config.data.train, train);
  replace_entries(config, "data.valid", config.data.valid, valid);
  if (!train.sample) return;
  if (!config.data.split.empty())
    config.reject("data.split", "cannot divide custom data; give the request validation_data, or set data.valid");
  if (config.training.train_epochs > 0 && train.samples == 0)
    config.reject("training.train_epochs", "needs the number of samples in an epoch, as the custom data's `samples`");
}

void use_custom_loss(Config& config, const CustomLoss& loss) {
  if (!loss.value) return;
  const char* key = config.is_dpo() ? "dpo.loss_type" : "training.objective";
  const bool is_usual = config.is_dpo() ? config.dpo.loss_type == DpoLoss::sigmoid
                                        : config.training.objective == ObjectiveKind::cross_entropy;
  if (!is_usual && !config.has_a_custom_loss())
    config.reject(key, fmt::format("would have no effect beside {}'s loss; remove it, or pass {}=null", kRequest, key));
  if (config.is_dpo()) {
    config.dpo.loss_type = DpoLoss::custom;
  } else {
    config.training.objective = ObjectiveKind::custom;
  }
  config.origins[key] = kRequest;
  config.training.custom_loss = std::make_shared<CustomLoss>(loss);
}

}  // namespace lockstep
