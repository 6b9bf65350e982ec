#include "training/config/resolve_experts.h"

#include <fmt/format.h>
#include <numeric>

#include "core/text.h"
#include "training/config/hints.h"

namespace lockstep {
namespace {

void check_groups(const Config& config) {
  const MoeSpec& moe = config.model.moe;
  const int64_t groups = moe.router_num_groups;
  if (moe.num_experts % groups != 0) {
    config.reject(
        "model.moe_router_num_groups",
        fmt::format("is {}, which does not divide the {}; {} would", groups, count_of(moe.num_experts, "expert"),
                    divisors_of(moe.num_experts, [](int64_t count) { return count <= ops::kMostRoutingGroups; })));
  }
  const int64_t fewest = ceil_div(moe.router_topk, moe.num_experts / groups);
  if (moe.router_group_topk >= fewest && moe.router_group_topk <= groups) return;
  config.reject("model.moe_router_group_topk",
                fmt::format("is {}, but a token chooses {} from {} of {}; {} would work", moe.router_group_topk,
                            count_of(moe.router_topk, "expert"), count_of(groups, "group"), moe.num_experts / groups,
                            fewest == groups ? std::to_string(groups) : fmt::format("{} to {}", fewest, groups)));
}

}  // namespace

void resolve_experts(Config& config) {
  ModelConfig& model = config.model;
  MoeSpec& moe = model.moe;
  if (!moe) return;
  if (!config.is_given("model.moe_ffn_hidden_size")) moe.ffn_hidden_size = model.ffn_hidden_size;
  if (moe.shared_expert_intermediate_size == 0) moe.shared_expert_gate = false;  // a preset's
  if (model.expert_layers() == 0)
    config.reject("model.moe_layer_freq",
                  fmt::format("gives none of the {} experts", count_of(model.num_layers, "layer")));
  if (moe.router_topk > moe.num_experts) {
    config.reject(
        "model.moe_router_topk",
        fmt::format("is {}, more than the {}; {} would work", moe.router_topk, count_of(moe.num_experts, "expert"),
                    moe.num_experts == 1 ? "1" : fmt::format("1 to {}", moe.num_experts)));
  }
  check_groups(config);
  if (config.run.gelu_epilogue) config.reject("run.gelu_epilogue", "is not for a mixture of experts; remove it");

  if (moe.router_bias_update_rate == 0) return;
  if (!config.is_given("model.moe_router_enable_expert_bias")) moe.router_enable_expert_bias = true;
  if (!moe.router_enable_expert_bias)
    config.reject("model.moe_router_enable_expert_bias",
                  "is false, so model.moe_router_bias_update_rate has no bias to move; remove one of the two");
  if (model.lora)
    config.reject("model.moe_router_bias_update_rate", "would change a model that LoRA has frozen; set it to 0");
}

void check_expert_ranks(const Config& config, int64_t ranks) {
  const int64_t size = config.parallel.expert;
  const int64_t experts = config.model.moe.num_experts;
  if (size == 1) return;
  const bool may_be_for_the_teacher =
      config.training.objective == ObjectiveKind::distill && (!config.has_teacher() || config.distill.model.moe);
  if (experts == 0 && may_be_for_the_teacher && ranks % size == 0) return;
  if (experts == 0 && may_be_for_the_teacher)
    config.reject("parallel.expert",
                  fmt::format("is {}, which must divide a pipeline stage's {}", size, count_of(ranks, "rank")));
  if (experts == 0)
    config.reject("parallel.expert", "applies only with model.num_experts; remove it, or pass parallel.expert=null");
  if (experts % size == 0 && ranks % size == 0) return;
  config.reject(
      "parallel.expert",
      fmt::format("is {}, which must divide both the {} and a pipeline stage's {}; {} would work", size,
                  count_of(experts, "expert"), count_of(ranks, "rank"), divisors_of(std::gcd(experts, ranks))));
}

}  // namespace lockstep
