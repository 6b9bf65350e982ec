// DPO in the program: the reference, resumes, the other commands, and bad input.
#include <fmt/format.h>

#include <cmath>

#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

class Preferences : public ProgramTest {
 protected:
  Preferences() {
    std::string pairs;
    for (int i = 0; i < 30; ++i) {
      pairs += fmt::format(R"({{"prompt": "{} ", "chosen": "lazy dogs", "rejected": "{}"}})", i * i,
                           std::string(1 + i, 'x'));
      pairs += '\n';
    }
    folder.write("pairs.jsonl", pairs);
    folder.write("dpo.yaml", R"(run: {dir: run, device: cpu, precision: fp32, threads: 1}
model: {init_from: base}
data: {train: pairs.jsonl, split: [5, 1], seq_length: 48}
training: {objective: dpo, train_iters: 4, global_batch_size: 4, eval_interval: 2}
optimizer: {lr: 0.002, lr_decay_style: constant}
monitoring: {log_interval: 1, peak_tflops: 1}
)");
    succeed(kTrain + "run.dir=base");
  }

  const std::string dpo = "lockstep train dpo.yaml ";
};

TEST_F(Preferences, TheFirstLossIsLn2AndTheChosenSideGains) {
  for (const char* keys :
       {"", "lora.rank=4 optimizer.lr=0.01 run.precision=bf16",
        "model.init_from=null model.num_layers=1 model.hidden_size=16 model.num_attention_heads=2"}) {
    const Outcome outcome = succeed("rm -rf run; " + dpo + keys);
    EXPECT_TRUE(contains(outcome.out, "training uses 25 pairs"));
    const std::vector<nlohmann::json> lines = metrics();
    EXPECT_NEAR(lines.front()["loss"], std::log(2.0), 1e-12) << keys;
    EXPECT_EQ(lines.front()["rewards/accuracies"], 0);
    EXPECT_LT(lines.back()["valid_loss"], 0.69);
    EXPECT_GT(lines.back()["valid_rewards/accuracies"], 0.5);
    EXPECT_NEAR(lines.back()["rewards/margins"],
                double{lines.back()["rewards/chosen"]} - double{lines.back()["rewards/rejected"]}, 1e-9);
    EXPECT_LT(lines.back()["consumed_tokens"], 4 * 8 * 48) << "padding that no pair needs is cut off";
  }
}

TEST_F(Preferences, TheReferenceIsComputedOnceAndOutlivesCrashesAndItsSource) {
  for (const char* keys : {"run.bitwise=true ", "run.bitwise=true lora.rank=4 lora.dropout=0.1 "}) {
    const std::string train = dpo + keys;
    succeed("rm -rf run whole moved; " + train + "run.dir=whole training.train_iters=9");
    // The time limit stops the job after the reference's first batch. Then a crash tears the last of its four lines.
    EXPECT_TRUE(contains(succeed(train + "run.exit_duration_in_mins=1e-9").out, "stopped at step 0"));
    EXPECT_EQ(succeed("wc -l <run/checkpoints/reference-*").out, "4\n");
    succeed("truncate -s -9 run/checkpoints/reference-*");
    EXPECT_TRUE(
        contains(succeed("mpirun -n 2 " + train + "parallel.context=2 run.exit_interval=2").out, "scoring 6 batches"));
    EXPECT_FALSE(contains(succeed("mpirun -n 2 " + train + "parallel.zero_stage=3").out, "reference"));
    // More steps meet new pairs, and then old ones. The run has its own copy of its first model.
    EXPECT_TRUE(
        contains(succeed("mv base moved; mpirun -n 2 " + train + "parallel.pipeline=2 training.train_iters=9").out,
                 "scoring 3 batches"));
    EXPECT_EQ(tensors("run"), tensors("whole"));
    EXPECT_EQ(succeed("grep -c '^[^ ]* [^ ]* [^ ]* [^ ]* .\\{16\\}$' run/checkpoints/reference-*").out, "30\n");
    succeed("mv moved base");
  }
}

TEST_F(Preferences, AnotherFirstModelGetsAnotherReference) {
  succeed(dpo + "run.exit_duration_in_mins=1e-9");
  succeed(kTrain + "run.dir=base training.train_iters=6");
  succeed(dpo);
  EXPECT_NEAR(metrics().front()["loss"], std::log(2.0), 1e-12);
}

