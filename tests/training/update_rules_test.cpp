// optimizer.groups, and the choices of initial weights.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "tests/support/files.h"
#include "tests/support/rig.h"

namespace lockstep::test {
namespace {

double root_mean_square(const std::vector<double>& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

NamedTensors after_a_step(const Overrides& keys) {
  Rig rig(Overrides{"model.num_layers=1"} + keys);
  rig.step(1);
  return rig.weights();
}

TEST(OptimizerGroups, AGroupTrainsAsAWholeRunWithItsSettingsWould) {
  for (const char* type : {"optimizer.type=adamw", "optimizer.type=muon"}) {
    const NamedTensors plain = after_a_step({type});
    const NamedTensors faster = after_a_step({type, "optimizer.lr=0.04", "optimizer.weight_decay=0.5"});
    // The first group that matches decides, so up_proj keeps the defaults.
    const NamedTensors grouped = after_a_step(
        {type, "optimizer.groups=[{match: up_proj}, {match: [mlp, lm_head], lr_scale: 4, weight_decay: 0.5}]"});
    for (const auto& [name, values] : grouped) {
      const bool is_faster =
          name.ends_with("gate_proj.weight") || name.ends_with("down_proj.weight") || name == "lm_head.weight";
      EXPECT_EQ(values, (is_faster ? faster : plain).at(name)) << name << " with " << type;
      EXPECT_NE(values, (is_faster ? plain : faster).at(name)) << name;
    }
  }
}

TEST(OptimizerGroups, AGroupsDecayReachesVectors) {
  const NamedTensors plain = after_a_step({});
  const NamedTensors decayed = after_a_step({"optimizer.groups=[{match: norm, weight_decay: 10}]"});
  EXPECT_NEAR(plain.at("model.norm.weight")[0] - decayed.at("model.norm.weight")[0], 0.01 * 10, 1e-6);
}

TEST(OptimizerGroups, FrozenParametersKeepTheirWeightsAndHaveNoStateAndNoShareOfTheNorm) {
  for (const char* bitwise : {"run.bitwise=false", "run.bitwise=true"}) {
    // GPT-2's c_attn is three of our matrices.
    Rig rig(
        {"model.family=gpt2", "optimizer.groups=[{match: [h.1.attn.c_attn, embed_tokens], frozen: true}]", bitwise});
    const NamedTensors before = rig.weights();
    const BatchTotals totals = rig.trainer().compute_gradients(rig.batches(1), 1);
    const NamedTensors gradients = rig.gradients();
    const StepResult result = rig.trainer().apply_update(totals, 1);
    const std::vector<NamedTensors> state = rig.state();
    double squares = 0;
    for (const auto& [name, values] : state[0]) {
      const bool is_frozen = name == "model.embed_tokens.weight" || (name.starts_with("model.layers.1.self_attn.") &&
                                                                     name.find("o_proj") == std::string::npos);
      EXPECT_TRUE(!is_frozen || values == before.at(name)) << name;
      EXPECT_EQ(state[1].contains(name), !is_frozen) << name;
      EXPECT_EQ(state[2].contains(name), !is_frozen) << name;
      for (const double gradient : gradients.at(name)) squares += is_frozen ? 0 : gradient * gradient;
    }
    EXPECT_TRUE(within(result.grad_norm, std::sqrt(squares), 1e-6));
  }
}

TEST(OptimizerGroups, AFrozenRoutersBalancingBiasStays) {
  Rig rig({"model.num_layers=2", "model.num_experts=4", "model.moe_router_bias_update_rate=0.01",
           "optimizer.groups=[{match: layers.0., frozen: true}]"});
  rig.step(1);
  const NamedState state = rig.trainer().named_state();
  EXPECT_EQ(root_mean_square(state.at(balancing_bias_name(0))), 0);
  EXPECT_GT(root_mean_square(state.at(balancing_bias_name(1))), 0);
}

TEST(OptimizerGroups, WhatWouldHaveNoEffectIsRefused) {
  const std::vector<std::pair<Overrides, std::string>> cases = {
      {{"optimizer.groups=[{match: [norm, nrom]}]"}, "has 'nrom', which is in the name of no parameter"},
      {{"optimizer.groups=[{match: mlp}, {match: up_proj, frozen: true}]"}, "earlier groups take all that it matches"},
      {{"optimizer.groups=[{match: lm_head, lr_scale: 2}]", "model.family=gpt2"},
       "a tied output head is the embedding"},
      {{"optimizer.groups=[{match: norm, frozen: true}]", "lora.rank=2"}, "no parameter that trains"},
      {{"optimizer.groups=[{match: norm, frozen: true, lr_scale: 2}]"}, "also gives it a rate or a decay"},
      {{"optimizer.groups=[{match: weight, frozen: true}]"}, "freezes every parameter"},
      {{"optimizer.groups=[{match: proj, frozen: true}]", "optimizer.type=muon"}, "no matrix of a layer trains"},
      {{"optimizer.groups=[{match: norm, lr: 2}]"}, "must be a list of {match, lr_scale"},
      {{"optimizer.groups=[{match: norm, lr_scale: -1}]"}, "must be a list of {match, lr_scale"},
      {{"optimizer.groups=[{match: [], frozen: true}]"}, "must be a list of {match, lr_scale"},
      {{"optimizer.groups=[norm]"}, "must be a list of {match, lr_scale"},
      {{"optimizer.groups=[{match: mlp.gate., frozen: true}]", "model.num_experts=4",
        "model.moe_router_bias_update_rate=0.1"},
       "would change routers that optimizer.groups has frozen"},
      {{"optimizer.muon_momentum=0.9"}, "applies only with optimizer.type muon"},
      {{"optimizer.muon_momentum=0.9", "optimizer.muon_num_ns_steps=3"}, "pass also optimizer.muon_num_ns_steps=null"},
      {{"model.head_init_method_std=0", "model.family=gpt2"}, "applies only with an untied output head"}};
  for (const auto& [keys, message] : cases) {
    try {
      resolved_config(keys, 1);
      ADD_FAILURE() << keys[0] << " is accepted";
    } catch (const InputError& error) {
      EXPECT_TRUE(contains(error.what(), message));
    }
  }
}

TEST(InitialWeights, EachKindOfMatrixCanHaveItsOwnDeviation) {
  const NamedTensors weights =
      Rig({"model.hidden_size=256", "model.position_embedding_type=learned_absolute", "model.num_experts=4",
           "model.moe_layer_freq=2", "model.embedding_init_method_std=1", "model.residual_init_method_std=0",
           "model.head_init_method_std=0.5"})
          .weights();
  for (const auto& [name, values] : weights) {
    const bool is_into_the_residual = name.ends_with("o_proj.weight") || name.ends_with("down_proj.weight");
    const double expected = name.starts_with("model.embed_") || name.ends_with("norm.weight") ? 1
                            : name == "lm_head.weight"                                        ? 0.5
                            : is_into_the_residual                                            ? 0
                                                                                              : 0.2;
    EXPECT_NEAR(root_mean_square(values), expected, 0.1 * expected) << name;
  }
}

TEST(LogitZLoss, ItsGradientIsThatOfTheReportedLosses) {
  Rig rig({"model.num_layers=1", "training.logit_z_loss=0.25", "optimizer.lr=0", "model.final_logit_softcapping=3"});
  const NamedTensors start = rig.weights();
  const BatchTotals totals = rig.trainer().compute_gradients(rig.batches(1), 1);
  const std::vector<double> gradient = rig.gradients().at("lm_head.weight");
  rig.trainer().apply_update(totals, 1);
  const auto objective_at = [&](double distance) {
    NamedTensors moved = start;
    for (size_t i = 0; i < gradient.size(); ++i) moved["lm_head.weight"][i] += distance * gradient[i];
    rig.set_weights(moved);
    const StepResult result = rig.step(1);
    return result.loss + 0.25 * find_number(result.objective_metrics, "logit_z_loss").value_or(NAN);
  };
  const double squares = std::pow(root_mean_square(gradient), 2) * static_cast<double>(gradient.size());
  EXPECT_TRUE(within((objective_at(0.01) - objective_at(-0.01)) / 0.02, squares, 1e-3));
}

}  // namespace
}  // namespace lockstep::test
