// run.bitwise on one rank: its accuracy, the range of its fixed-point sums, and what it refuses.
#include <cmath>

#include "core/cpu/cpu_backend.h"
#include "tests/support/files.h"
#include "tests/support/oracle.h"
#include "training/checkpoint/digest.h"

namespace lockstep::test {
namespace {

TEST(Bitwise, GradientsAreThoseOfFloat64) {
  for (const char* name : kOracleCases) {
    for (const char* precision : {"run.precision=fp32", "run.precision=bf16"})
      expect_pytorch_results(name, {"run.bitwise=true", precision}, nullptr, nullptr);
  }
}

TEST(Bitwise, GradientsOfAnySizeAreThoseOfFloat64) {
  for (const char* name : {"gpt2", "llama_packed"})
    expect_pytorch_gradients_at(name, {"run.bitwise=true"}, {1, 1e-6, 1e6, 1e-20, 1e20, 1});
}

/// The number of forward passes in a step.
int64_t passes_of(Rig& rig, int64_t step) {
  int64_t passes = 0;
  rig.backend().observe_ops(
      [&](const Op& op, double /*seconds*/) { passes += std::holds_alternative<ops::Embed>(op) ? 1 : 0; });
  rig.step(step);
  rig.backend().observe_ops(nullptr);
  return passes;
}

TEST(Bitwise, AStepIsRepeatedOnlyWhenItsGradientsChangeTheirSize) {
  Rig rig({"run.bitwise=true"});
  rig.step(1);
  for (int64_t step = 2; step <= 8; ++step) EXPECT_EQ(passes_of(rig, step), 1) << step;
  rig.set_weights({{"model.norm.weight", std::vector<double>(rig.config().model.hidden_size, 1e-9)}});
  EXPECT_EQ(passes_of(rig, 9), 2);
}

TEST(Bitwise, Fp8IsAsCloseToBf16AsItIsOtherwise) {
  const auto gradients = [](const Overrides& overrides) {
    Rig rig(overrides + Overrides{"optimizer.lr=0"});
    rig.step(1);  // which sets the delayed scales
    rig.trainer().compute_gradients(rig.batches(1), 1);
    return rig.gradients();
  };
  const NamedTensors exact = gradients({"run.precision=bf16"});
  const auto error_of = [&](const Overrides& overrides) {
    double errors = 0;
    double squares = 0;
    for (const auto& [name, values] : gradients(overrides)) {
      for (size_t i = 0; i < values.size(); ++i) {
        errors += std::pow(values[i] - exact.at(name)[i], 2);
        squares += std::pow(exact.at(name)[i], 2);
      }
    }
    return std::sqrt(errors / squares);
  };
  for (const char* recipe : {"fp8.recipe=delayed", "fp8.recipe=tensorwise"}) {
    const double ratio =
        error_of({"run.precision=fp8", recipe, "run.bitwise=true"}) / error_of({"run.precision=fp8", recipe});
    EXPECT_GT(ratio, 0.5) << recipe;  // or it has not rounded to FP8 at all
    EXPECT_LT(ratio, 1.5) << recipe;
  }
}

TEST(Threads, ChangeNoBitInEitherMode) {
  // One KV head, so that the threads share its group; long enough for every op to use them all.
  const Overrides model = {"model.num_layers=1",          "model.hidden_size=64", "model.num_attention_heads=4",
                           "model.num_key_value_heads=1", "model.kv_channels=16", "data.seq_length=330",
                           "training.global_batch_size=1"};
  for (const char* mode : {"run.bitwise=false", "run.bitwise=true"}) {
    for (const char* setting :
         {"run.precision=fp32", "run.precision=bf16", "data.reset_attention_mask=true", "model.sliding_window=100"}) {
      const auto digest_with = [&](int threads) {
        Rig rig(model + Overrides{mode, setting}, nullptr, make_cpu_backend(threads));
        rig.step(1);
        return checksum_state(rig.trainer(), rig.world()).digest();
      };
      const std::string one = digest_with(1);
      for (const int threads : {2, 5})
        EXPECT_EQ(digest_with(threads), one) << mode << ", " << setting << ", " << threads;
    }
  }
}

TEST(Bitwise, TakesFourMoreBytesAParameter) {
  const auto bytes_of = [](const char* mode) {
    Rig rig({mode, "model.hidden_size=256", "model.ffn_hidden_size=1024", "training.global_batch_size=1"});
    rig.step(1);
    return static_cast<double>(rig.backend().memory_stats().max_allocated) /
           static_cast<double>(rig.count_parameters());
  };
  EXPECT_NEAR(bytes_of("run.bitwise=true") - bytes_of("run.bitwise=false"), 4, 0.05);
}

TEST(Bitwise, RefusesTheKeysThatWouldBreakIt) {
  for (const char* key : {"run.deterministic_attention=false", "run.matmul_algorithm=1", "fp8.fast_accumulation=true",
                          "fp8.reduce_amax=false"})
    EXPECT_TRUE(
        is_refused([&] { resolved_config({"run.bitwise=true", "run.precision=fp8", key}, 1); }, "without run.bitwise"))
        << key;
  EXPECT_TRUE(
      is_refused([] { resolved_config({"run.bitwise=true", "model.family=gpt2", "run.gelu_epilogue=true"}, 1); },
                 "or run.bitwise"));
}

TEST(Bitwise, TheAutomaticPrecisionDoesNotDependOnTheProcessor) {
  EXPECT_EQ(automatic_precision(resolved_config({"run.bitwise=true", "run.device=cpu"}, 1), true), Precision::fp32);
  EXPECT_EQ(automatic_precision(resolved_config({"run.bitwise=true", "run.device=cuda"}, 1), true), Precision::bf16);
  EXPECT_EQ(automatic_precision(resolved_config({"run.device=cpu"}, 1), true), Precision::bf16);
}

TEST(Digest, ChangesWithAnyBitOfTheState) {
  Rig rig;
  rig.step(1);
  const StateChecksums before = checksum_state(rig.trainer(), rig.world());
  std::vector<NamedTensors> state = rig.state();
  double& value = state[2]["model.layers.1.mlp.up_proj.weight"][17];
  value = std::nextafter(static_cast<float>(value), 1.0F);
  rig.set_state(state);
  const StateChecksums after = checksum_state(rig.trainer(), rig.world());
  EXPECT_NE(after.digest(), before.digest());
  for (size_t i = 0; i < before.entries.size(); ++i)
    EXPECT_EQ(before.entries[i] != after.entries[i],
              before.entries[i].name == "exp_avg_sq of model.layers.1.mlp.up_proj.weight");
}

}  // namespace

}  // namespace lockstep::test
