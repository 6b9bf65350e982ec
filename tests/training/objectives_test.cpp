// DPO and distillation on one rank. tests/interop compares them with TRL and with float64.
#include <cmath>
#include <numeric>
#include <set>

#include "tests/support/files.h"
#include "tests/support/rig.h"
#include "training/data/padding.h"
#include "training/data/reference_scores.h"
#include "training/objectives/dpo.h"

namespace lockstep::test {
namespace {

TEST(Objectives, TheGradientIsThatOfTheReportedLoss) {
  const Overrides dpo = {"training.objective=dpo", "dpo.beta=0.5"};
  const Overrides distill = {"training.objective=distill", "distill.temperature=2", "distill.ratio=0.8"};
  for (const Overrides& objective :
       {dpo, dpo + Overrides{"dpo.loss_type=ipo"}, dpo + Overrides{"dpo.loss_type=hinge", "dpo.beta=0.05"},
        dpo + Overrides{"dpo.loss_type=robust", "dpo.label_smoothing=0.2"},
        distill + Overrides{"distill.teacher=capped"},
        distill + Overrides{"distill.teacher=mixture", "run.bitwise=true"}}) {
    Rig rig(objective +
            Overrides{"model.num_layers=1", "model.final_logit_softcapping=3", "training.micro_batch_size=4"});
    const NamedTensors start = rig.weights();
    const std::vector<Batch> batches = rig.batches(2);
    rig.trainer().compute_gradients(batches, 1);
    const NamedTensors gradients = rig.gradients();
    for (const char* name : {"lm_head.weight", "model.layers.0.mlp.down_proj.weight"}) {
      const std::vector<double>& gradient = gradients.at(name);
      const double norm = std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
      const auto loss_at = [&](double distance) {
        NamedTensors moved = start;
        for (size_t i = 0; i < gradient.size(); ++i) moved[name][i] += distance * gradient[i] / norm;
        rig.set_weights(moved);
        return rig.evaluate(batches).mean();
      };
      EXPECT_TRUE(within((loss_at(0.01) - loss_at(-0.01)) / 0.02, norm, 1e-3)) << objective.back() << ' ' << name;
    }
  }
}

TEST(Objectives, TheLossesOfAPairHaveTheirKnownValuesAtAnyGap) {
  EXPECT_DOUBLE_EQ(pair_loss({}, 0).value, std::log(2.0));
  EXPECT_DOUBLE_EQ(pair_loss({}, 0).pull, 0.05);
  EXPECT_NEAR(pair_loss({}, 10).value, std::log(1 + std::exp(-1.0)), 1e-15);
  EXPECT_EQ(pair_loss({}, -1e6).value, 1e5);
  EXPECT_EQ(pair_loss({}, -1e6).pull, 0.1);
  EXPECT_EQ(pair_loss({}, 1e6).value, 0);
  EXPECT_NEAR(pair_loss({}, 1e6).pull, 0, 1e-300);
  EXPECT_EQ(pair_loss({.loss_type = DpoLoss::ipo}, 0).value, 25);
  EXPECT_EQ(pair_loss({.loss_type = DpoLoss::hinge}, 11).pull, 0);
  for (const DpoLoss type : {DpoLoss::sigmoid, DpoLoss::hinge, DpoLoss::ipo})
    EXPECT_TRUE(std::isnan(pair_loss({.loss_type = type}, NAN).pull));
}

TEST(Objectives, DistillationAtARatioOfZeroIsCrossEntropy) {
  Rig plain;
  Rig distilled({"training.objective=distill", "distill.teacher=dense", "distill.ratio=0"});
  const StepResult result = distilled.step(1);
  EXPECT_TRUE(within(result.loss, plain.step(1).loss, 1e-12));
  EXPECT_GT(find_number(result.objective_metrics, "kl_loss"), 0.1);
  EXPECT_TRUE(distilled.weights() == plain.weights());
}

TEST(Objectives, TheHeadHoldsTheLogitsOfOneChunkOfTokens) {
  for (const Overrides& objective :
       {Overrides{"training.objective=dpo"}, Overrides{"training.objective=distill", "distill.teacher=dense"}}) {
    Rig rig(objective + Overrides{"model.num_layers=1", "model.vocab_size=4096", "data.seq_length=64",
                                  "training.global_batch_size=8"});
    constexpr int64_t kAllLogits = int64_t{8} * 64 * 4096 * 4;
    rig.backend().set_logit_chunk_bytes(kAllLogits / 32);
    rig.step(2);
    EXPECT_LT(rig.backend().memory_stats().max_of(MemoryCategory::activations), kAllLogits / 3) << objective[0];
  }
}

TEST(Padding, TheLengthSuitsEveryLayoutThatTheFullOneSuits) {
  for (const auto& [heads, full] : {std::pair<int64_t, int64_t>(9, 1024), {12, 3000}, {32, 8192}, {8, 77}}) {
    Config config;
    config.model.num_attention_heads = heads;
    config.data.seq_length = full;
    std::set<int64_t> lengths;
    for (int64_t longest = 1; longest <= full; ++longest) {
      const int64_t length = *lengths.insert(padded_length(config, longest)).first;
      ASSERT_TRUE(length >= longest && length <= full && length < longest * 9 / 8 + 48) << longest;
      ASSERT_EQ(length % std::gcd(full, heads), 0);
      ASSERT_EQ(length % std::gcd<int64_t>(full, 16), 0);
    }
    EXPECT_LE(lengths.size(), 48);
  }
}

TEST(ReferenceScores, KeepEveryBitAndSurviveATornLine) {
  struct Numbers : SampleSource {
    int64_t samples_per_epoch() const override { return 3; }
    void append_to(Batch& /*batch*/, int64_t /*sample*/, const MaskOptions& /*masks*/) override {}
    int64_t identity_of(int64_t sample) const override { return sample % 3; }
  };
  const Dataset set{.id = {.fingerprint = "ab"}, .samples = std::make_unique<Numbers>()};
  const Dataset other{.id = {.fingerprint = "cd"}, .samples = std::make_unique<Numbers>()};
  const ReferenceScores::Scores scores = {{-1.0 / 3, -1e-300}, 281474976710655};
  ReferenceScores written;
  const std::string first = written.add({&set, 0}, scores);
  const std::string second = written.add({&set, 1}, scores);
  std::string damaged = written.add({&set, 2}, scores);
  damaged[damaged.find("333")] = '4';
  for (size_t length = 0; length + 1 < second.size(); ++length) {
    ReferenceScores read;
    read.add_lines(damaged + first + second.substr(0, length));
    ASSERT_NE(read.find({&set, 3}), nullptr);
    EXPECT_EQ(read.find({&set, 3})->sides, scores.sides);
    EXPECT_EQ(read.find({&set, 3})->checksum, scores.checksum);
    for (const DrawnSample unknown : {DrawnSample{&set, 1}, {&set, 2}, {&other, 0}})
      EXPECT_EQ(read.find(unknown), nullptr);
  }
}

}  // namespace
}  // namespace lockstep::test
