#include "lockstep/model.h"

#include "api/job.h"
#include "parallel/shape_world.h"
#include "training/config/parse.h"
#include "training/device/device.h"
#include "training/inference.h"
#include "training/library/sharded_model.h"
#include "training/weights/loading.h"

namespace lockstep {
namespace {

/// All that a loaded model works with. Each member needs those before it.
struct LoadedParts {
  std::unique_ptr<World> all = api::world_of_all_processes();
  std::unique_ptr<World> alone = make_solo_world();
  Log log{*all, Log::Stream::standard_error};
  Placement placement;
  std::unique_ptr<RankContext> rank;
  std::unique_ptr<ModelShard> shard;
  std::unique_ptr<Meetings> meetings;
  std::shared_ptr<const Tokenizer> tokenizer;
  std::vector<int32_t> stops;

  void load(const std::string& name, const std::vector<std::string>& overrides) {
    const StoredModel stored = open_for_inference(name, overrides, "load_model", *all, log);
    const bool is_shared =
        !override_of(overrides, "parallel.tensor").empty() || !override_of(overrides, "parallel.pipeline").empty();
    Config config;
    together(*all, [&] { config = config_for_inference(stored, overrides, is_shared ? all->size() : 1); });
    placement = start_device(config, *all, log, Work::inference);  // together, so that each rank gets its own GPU
    World& sharers = is_shared ? *placement.world : *alone;
    rank = std::make_unique<RankContext>(config, sharers, *placement.backend);
    shard = std::make_unique<ModelShard>(*rank);
    load_weights(*stored.weights, shard->parameters(), sharers);
    meetings = std::make_unique<Meetings>(sharers);
    tokenizer = stored.tokenizer.tokenizer;
    stops = stop_ids_of(stored.originals, tokenizer.get(), config);
  }
};

/// The first base owns what the second refers to.
class LoadedModel : private std::unique_ptr<LoadedParts>, public ShardedModel {
 public:
  explicit LoadedModel(std::unique_ptr<LoadedParts> parts)
      : unique_ptr(std::move(parts)),
        ShardedModel(*get()->rank, *get()->shard, *get()->meetings, get()->tokenizer, get()->stops) {}
};

}  // namespace

std::unique_ptr<Model> load_model(const std::string& name, const std::vector<std::string>& overrides) {
  auto parts = std::make_unique<LoadedParts>();
  api::run_job(*parts->all, parts->log, [&] { parts->load(name, overrides); });
  return std::make_unique<LoadedModel>(std::move(parts));
}

}  // namespace lockstep