TEST_F(Preferences, TheOtherCommandsKnowTheObjective) {
  succeed("lockstep prepare pairs.jsonl --output prepared; " + dpo +
          "run.bitwise=true checkpoint.save_interval=2 data.train=prepared");
  const nlohmann::json last = metrics().back();
  succeed("rm -r base");
  for (const char* first : {"", "rm run/checkpoints/reference-*; "}) {
    const auto result = nlohmann::json::parse(succeed(first + std::string("lockstep eval run --json")).out);
    EXPECT_EQ(result["valid_loss"], last["valid_loss"]);
    EXPECT_EQ(result["valid_rewards/margins"], last["valid_rewards/margins"]);
    EXPECT_FALSE(result.contains("perplexity"));
    EXPECT_TRUE(contains(succeed("lockstep verify run --replay").out, "every bit agrees"));
  }
  EXPECT_TRUE(
      contains(succeed("lockstep eval run data.valid=text.txt training.objective=cross_entropy").out, "perplexity"));
  succeed(dpo + "model.init_from=null run.dir=branch run.branch_from=run/checkpoints/step-00000002");
  EXPECT_EQ(tensors("branch"), tensors("run"));

  const std::string again = " dpo.yaml model.init_from=run run.dir=again ";
  EXPECT_TRUE(contains(succeed("mpirun -n 2 lockstep verify" + again + "parallel.tensor=2").out, "verified"));
  EXPECT_TRUE(contains(succeed("lockstep inspect" + again + "--step 1").out, "rejected, "));
  EXPECT_TRUE(contains(succeed("lockstep plan" + again + "--ranks 2").out, "1 × 2 pairs of 48 tokens"));
  succeed("lockstep export run --output model && lockstep generate run --tokens 2");
}

TEST_F(Preferences, BadInputGetsOneMessage) {
  succeed("lockstep prepare pairs.jsonl --output prepared");
  expect_refusal("mpirun -n 2 " + kTrain + "data.train=pairs.jsonl",
                 "pairs.jsonl:1: the record is a preference pair, which needs training.objective=dpo");
  expect_refusal(kTrain + "data.train=prepared", "holds preference pairs; they need training.objective=dpo");
  expect_refusal(dpo + "data.train=text.txt", "holds plain text, but training.objective=dpo needs preference pairs");
  expect_refusal(kTrain + "run.dir=base training.objective=dpo", "DPO's reference is a run's first model");
  expect_refusal("lockstep eval base training.objective=dpo data.valid=pairs.jsonl", "so it has no reference");
  expect_refusal(dpo + "dpo.loss_type=custom", "only that program can compute it");
  expect_refusal(dpo + "dpo.label_smoothing=0.1", "applies only with dpo.loss_type robust");
  expect_refusal(kTrain + "dpo.beta=0.5", "applies only with training.objective dpo");
  succeed(R"(echo '{"prompt": "a", "chosen": "b", "rejected": "b"}' >>pairs.jsonl)");
  expect_refusal("mpirun -n 2 " + dpo,
                 "pairs.jsonl:31: nothing can be learnt from the pair, because its two sides are identical");
  EXPECT_TRUE(contains(succeed(dpo + "data.skip_bad_records=true").err, "skipped 1 bad record"));
}

TEST_F(Preferences, ARuinousRateFailsTheRun) {
  const Outcome outcome = shell(dpo + "optimizer.lr=30 training.train_iters=40 dpo.loss_type=ipo");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(status()["cause"], "diverged");
}

TEST_F(ProgramTest, AStoredDpoRunGoesOnWithItsKeptReference) {
  succeed("cp -r '" + fixture_path("preferences") + "'/. .");
  EXPECT_FALSE(contains(succeed("lockstep train config.yaml").out, "reference"));
  const std::vector<nlohmann::json> resumed = metrics();
  succeed("mkdir expected && mv expected.jsonl expected/metrics.jsonl");
  const std::vector<nlohmann::json> expected = metrics("expected");
  ASSERT_EQ(resumed.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    for (const char* name : {"loss", "rewards/chosen", "rewards/rejected", "num_tokens"})
      EXPECT_NEAR(resumed[i][name], expected[i][name], 1e-5);
  }
}

}  // namespace
}  // namespace lockstep::test
