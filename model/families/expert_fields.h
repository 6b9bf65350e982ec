// The fields of a config.json that the mixtures of experts share.
#pragma once

#include "model/families/family.h"

namespace lockstep {

/// A class's names for the number of experts and their inner size, and what its absent fields mean.
struct ExpertFields {
  const char* count_field = "num_local_experts";
  int64_t count = 8;
  int64_t chosen = 2;
  const char* size_field = "intermediate_size";
  int64_t size = 0;  ///< 0: that of the dense MLP
  double loss_coefficient = 0.001;
};

/// Reads those fields. The spec must already say which layers have experts.
void read_experts(const ConfigFields& fields, const ExpertFields& own, ModelSpec& spec);
/// Writes them, and the fields that Llama's descendants share.
void write_with_experts(const ModelSpec& spec, const ExpertFields& own, nlohmann::json& config);

/// `norm_topk_prob`.
inline void read_renormalizing(const ConfigFields& fields, bool fallback, ModelSpec& spec) {
  spec.moe.router_pre_softmax = !fields.flag("norm_topk_prob", fallback);
}

/// A preset's experts, as many as its class has by default.
inline void apply_expert_preset(const ExpertFields& own, ModelSpec& spec) {
  spec.moe.num_experts = own.count;
  spec.moe.router_topk = own.chosen;
}

}  // namespace lockstep
