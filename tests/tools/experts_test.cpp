// Mixtures of experts, as a user meets them.
#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

TEST_F(ProgramTest, AMixtureResumesOnOtherExpertRanksAndShowsItsRouting) {
  const std::string train =
      "lockstep train a.yaml model.num_experts=6 model.moe_router_bias_update_rate=0.01 run.bitwise=true ";
  succeed(train + "run.dir=one");
  succeed("mpirun -np 4 " + train + "parallel.expert=2 parallel.zero_stage=1 run.exit_interval=2");
  EXPECT_GT(metrics().back()["time/expert_comm_ms"], 0);
  succeed("mpirun -np 2 " + train + "parallel.tensor=2");
  EXPECT_EQ(tensors("run"), tensors("one"));
  for (const char* name :
       {"seq_load_balancing_loss", "z_loss", "expert_load_max_over_mean", "dead_experts", "expert_load"})
    EXPECT_EQ(metrics().back().at(name), metrics("one").back().at(name)) << name;
  EXPECT_TRUE(contains(succeed("lockstep report run --output page.html >&2 && cat page.html").out,
                       metrics().back()["expert_load"]));
}

TEST_F(ProgramTest, ACollapseOfTheRoutingRaisesOneAlertAfterTheWarmUp) {
  // Every token is the same, so all choose alike.
  folder.write("same.txt", std::string(4000, 'a'));
  succeed(
      "lockstep train a.yaml model.num_experts=4 model.moe_router_topk=1 data.train=same.txt data.seq_length=32 "
      "optimizer.lr_warmup_iters=1 optimizer.lr=1e-6");
  EXPECT_FALSE(metrics()[0].contains("alert"));
  EXPECT_TRUE(contains(metrics()[1].at("alert"), "the routing of layer 0 has collapsed"));
  EXPECT_EQ(metrics().front()["dead_experts"], 6);
  EXPECT_FALSE(contains(metrics().back().value("alert", ""), "collapsed"));
}

TEST_F(ProgramTest, AMixtureThatCannotBeExportedSaysSoBeforeItTrains) {
  const std::string train = "lockstep train a.yaml model.num_experts=4 training.train_iters=1 ";
  EXPECT_FALSE(contains(succeed(train + "run.dir=mixtral").err, "export"));
  const std::string obstacle = "Qwen2MoeForCausalLM, cannot express its value of model.moe_shared_expert";
  EXPECT_TRUE(contains(succeed(train + "model.family=qwen2_moe model.moe_router_topk=2").err, obstacle));
  expect_refusal("lockstep export run --output out", obstacle);
}

TEST_F(ProgramTest, UpcyclingKeepsTheLossAndRefusesAnotherWidth) {
  succeed("lockstep train a.yaml run.dir=dense");
  const std::string train = "lockstep train a.yaml model.init_from=dense ";
  succeed(train + "run.dir=plain && " + train + "model.num_experts=4");
  EXPECT_NEAR(metrics().front()["loss"], metrics("plain").front()["loss"], 1e-5);
  expect_refusal(train + "run.dir=wide model.num_experts=4 model.moe_ffn_hidden_size=8", "starts as a copy of an MLP");
  expect_refusal(train + "run.dir=frozen model.num_experts=4 lora.rank=2", "would freeze the new routers");
}

}  // namespace
}  // namespace lockstep::test
