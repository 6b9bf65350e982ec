#include "model/families/expert_fields.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "model/families/llama_like.h"

namespace lockstep {
namespace {

/// transformers' balance loss is one term for all layers, which is K when they are balanced. Ours is 1 for each layer.
double ours_for_each_of_theirs(const ModelSpec& spec) {
  return static_cast<double>(spec.moe.router_topk) / static_cast<double>(spec.expert_layers());
}

}  // namespace

void read_experts(const ConfigFields& fields, const ExpertFields& own, ModelSpec& spec) {
  MoeSpec& moe = spec.moe;
  // transformers takes its classes' names for the count as aliases.
  const char* count_field = own.count_field;
  for (const char* alias : {"num_experts", "num_local_experts"}) {
    if (!fields.has(count_field) && fields.has(alias)) count_field = alias;
  }
  moe.num_experts = fields.count(count_field, own.count, kMostExperts);
  moe.router_topk = fields.count("num_experts_per_tok", own.chosen, kMostExperts);
  if (moe.router_topk > moe.num_experts)
    fields.reject("num_experts_per_tok", fmt::format("it must be from 1 to the {} experts", moe.num_experts));
  moe.ffn_hidden_size = fields.count(own.size_field, own.size > 0 ? own.size : spec.ffn_hidden_size, 4 * kWidest);
  if (spec.expert_layers() == 0) fields.reject("num_hidden_layers", "none of those layers has experts");
  moe.aux_loss_coeff = fields.number("router_aux_loss_coef", own.loss_coefficient, 0) * ours_for_each_of_theirs(spec);
  if (fields.number("router_jitter_noise", 0, 0) > 0)
    fields.reject("router_jitter_noise", "Lockstep's routers have no jitter; set it to 0");
}

void write_with_experts(const ModelSpec& spec, const ExpertFields& own, nlohmann::json& config) {
  const MoeSpec& moe = spec.moe;
  const nlohmann::json unused_size = config.value("intermediate_size", nlohmann::json(moe.ffn_hidden_size));
  write_llama_like(spec, config);
  if (!spec.has_dense_layers()) config["intermediate_size"] = unused_size;
  for (const char* alias : {"num_experts", "num_local_experts"}) config.erase(alias);
  config[own.count_field] = moe.num_experts;
  config["num_experts_per_tok"] = moe.router_topk;
  config[own.size_field] = moe.ffn_hidden_size;
  if (own.loss_coefficient > 0) config["router_aux_loss_coef"] = moe.aux_loss_coeff / ours_for_each_of_theirs(spec);
}

}  // namespace lockstep
