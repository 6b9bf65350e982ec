// run.bitwise on the layouts and sizes that the property test does not draw.
#include "tests/support/mixtures.h"
#include "tests/support/monitor_check.h"
#include "tests/support/mpi_main.h"
#include "tests/support/same_bits.h"

namespace lockstep::test {
namespace {

void expect_one_ranks_bits(int ranks, Overrides model, const Overrides& layout, int64_t steps = 2) {
  SCOPED_TRACE(testing::PrintToString(model + layout));
  model.emplace_back("run.bitwise=true");
  on_ranks(ranks, [&](World& world) {
    Rig one(model);
    Rig many(model + layout, &world);
    expect_the_same_steps(many, one, {1, 1 + steps});
  });
}

TEST(BitwiseLayouts, NineHeadsOnThreeRanks) {
  const Overrides model = {"model.num_layers=2",          "model.hidden_size=36",     "model.num_attention_heads=9",
                           "model.num_key_value_heads=3", "model.ffn_hidden_size=48", "data.seq_length=12",
                           "training.global_batch_size=3"};
  for (const char* split : {"parallel.tensor=3", "parallel.context=3", "parallel.zero_stage=2"})
    expect_one_ranks_bits(3, model, {split});
}

TEST(BitwiseLayouts, MoreTensorRanksThanChannels) {
  const Overrides model = {"model.num_layers=1", "model.hidden_size=6",
                           "model.vocab_size=5", "model.make_vocab_size_divisible_by=1",
                           "lora.rank=2",        "lora.targets=all-linear,lm_head",
                           "run.precision=fp8"};
  expect_one_ranks_bits(8, model, {"parallel.tensor=8"});
}

/// Runs of several leaves, chunks of logits within a run and across runs, and depths of several of the GEMM's blocks.
TEST(BitwiseLayouts, LongSequencesAndWideLayers) {
  const Overrides model = {"model.num_layers=1",        "model.num_attention_heads=2", "model.num_key_value_heads=1",
                           "model.ffn_hidden_size=600", "model.vocab_size=1300",       "training.global_batch_size=2"};
  expect_one_ranks_bits(4, model + Overrides{"data.seq_length=1100"},
                        {"parallel.context=2", "training.micro_batch_size=1"}, 1);
  expect_one_ranks_bits(2, model + Overrides{"data.seq_length=300", "run.precision=bf16"},
                        {"parallel.tensor=2", "training.micro_batch_size=1"}, 1);
}

/// Copied KV heads, shards that end inside a row, latent attention, and experts with their own
/// replicas.
TEST(BitwiseLayouts, MuonSeesWholeMatrices) {
  const Overrides muon = {"optimizer.type=muon", "model.num_layers=2", "training.logit_z_loss=0.01"};
  expect_one_ranks_bits(8, muon, {"parallel.tensor=4", "parallel.zero_stage=3"});
  expect_one_ranks_bits(6, muon + Overrides{"run.precision=bf16"}, {"parallel.tensor=2"});
  expect_one_ranks_bits(8, like_deepseek() + muon, {"parallel.tensor=2", "parallel.expert=4", "parallel.zero_stage=1"});
  expect_one_ranks_bits(4, plain_mixture() + muon + Overrides{"lora.rank=3"},
                        {"parallel.tensor=2", "parallel.expert=2", "parallel.overlap_communication=false"});
}

TEST(BitwiseLayouts, AnOverflowSkipsTheSameSteps) {
  const Overrides model = {"run.bitwise=true", "model.num_layers=2", "run.precision=fp16",
                           "optimizer.initial_loss_scale=4194304", "optimizer.hysteresis=1"};
  constexpr int64_t kSteps = 8;
  on_ranks(8, [&](World& world) {
    Rig one(model);
    Rig many(model + Overrides{"parallel.tensor=2", "parallel.pipeline=2", "parallel.zero_stage=2"}, &world);
    expect_the_same_steps(many, one, {1, 1 + kSteps});
    const double updates = many.trainer().named_state().at("adam.updates").at(0);
    EXPECT_GT(updates, 0);
    EXPECT_LT(updates, kSteps);
  });
}

TEST(BitwiseLayouts, TheMonitorsHaveOneRanksBits) {
  const Overrides model = {"run.bitwise=true", "model.num_layers=2", "model.add_bias_linear=true"};
  on_ranks(8, [&](World& world) {
    Rig many(model + Overrides{"parallel.tensor=4", "parallel.sequence_parallel=true", "parallel.zero_stage=1"},
             &world);
    expect_one_ranks_statistics(many, model);
  });
}

}  // namespace

}  // namespace lockstep::test
