#include <cmath>
#include <numeric>

#include "core/cpu/cpu_backend.h"
#include "core/shape_backend.h"
#include "tests/support/rig.h"
#include "training/flops_counter.h"
#include "training/plan/dry_run.h"

namespace lockstep::test {
namespace {

TEST(Trainer, DropoutsGradientIsTheSlopeOfItsLoss) {
  Rig rig({"model.family=gpt2", "model.hidden_dropout=0.3", "model.attention_dropout=0.3", "optimizer.lr=0"});
  const NamedTensors start = rig.weights();
  const BatchTotals totals = rig.trainer().compute_gradients(rig.batches(1), 1);
  const NamedTensors gradients = rig.gradients();
  const double norm = rig.trainer().apply_update(totals, 1).grad_norm;

  constexpr double kDistance = 0.01;
  const auto loss_at = [&](double distance) {
    NamedTensors moved = start;
    for (auto& [name, values] : moved) {
      for (size_t i = 0; i < values.size(); ++i) values[i] += distance * gradients.at(name)[i] / norm;
    }
    rig.set_weights(moved);
    return rig.step(1).loss;
  };
  EXPECT_TRUE(within((loss_at(kDistance) - loss_at(-kDistance)) / (2 * kDistance), norm, 1e-3));
}

TEST(Trainer, DropoutChangesWithTheStepAndIsOffInEvaluation) {
  Rig plain({"optimizer.lr=0"});
  Rig dropping({"optimizer.lr=0", "model.hidden_dropout=0.3", "model.attention_dropout=0.3"});
  const std::vector<Batch> batches = plain.batches(1);
  EXPECT_NE(dropping.trainer().step(batches, 1).loss, dropping.trainer().step(batches, 2).loss);
  EXPECT_EQ(dropping.evaluate(batches).sums.loss, plain.evaluate(batches).sums.loss);
}

TEST(Trainer, InitialWeightsHaveTheirDeviations) {
  const NamedTensors weights =
      Rig({"model.family=gpt2", "model.hidden_size=256", "model.init_method_std=null"}).weights();
  for (const auto& [name, values] : weights) {
    const bool is_gain = name.ends_with("norm.weight");
    const double rms = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                                 static_cast<double>(values.size()));
    if (is_gain || name.ends_with(".bias")) {
      EXPECT_EQ(values, std::vector<double>(values.size(), is_gain ? 1 : 0)) << name;
    } else {
      const bool into_residual = name.ends_with("o_proj.weight") || name.ends_with("down_proj.weight");
      EXPECT_TRUE(within(rms, into_residual ? 0.02 / std::sqrt(8) : 0.02, 0.07)) << name;
    }
  }
  EXPECT_NE(weights.at("model.layers.0.self_attn.k_proj.weight"), weights.at("model.layers.0.self_attn.v_proj.weight"));
}

TEST(Trainer, TheLossIsOneMeanOverAllTargets) {
  Rig rig(
      {"data.eod_mask_loss=true", "data.seq_length=3", "training.global_batch_size=2", "training.micro_batch_size=1"});
  const std::vector<Batch> batches = rig.batches_of(std::vector<double>{4, 0, 0, 0, 5, 6, 7, 8});
  const LossTotal first = rig.evaluate({batches.data(), 1});
  const LossTotal second = rig.evaluate({&batches[1], 1});
  EXPECT_EQ(std::pair(first.targets, second.targets), std::pair(1.0, 3.0));
  EXPECT_TRUE(within(rig.trainer().step(batches, 1).loss, (first.sums.loss + second.sums.loss) / 4, 1e-7));
}

TEST(Trainer, ABatchWithoutTargetsMakesNoUpdate) {
  Rig rig({"data.eod_mask_loss=true"});
  const NamedTensors before = rig.weights();
  EXPECT_FALSE(rig.trainer().step(rig.batches_of(std::vector<double>(132, 0)), 1).applied);
  EXPECT_EQ(rig.weights(), before);
}

TEST(Trainer, SmallUpdatesAccumulateInBf16) {
  Rig rig({"run.precision=bf16", "optimizer.lr=1e-4", "optimizer.clip_grad=0"});
  for (int64_t step = 1; step <= 100; ++step) {
    rig.set_gradients({{"model.norm.weight", std::vector<double>(24, 1)}});
    rig.trainer().apply_update({.targets = 1}, step);
  }
  EXPECT_NEAR(rig.weights().at("model.norm.weight")[0], 0.99, 1e-5);
}

TEST(Trainer, ManyMicrobatchesAccumulateInBf16) {
  const auto gradients = [](int64_t copies) {
    Rig rig({"run.precision=bf16", "model.num_layers=1", "data.seq_length=2", "training.micro_batch_size=1",
             "training.global_batch_size=" + std::to_string(copies)});
    std::vector<double> samples;
    for (int64_t i = 0; i < copies; ++i) samples.insert(samples.end(), {1, 2, 3});
    rig.trainer().compute_gradients(rig.batches_of(samples), 1);
    return rig.gradients();
  };
  EXPECT_TRUE(within(gradients(1024), gradients(1), 1e-4));  // 1024 sums in fp32; in bf16 they would stall at 256
}

TEST(Trainer, LogitsInChunksGiveTheSameGradients) {
  const auto gradients = [](int64_t chunk_bytes) {
    std::unique_ptr<Backend> backend = make_cpu_backend(1);
    backend->set_logit_chunk_bytes(chunk_bytes);
    Rig rig({}, nullptr, std::move(backend));
    rig.trainer().compute_gradients(rig.batches(1), 1);
    return rig.gradients();
  };
  EXPECT_TRUE(within(gradients(3000), gradients(kGiB), 1e-6));
}

TEST(DryRun, MemoryGrowsLinearlyWithTheLength) {
  const auto bytes_at = [](int64_t length) {
    Rig rig({"data.seq_length=" + std::to_string(length), "training.global_batch_size=1"});
    return static_cast<double>(dry_run(rig.config(), rig.world(), rig.backend()).max_allocated);
  };
  EXPECT_TRUE(within(bytes_at(40960) - bytes_at(20480), 2 * (bytes_at(20480) - bytes_at(10240)), 0.01));
}

/// Counts the arithmetic of the GEMMs that the step really asks for.
class CountingBackend : public ShapeBackend {
 public:
  using ShapeBackend::ShapeBackend;
  int64_t flops = 0;

