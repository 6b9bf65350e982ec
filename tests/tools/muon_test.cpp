// Muon, optimizer.groups and the initial deviations in the program: resumes, checkpoints, `plan` and `verify`.
#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

TEST_F(ProgramTest, MuonsStateReshardsAndAnotherOptimizerIsRefused) {
  const std::string groups = " optimizer.groups='[{match: norm, frozen: true}]' ";
  const std::string muon = kTrain + "run.bitwise=true optimizer.type=muon" + groups;
  succeed(muon + "run.dir=unbroken");
  succeed("mpirun -n 2 " + muon + "parallel.zero_stage=3 run.exit_interval=2");

  expect_refusal(kTrain + groups, "optimizer.type is adamw, but the checkpoint");
  expect_refusal(kTrain + "optimizer.type=muon", "does not freeze model.layers.0.input_layernorm.weight");
  expect_refusal(kTrain + "run.dir=branch run.branch_from=run", "instead of run.branch_from set model.init_from=");
  succeed(kTrain + "run.dir=other model.init_from=run");
  succeed("lockstep eval a.yaml data.split=9,1");  // which needs only the weights

  succeed("mpirun -n 2 " + muon + "parallel.tensor=2");
  EXPECT_EQ(tensors("run"), tensors("unbroken"));
  EXPECT_EQ(tensors("run", "exp_avg_sq").size(), 2);  // the embedding's and the head's

  const auto plan =
      nlohmann::json::parse(succeed("lockstep plan a.yaml --ranks 1 --json optimizer.type=muon" + groups).out);
  int64_t bytes = 0;
  for (const auto& tensor : tensors("run")) {
    int64_t size = 4;
    for (const int64_t length : tensor.at("shape")) size *= length;
    bytes += size;
  }
  EXPECT_EQ(plan.at("checkpoint_bytes"), bytes);
}

TEST_F(ProgramTest, DriftStartsFromTheDeviationsThatTheRunBeganWith) {
  const std::string begin =
      kTrain + "model.embedding_init_method_std=0.5 model.residual_init_method_std=0.1 model.head_init_method_std=0.2 ";
  const std::string drift = "monitoring.drift=embed,o_proj,lm_head ";
  succeed(begin + drift + "run.dir=unbroken");
  succeed(begin + "run.exit_interval=2");
  EXPECT_TRUE(contains(succeed(kTrain + drift).out, "0.5 -> null (it matters only to a new run)"));
  EXPECT_EQ(tensors("run", "initial"), tensors("unbroken", "initial"));
  EXPECT_EQ(tensors("run", "initial").size(), 4);
}

TEST_F(ProgramTest, VerifyAllowsForMuonsRounding) {
  // A few tokens give gradients of low rank, and these matrices start at zero, so they are nothing but Muon's steps.
  const Outcome outcome = succeed(
      "mpirun -n 2 lockstep verify a.yaml parallel.tensor=2 optimizer.type=muon optimizer.lr=0.1 "
      "optimizer.clip_grad=0.01 "
      "data.seq_length=2 model.residual_init_method_std=0 training.logit_z_loss=0.01");
  EXPECT_TRUE(contains(outcome.out, "logit_z_loss"));
  EXPECT_TRUE(contains(outcome.out, "verified"));
}

}  // namespace
}  // namespace lockstep::test
