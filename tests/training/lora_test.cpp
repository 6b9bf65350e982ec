#include <cmath>
#include <random>

#include "tests/support/files.h"
#include "tests/support/rig.h"

namespace lockstep::test {
namespace {

/// B starts at zero, which would hide A's gradient.
NamedTensors randomize(Rig& rig) {
  std::mt19937 random(3);
  NamedTensors weights = rig.weights();
  for (auto& [name, values] : weights) {
    for (double& value : values) value = static_cast<float>(std::normal_distribution<>(0, 0.1)(random));
  }
  rig.set_weights(weights);
  return weights;
}

TEST(Lora, ItsGradientIsTheSlopeOfItsLoss) {
  for (const char* model : {"model.family=gpt2", "model.qk_layernorm=true"}) {
    Rig rig({model, "lora.rank=3", "lora.alpha=5", "lora.dropout=0.3", "lora.targets=all-linear,lm_head",
             "optimizer.lr=0"});
    const NamedTensors start = randomize(rig);
    const BatchTotals totals = rig.trainer().compute_gradients(rig.batches(1), 1);
    const NamedTensors gradients = rig.gradients();
    const double norm = rig.trainer().apply_update(totals, 1).grad_norm;
    const auto loss_at = [&](double distance) {
      NamedTensors moved = start;
      for (auto& [name, values] : moved) {
        for (size_t i = 0; i < values.size(); ++i) values[i] += distance * gradients.at(name)[i] / norm;
      }
      rig.set_weights(moved);
      return rig.step(1).loss;
    };
    EXPECT_TRUE(within((loss_at(0.005) - loss_at(-0.005)) / 0.01, norm, 1e-3));
  }
}

TEST(Lora, ItStartsAsTheBaseAndNeverMovesIt) {
  Rig base;
  Rig rig({"lora.rank=2", "optimizer.weight_decay=0.5"});
  const NamedTensors start = rig.weights();
  const auto loss = [](Rig& model) { return model.evaluate(model.batches(1)).sums.loss; };
  EXPECT_EQ(loss(rig), loss(base));
  for (int64_t step = 1; step <= 3; ++step) rig.step(step);
  EXPECT_NE(loss(rig), loss(base));
  rig.set_weights(start);
  EXPECT_EQ(loss(rig), loss(base));
}

TEST(Lora, FrozenWeightsHaveAWorkingCopyAlone) {
  Rig rig({"run.precision=bf16", "model.hidden_size=256", "model.ffn_hidden_size=512", "lora.rank=2",
           "lora.targets=q_proj"});
  rig.step(1);
  const auto peak = [&](MemoryCategory category) {
    return rig.backend().memory_stats().max_by_category[static_cast<size_t>(category)];
  };
  const double adapters = 4 * 2 * (256 + 32);
  EXPECT_EQ(rig.weights().size(), 8);
  EXPECT_TRUE(within(peak(MemoryCategory::weights), 2.0 * rig.count_parameters(), 0.01));
  EXPECT_TRUE(within(peak(MemoryCategory::gradients), 4 * adapters, 0.2));
  EXPECT_TRUE(within(peak(MemoryCategory::optimizer), 12 * adapters, 0.2));
}

TEST(Lora, TargetsAreHuggingFacesNames) {
  const auto names = [](const Overrides& overrides) {
    std::string text;
    for (const auto& [name, values] : Rig(overrides + Overrides{"lora.rank=1"}).weights())
      text += name.substr(name.find("layers.") + 7) + ' ';
    return text;
  };
  EXPECT_EQ(names({"lora.targets=2.mlp.up_proj"}), "2.mlp.up_proj.lora_A.weight 2.mlp.up_proj.lora_B.weight ");
  EXPECT_EQ(names({"model.family=gpt2", "lora.targets=h.0.attn.c_attn"}),
            "0.self_attn.k_proj.lora_B.weight 0.self_attn.q_proj.lora_B.weight 0.self_attn.qkv_proj.lora_A.weight "
            "0.self_attn.v_proj.lora_B.weight ");
  EXPECT_TRUE(is_refused([&] { names({"lora.targets=proj"}); }, "names no linear layer"));
  EXPECT_TRUE(
      is_refused([&] { names({"model.family=gpt2", "lora.targets=q_proj"}); }, "c_attn, c_proj, c_fc or lm_head"));
  EXPECT_TRUE(is_refused([&] { names({"lora.targets=[]"}); }, "lora.targets is empty"));
}

}  // namespace
}  // namespace lockstep::test
