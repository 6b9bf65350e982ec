#include <cmath>

// Whole models on every back end: the ops as the step really uses them.
#include "model/experts/replay.h"
#include "tests/core/ops/op_test.h"
#include "tests/support/mixtures.h"
#include "tests/support/monitor_check.h"
#include "tests/support/oracle.h"
#include "training/plan/dry_run.h"

namespace lockstep::test {
namespace {

Overrides precision_of(const Target& target) {
  const Overrides precision = {"run.precision=" + std::string(name_of(target.dtype))};
  return target.dtype == DType::fp16 ? precision + Overrides{"optimizer.initial_loss_scale=1024"} : precision;
}

TEST_P(OpTest, WholeModelsMatchPyTorchInFloat64) {
  for (const char* name : kOracleCases) {
    expect_pytorch_results(name, precision_of(GetParam()) + Overrides{"training.micro_batch_size=2"}, nullptr,
                           GetParam().make());
  }
}

/// Of the third step, by when FP8's scales are set.
NamedTensors gradients_of(const Overrides& overrides, std::unique_ptr<Backend> backend) {
  Rig rig(Overrides{"model.num_layers=2", "model.hidden_size=32", "model.ffn_hidden_size=48",
                    "model.add_bias_linear=true", "model.init_method_std=0.02", "model.hidden_dropout=0.2",
                    "training.global_batch_size=3", "optimizer.lr=0"} +
              overrides,
          nullptr, std::move(backend));
  NamedTensors weights = rig.weights();
  for (auto& [name, values] : weights) {  // B starts at zero, which would hide A's gradient
    for (size_t i = 0; i < values.size() && name.ends_with("lora_B.weight"); ++i) values[i] = std::sin(i * i) / 64;
  }
  rig.set_weights(weights);
  rig.step(1);
  rig.step(1);
  rig.trainer().compute_gradients(rig.batches(1), 1);
  return rig.gradients();
}

TEST_P(OpTest, RecomputeGivesTheSameBits) {
  const NamedTensors stored = gradients_of(precision_of(GetParam()), GetParam().make());
  for (const char* recompute : {"training.recompute=selective", "training.recompute=full"}) {
    EXPECT_EQ(gradients_of(precision_of(GetParam()) + Overrides{recompute}, GetParam().make()), stored) << recompute;
  }
}

TEST_P(OpTest, AdaptersAndTheVariantsOfLlamaTrainAsOnTheCpu) {
  const Overrides variants = {"model.qk_layernorm=true", "model.sliding_window=4", "model.rope_scaling_factor=2",
                              "model.padding_idx=1"};
  for (const Overrides& model : {variants, variants + Overrides{"lora.rank=3", "lora.alpha=5", "lora.dropout=0.2",
                                                                "lora.targets=all-linear,lm_head"}}) {
    EXPECT_TRUE(within(gradients_of(model + precision_of(GetParam()), GetParam().make()), gradients_of(model, nullptr),
                       dtype() == DType::fp32 ? 1e-5 : 3e-2));
  }
}

TEST_P(OpTest, SquaredReluAndGranitesMultipliersTrainAsOnTheCpu) {
  const Overrides model = {"model.num_layers=1",
                           "model.squared_relu=true",
                           "model.embedding_multiplier=12",
                           "model.residual_multiplier=0.22",
                           "model.attention_multiplier=0.125",
                           "model.logits_scaling=8"};
  EXPECT_TRUE(within(gradients_of(model + precision_of(GetParam()), GetParam().make()), gradients_of(model, nullptr),
                     dtype() == DType::fp32 ? 1e-5 : 3e-2));
}

TEST_P(OpTest, ExpertsTrainAndDecodeAsOnTheCpu) {
  for (const Overrides& kind : {like_gpt_oss(), like_deepseek()}) {
    const Overrides model = kind + Overrides{"training.global_batch_size=2", "model.init_method_std=0.1"};
    Rig cpu(model);
    Rig own(model + precision_of(GetParam()), nullptr, GetParam().make());
    RoutingReplay routing;  // or rounding would choose other experts
    for (Rig* rig : {&cpu, &own}) {
      rig->trainer().set_routing_replay(&routing);
      rig->trainer().compute_gradients(rig->batches(1), 1);
      routing.share(rig->world());
    }
    EXPECT_TRUE(within(own.gradients(), cpu.gradients(), dtype() == DType::fp32 ? 1e-5 : 3e-2));
    if (dtype() == DType::fp32) {
      EXPECT_TRUE(within(own.decode({3, 1, 4, 1}), cpu.decode({3, 1, 4, 1}), 1e-5));
    }
  }
}

TEST_P(OpTest, TheMonitorsSayWhatTheyDoOnTheCpu) {
  // In fp32 on every target, because in 16 bits the models differ by more than the monitors may.
  const Overrides model = {"model.num_layers=1", "model.family=gpt2", "training.global_batch_size=3"};
  Rig rig(model, nullptr, GetParam().make());
  expect_one_ranks_statistics(rig, model);
}

TEST_P(OpTest, Fp8GradientsAreFp32sButForTheCasts) {
  if (const std::string obstacle = fp8_obstacle(); !obstacle.empty()) GTEST_SKIP() << obstacle;
  const NamedTensors wide = gradients_of({}, nullptr);
  // FP8 is the same on all of a back end's targets, so they share the recipes out.
  const char* recipe = dtype() == DType::fp32 ? "fp8.recipe=tensorwise" : "fp8.recipe=delayed";
  const NamedTensors narrow = gradients_of({"run.precision=fp8", recipe}, GetParam().make());
  // An E5M2 operand is off by up to an eighth, and an E4M3 one by a sixteenth.
  EXPECT_TRUE(within(narrow, wide, 0x1p-3 + 0x1p-4));
  EXPECT_FALSE(within(narrow, wide, 3e-2)) << "that is bf16's error";
  const Overrides cast_again = {"run.precision=fp8", recipe, "fp8.cache_weights=false", "training.recompute=selective"};
  EXPECT_EQ(gradients_of(cast_again, GetParam().make()), narrow);
}

TEST_P(OpTest, GeluEpiloguesTrainAsTheSeparateOpsDo) {
  const Overrides model = {"model.family=gpt2", "model.num_layers=1"};
  const Overrides fused = model + precision_of(GetParam()) + Overrides{"run.gelu_epilogue=true"};
  const double exact = GetParam().needs_gpu ? 0x1p-9 : 1e-5;  // a GPU's library may use a tanh of 11 bits
  EXPECT_TRUE(within(gradients_of(fused, GetParam().make()), gradients_of(model, nullptr),
                     dtype() == DType::fp32 ? exact : 3e-2));
}

TEST_P(OpTest, AModelStartsAndDropsOutAsOnTheCpuRepeatsAndIsPlannedExactly) {
  const Overrides model = {"model.num_layers=1", "model.hidden_dropout=0.2", "model.attention_dropout=0.2",
                           "training.global_batch_size=3"};
  Rig cpu(model);
  Rig first(model + precision_of(GetParam()), nullptr, GetParam().make());
  Rig second(model + precision_of(GetParam()), nullptr, GetParam().make());
  EXPECT_EQ(first.weights(), cpu.weights());
  for (int64_t step = 1; step <= 2; ++step) {
    EXPECT_TRUE(within(first.step(step).grad_norm, cpu.step(step).grad_norm, dtype() == DType::fp32 ? 1e-5 : 3e-2));
    second.step(step);
  }
  EXPECT_EQ(first.weights(), second.weights());
  EXPECT_EQ(first.backend().memory_stats(), dry_run(first.config(), first.world(), first.backend()));
}

}  // namespace
}  // namespace lockstep::test