 private:
  void launch(const Op& op, const Tensor& /*workspace*/) override {
    // A causal matmul is half of s × s × channels; attention has two, and its backward pass needs four.
    const auto causal_matmul = [](const ops::Attention& attention) {
      return attention.q.size() * attention.seq_length;
    };
    if (const auto* matmul = std::get_if<ops::Matmul>(&op)) flops += 2 * matmul->out.size() * matmul->depth();
    if (const auto* forward = std::get_if<ops::Attention>(&op)) flops += 2 * causal_matmul(*forward);
    if (const auto* backward = std::get_if<ops::AttentionBackward>(&op)) flops += 4 * causal_matmul(backward->forward);
  }
};

TEST(Flops, TheFormulaEqualsACountOfTheCalls) {
  const std::unique_ptr<Backend> cpu = make_cpu_backend(1);
  for (const Overrides& model :
       std::vector<Overrides>{{"model.family=gpt2"},
                              {},
                              {"model.squared_relu=true"},
                              {"lora.rank=3"},
                              {"model.family=gpt2", "lora.rank=2", "lora.targets=c_attn,lm_head"}}) {
    auto owned = std::make_unique<CountingBackend>(*cpu);
    const CountingBackend& counter = *owned;
    Rig rig(model + Overrides{"model.vocab_size=24"}, nullptr, std::move(owned));
    const StepResult result = rig.step(1);
    EXPECT_EQ(FlopsCounter(rig.config()).throughput(result.batch, 1).model_flops, static_cast<double>(counter.flops));
  }
}

}  // namespace
}  // namespace lockstep::test
