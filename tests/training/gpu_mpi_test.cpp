// Layouts on GPUs against one rank on the CPU. Real GPUs run this if there are any, and emulated ones always.
#include "tests/training/gpu_mpi_test.h"

#include "core/cpu/cpu_backend.h"
#include "core/system/module.h"
#include "parallel/gpu/gpu_world.h"
#include "parallel/shape_world.h"
#include "tests/support/files.h"
#include "tests/support/mpi_main.h"
#include "tests/support/same_bits.h"
#include "training/device/gpu_setup.h"

namespace lockstep::test {

void expect_the_cpus_training(int ranks, const Overrides& layout) {
  const Overrides model = {
      "model.num_layers=2",          "model.add_bias_linear=true",  "model.untie_embeddings_and_output_weights=false",
      "model.hidden_dropout=0.1",    "model.attention_dropout=0.1", "data.reset_attention_mask=true",
      "training.global_batch_size=4"};
  on_ranks(ranks, [&](World& world) {
    Rig cpu(model);
    Log log(world);
    Config config = resolved_config(model + layout + Overrides{"run.device=cuda", "run.share_gpus=true"}, ranks);
    const double tolerance = working_dtype(config) == DType::fp32 ? 1e-5 : 3e-2;
    Placement placement = open_device(config, world, log);
    Rig gpus(model + layout, placement.world, std::move(placement.backend));
    EXPECT_TRUE(gpus.weights() == cpu.weights());

    // No download separates a step's halves, or the steps, beyond what training itself does.
    for (int64_t step = 1; step <= 2; ++step) {
      const StepResult expected = cpu.step(step);
      const StepResult actual = gpus.step(step);
      EXPECT_TRUE(within(actual.loss, expected.loss, tolerance));
      EXPECT_TRUE(within(actual.grad_norm, expected.grad_norm, tolerance));
    }
    gpus.set_weights(cpu.weights());
    for (Rig* rig : {&cpu, &gpus}) rig->trainer().compute_gradients(rig->batches(3), 3);
    EXPECT_TRUE(within(gpus.gradients(), cpu.gradients(), tolerance));
    EXPECT_TRUE(within(gpus.evaluate(gpus.batches(4)).sums.loss, cpu.evaluate(cpu.batches(4)).sums.loss, tolerance));
    EXPECT_TRUE(within(gpus.decode({1, 2, 3, 4}), cpu.decode({1, 2, 3, 4}), tolerance));

    // From the GPUs' layout to one rank on the CPU, and back.
    const TemporaryFolder folder;
    const std::string shared = world.all_gather(folder.path()).front();
    gpus.save(shared + "/gpus", true);
    cpu.load(shared + "/gpus");
    EXPECT_TRUE(cpu.state() == gpus.state());
    cpu.step(5);
    if (world.rank() == 0) cpu.save(shared + "/cpu", false);
    world.barrier();
    gpus.load(shared + "/cpu");
    EXPECT_TRUE(cpu.state() == gpus.state());
  });
}

void expect_the_cpus_sharded_training() {
  expect_the_cpus_training(
      8, {"parallel.tensor=2", "parallel.sequence_parallel=true", "parallel.context=2", "parallel.pipeline=2",
          "parallel.zero_stage=3", "parallel.schedule=zero_bubble", "training.recompute=full"});
  expect_the_cpus_training(4, {"parallel.pipeline=2", "parallel.schedule=interleaved", "parallel.virtual_stages=2",
                               "parallel.zero_stage=1", "parallel.ddp_bucket_size=1000"});
  expect_the_cpus_training(4, {"parallel.context=4", "parallel.zero_stage=2"});
  expect_the_cpus_training(2, {"parallel.tensor=2", "parallel.sequence_parallel=true", "run.precision=fp16",
                               "optimizer.initial_loss_scale=256", "run.fused_attention=false"});
}

namespace {

class Gpus : public testing::Test {
  void SetUp() override {
    std::optional<std::string> obstacle;
    on_ranks(8, [&](World& world) { obstacle = find_gpus(world).obstacle; });
    if (obstacle) GTEST_SKIP() << *obstacle;
  }
};

/// The most of the real NCCL that a host with one GPU can reach.
TEST_F(Gpus, NcclRunsInAGroupOfOne) {
  on_ranks(1, [](World& /*world*/) {
    const std::unique_ptr<Backend> gpu = load_module<CudaModule>().make_backend(0, {});
    const auto group = load_module<NcclModule>().connect(*gpu, *make_solo_communicator(), *make_cpu_backend(1));
    const Buffer sent = gpu->allocate({"test"}, DType::fp32, 1, 1000);
    const Buffer received = gpu->zeros({"test"}, DType::fp32, 1, 1000);
    gpu->run(ops::FillNormal{.out = sent, .mean = 3});
    group->start_all_reduce(sent);
    group->start_all_gather(sent);
    using enum Transfer::Direction;
    group->wait(group->start_exchange(std::vector<Transfer>{{send, 0, sent}, {receive, 0, received}}));
    EXPECT_EQ(download_floats(*gpu, received), std::vector<float>(1000, 3));
  });
}

TEST_F(Gpus, MuonUpdatesAsOnTheCpu) {
  const Overrides model = {"model.num_layers=2", "optimizer.type=muon", "training.global_batch_size=4"};
  for (const char* zero : {"parallel.zero_stage=0", "parallel.zero_stage=2"}) {
    on_ranks(4, [&](World& world) {
      const Overrides layout = model + Overrides{"parallel.tensor=2", zero};
      Log log(world);
      Config config = resolved_config(layout + Overrides{"run.device=cuda", "run.share_gpus=true"}, world.size());
      Placement placement = open_device(config, world, log);
      Rig gpus(layout, placement.world, std::move(placement.backend));
      Rig cpu(model);
      const BatchTotals totals = cpu.trainer().compute_gradients(cpu.batches(1), 1);
      gpus.set_gradients(cpu.gradients());
      for (Rig* rig : {&cpu, &gpus}) rig->trainer().apply_update(totals, 1);
      EXPECT_TRUE(within(gpus.weights(), cpu.weights(), 1e-5)) << zero;
    });
  }
}

TEST_F(Gpus, DpoAndDistillationTrainAsOnTheCpu) {
  const Overrides small = {"model.num_layers=2", "training.global_batch_size=4"};
  for (const Overrides& objective :
       {Overrides{"training.objective=dpo"},
        Overrides{"training.objective=distill", "distill.teacher=capped", "distill.temperature=2"}}) {
    on_ranks(8, [&](World& world) {
      const Overrides layout =
          small + objective + Overrides{"parallel.tensor=2", "parallel.context=2", "parallel.pipeline=2"};
      Log log(world);
      Config config = resolved_config(layout + Overrides{"run.device=cuda", "run.share_gpus=true"}, world.size());
      Placement placement = open_device(config, world, log);
      Rig gpus(layout, placement.world, std::move(placement.backend));
      Rig cpu(small + objective);
      for (Rig* rig : {&cpu, &gpus}) rig->trainer().compute_gradients(rig->batches(1), 1);
      EXPECT_TRUE(within(gpus.gradients(), cpu.gradients(), 1e-5)) << objective[0];
      EXPECT_TRUE(within(gpus.evaluate(gpus.batches(2)).mean(), cpu.evaluate(cpu.batches(2)).mean(), 1e-5));
    });
  }
}

TEST_F(Gpus, GraphsChangeNoBit) {
  const Overrides with_cudnn = {"run.precision=bf16",   "model.num_attention_heads=2", "model.num_key_value_heads=1",
                                "model.kv_channels=16", "data.seq_length=128",         "training.global_batch_size=2"};
  for (const Overrides& setting : {Overrides{}, with_cudnn + Overrides{"model.sliding_window=50"},
                                   with_cudnn + Overrides{"data.reset_attention_mask=true"}}) {
    on_ranks(2, [&](World& world) {
      const auto train = [&](bool uses_graphs) {
        const Overrides all = Overrides{"model.num_layers=2", "training.global_batch_size=4",
                                        "training.micro_batch_size=1", "run.device=cuda", "run.share_gpus=true"} +
                              setting;
        Log log(world);
        Config config = resolved_config(all, world.size());
        Placement placement = open_device(config, world, log);
        const GpuWarning fail_the_test = [](const std::string& reason) { ADD_FAILURE() << kGpuFallback << reason; };
        placement.gpu->use_graphs(uses_graphs ? fail_the_test : nullptr);
        EXPECT_EQ(placement.gpu->fused_attention() != nullptr, !setting.empty());
        Rig rig(all, placement.world, std::move(placement.backend));
        // The same documents in every step, since a graph holds their number.
        for (int64_t step = 1; step <= 5; ++step) rig.trainer().step(rig.batches(1), step);
        EXPECT_EQ(placement.gpu->graph_replays() > 0, uses_graphs);
        return rig.state();
      };
      EXPECT_TRUE(train(true) == train(false));
    });
  }
}

TEST_F(Gpus, BitwiseLayoutsHaveOneGpusBits) {
  const Overrides common = {"run.bitwise=true",
                            "run.device=cuda",
                            "run.share_gpus=true",
                            "model.num_layers=2",
                            "model.num_attention_heads=4",
                            "model.num_key_value_heads=1",
                            "data.seq_length=8",
                            "training.global_batch_size=2",
                            "model.hidden_dropout=0.1",
                            "model.attention_dropout=0.1",
                            "data.reset_attention_mask=true"};
  struct Case {
    int ranks;
    Overrides model;
    Overrides layout;
  };
  const std::vector<Case> cases = {
      {4, {"model.family=gpt2"}, {"parallel.tensor=2", "parallel.pipeline=2", "parallel.sequence_parallel=true"}},
      {4, {"run.precision=bf16", "model.qk_layernorm=true"}, {"parallel.context=2", "parallel.zero_stage=3"}},
      {2, {"run.precision=fp16", "optimizer.initial_loss_scale=256", "lora.rank=2"}, {"parallel.tensor=2"}},
      {2,
       {"run.precision=fp8", "fp8.recipe=tensorwise", "model.hidden_size=16", "model.ffn_hidden_size=16",
        "model.kv_channels=16"},
       {"training.recompute=full"}},
      {2, {"run.precision=bf16", "model.num_experts=4"}, {"parallel.expert=2"}},
      {4,
       {"model.num_experts=4", "model.family=gpt_oss", "model.moe_router_topk=2"},
       {"parallel.expert=2", "parallel.tensor=2", "parallel.zero_stage=2"}}};
  for (const Case& each : cases) {
    SCOPED_TRACE(testing::PrintToString(each.model + each.layout));
    on_ranks(each.ranks, [&](World& world) {
      Log log(world);
      Config config = resolved_config(common + each.model + each.layout, each.ranks);
      Placement placement = open_device(config, world, log);
      Rig many(common + each.model + each.layout, placement.world, std::move(placement.backend));
      Rig one(common + each.model, nullptr, load_module<CudaModule>().make_backend(find_gpus(world).gpu, {}));
      expect_the_same_steps(many, one, {1, 3});
    });
  }
}

TEST_F(Gpus, TrainAsOneRankOnTheCpuDoes) {
  expect_the_cpus_training(8, {"parallel.tensor=2", "parallel.pipeline=2", "parallel.ddp_bucket_size=1000"});
  expect_the_cpus_sharded_training();
  expect_the_cpus_training(4, {"parallel.tensor=4"});
  // Two ranks are what most hosts can give a GPU each, and so NCCL.
  expect_the_cpus_training(2, {});
  expect_the_cpus_training(2, {"parallel.pipeline=2"});
  expect_the_cpus_training(2, {"parallel.tensor=2", "run.precision=bf16", "run.fused_attention=false"});
}

}  // namespace
}  // namespace lockstep::test
