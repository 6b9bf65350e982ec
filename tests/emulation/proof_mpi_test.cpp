// The start-up proof on machines with a planted fault, and the fast paths that it guards.
#include <cstdlib>

#include "tests/emulation/gpu_machine.h"

namespace lockstep::test {
namespace {

using emulation::Fault;

/// The smallest model that takes cuDNN.
Overrides long_enough() {
  return {"run.precision=bf16",          "model.hidden_size=16",         "model.ffn_hidden_size=16",
          "model.num_attention_heads=2", "model.kv_channels=8",          "data.seq_length=128",
          "model.num_layers=1",          "training.global_batch_size=2", "training.micro_batch_size=1"};
}

struct Started {
  std::string log;  ///< rank 0's
  int status = 0;
  bool has_cudnn = false;
};

/// Rank `faulty` alone has the fault, or every rank if that is negative. The first rank's outcome is returned on all.
Started prove(Fault fault, const Overrides& overrides, int ranks = 1, int faulty = -1, Work work = Work::training) {
  Started started;
  on_ranks(ranks, [&](World& world) {
    machine().fault = faulty < 0 || world.rank() == faulty ? fault : Fault::none;
    const TemporaryFolder folder;
    Log log(world);
    log.copy_to(folder.path("log"));
    try {
      Config config = resolved_config(long_enough() + overrides, ranks);
      const Placement placement = start_device(config, world, log, work);
      started.has_cudnn = placement.gpu->fused_attention() != nullptr;
      EXPECT_EQ(placement.backend->memory_stats(), MemoryStats());
    } catch (const AgreedError& error) {
      log.error(error);
      started.status = error.exit_status();
    }
    started.log = read_bytes(folder.path("log"));
  });
  on_ranks(8, [&](World& world) {
    started = {world.all_gather(started.log).front(), all_gather_values(world, started.status).front(),
               all_gather_values(world, started.has_cudnn ? 1 : 0).front() == 1};
  });
  return started;
}

TEST_F(GpuMachine, ASoundGpuProvesEveryPath) {
  const std::vector<std::pair<Overrides, std::string>> cases = {
      {{}, "attention: cuDNN\n"},
      {{"run.precision=fp16", "model.family=gpt2", "model.hidden_dropout=0.1", "lora.rank=2"}, "attention: cuDNN\n"},
      {{"run.precision=fp8", "model.qk_layernorm=true", "data.reset_attention_mask=true", "model.sliding_window=40"},
       "attention: cuDNN, with packed documents and a sliding window of 40"},
      {{"model.squared_relu=true", "model.attention_multiplier=0.125", "model.residual_multiplier=0.2"},
       "attention: cuDNN\n"},
      {{"run.deterministic_attention=false"}, "not deterministic, as run.deterministic_attention asks"},
      {{"model.attention_dropout=0.1"},
       "warning: attention: the SLOW portable kernels, because cuDNN's attention drop"},
      {{"run.precision=fp32", "data.seq_length=10"}, "attention: the portable kernels"}};
  for (const auto& [overrides, path] : cases) {
    const Started started = prove(Fault::none, overrides);
    EXPECT_EQ(started.status, 0);
    EXPECT_TRUE(contains(started.log, "ops agree with the CPU's"));
    EXPECT_TRUE(contains(started.log, "graphs with plain launches"));
    EXPECT_TRUE(contains(started.log, path));
    EXPECT_FALSE(contains(started.log, "fallback"));
  }
}

TEST_F(GpuMachine, ABitwiseJobProvesThatShardsHaveTheBitsOfTheWhole) {
  for (const Overrides& overrides : {Overrides{"model.family=gpt2"}, Overrides{"run.precision=fp8", "lora.rank=2"},
                                     Overrides{"run.precision=fp32"}}) {
    const Started started = prove(Fault::none, overrides + Overrides{"run.bitwise=true", "data.seq_length=32"});
    EXPECT_EQ(started.status, 0);
    EXPECT_TRUE(contains(started.log, "shards with the whole bit for bit, graphs with plain launches"));
    EXPECT_FALSE(contains(started.log, "warning"));
  }
  // The fault is far too small for the comparison with the CPU to notice.
  const Started uneven = prove(Fault::uneven_tensor_cores, {"run.bitwise=true", "data.seq_length=32"}, 2, 1);
  EXPECT_EQ(uneven.status, 1);
  EXPECT_TRUE(contains(uneven.log, "rank 1: the Emulated GPU (sm_90) cannot keep run.bitwise's promise"));
}

TEST_F(GpuMachine, GradientsThatAreZeroAreNoFault) {
  for (const Overrides& overrides :
       {Overrides{"run.precision=fp32", "model.family=gpt2", "model.qk_layernorm=true", "data.seq_length=16"},
        Overrides{"data.seq_length=1"}, Overrides{"model.sliding_window=1"},
        Overrides{"run.precision=fp16", "model.hidden_size=2", "model.hidden_dropout=0.5", "data.seq_length=3"}}) {
    const Started started = prove(Fault::none, overrides);
    EXPECT_EQ(started.status, 0) << started.log;
    EXPECT_FALSE(contains(started.log, "fallback"));
  }
}

TEST_F(GpuMachine, CudnnsStatisticsAreProvenForThePortableBackwardPass) {
  machine().architecture = 80;
  const Started started =
      prove(Fault::wrong_lse, {"model.kv_channels=136", "model.num_attention_heads=1", "model.num_key_value_heads=1"});
  EXPECT_TRUE(contains(started.log, "its attention differs from theirs by 0.1"));
}

TEST_F(GpuMachine, AWrongKernelEndsTheJobOnEveryRank) {
  const Started kernel = prove(Fault::wrong_exp, {}, 2, 1);
  EXPECT_EQ(kernel.status, 1);
  EXPECT_TRUE(contains(kernel.log, "rank 1: the Emulated GPU (sm_90) computes the op attention wrongly"));
  EXPECT_TRUE(contains(prove(Fault::wrong_matmul, {}, 1, -1, Work::inference).log, "computes the op matmul wrongly"));
  EXPECT_TRUE(contains(prove(Fault::wrong_fp8_matmul, {"run.precision=fp8"}).log, "computes the op matmul wrongly"));
  EXPECT_EQ(prove(Fault::wrong_fp8_matmul, {}).status, 0);
}

TEST_F(GpuMachine, AFusedAttentionThatIsWrongIsNotUsed) {
  const std::vector<std::pair<Fault, Overrides>> cases = {
      {Fault::wrong_attention, {}},
      {Fault::wrong_packed_attention, {"data.reset_attention_mask=true"}},
      {Fault::wrong_window, {"model.sliding_window=40"}}};
  for (const auto& [fault, overrides] : cases) {
    const Started started = prove(fault, overrides, 2, 1);
    EXPECT_EQ(started.status, 0);
    EXPECT_FALSE(started.has_cudnn);
    EXPECT_TRUE(contains(started.log,
                         "GPU fallback: attention runs on the slow portable kernels instead of cuDNN: rank 1: on the "
                         "Emulated GPU (sm_90) its attention differs"));
    EXPECT_TRUE(contains(started.log, "attention: the SLOW portable kernels, because cuDNN cannot be used"));
  }
  EXPECT_FALSE(contains(prove(Fault::wrong_attention, {"run.fused_attention=false"}).log, "cuDNN"));
}

TEST_F(GpuMachine, FineTuningProvesThePackedPath) {
  machine().fault = Fault::wrong_packed_attention;
  on_ranks(1, [](World& world) {
    for (const bool has_examples : {false, true}) {
      Log log(world);
      Config config = resolved_config(long_enough(), 1);
      config.data.has_examples = has_examples;
      EXPECT_EQ(start_device(config, world, log).gpu->fused_attention() == nullptr, has_examples);
    }
  });
}

TEST_F(GpuMachine, AGraphThatCudnnRefusesIsAFallback) {
  machine().cudnn_version = 90400;
  const Started started = prove(Fault::none, {"data.reset_attention_mask=true"});
  EXPECT_FALSE(started.has_cudnn);
  EXPECT_TRUE(contains(started.log, "instead of cuDNN: its forward pass says: offsets of 64 bits need cuDNN 9.5"));
}

TEST_F(GpuMachine, GraphsThatAreWrongOrFailAreNotUsed) {
  const std::string warning = "GPU fallback: kernels are launched one by one, without CUDA graphs: on the Emulated GPU";
  const Started wrong = prove(Fault::wrong_graphs, {});
  EXPECT_TRUE(contains(wrong.log, warning + " (sm_90) a replay has changed the gradients"));
  EXPECT_TRUE(wrong.has_cudnn);
  machine().captures_fail = true;
  EXPECT_TRUE(contains(prove(Fault::none, {}).log, warning + " (sm_90) a capture has failed"));
}

TEST_F(GpuMachine, GraphsEndWithTheMemoryThatTheyName) {
  on_ranks(1, [](World& world) {
    const Overrides all = {"model.num_layers=1", "training.global_batch_size=4", "training.micro_batch_size=1"};
    Log log(world);
    Config config = resolved_config(all, 1);
    Placement placement = open_device(config, world, log);
    Rig rig(all, placement.world, std::move(placement.backend));
    rig.step(1);
    const int64_t replays = placement.gpu->graph_replays();
    EXPECT_GT(replays, 0);
    rig.backend().release_unused_memory();  // as a ramp does
    EXPECT_LT(rig.backend().memory_stats().reserved, rig.backend().memory_stats().max_reserved);
    rig.step(2);
    EXPECT_GT(placement.gpu->graph_replays(), replays);
  });
}

TEST_F(GpuMachine, WithoutThePoolEveryBufferIsAnAllocationOfItsOwn) {
  on_ranks(1, [](World& world) {
    const Overrides all = {"model.num_layers=1", "training.global_batch_size=2"};
    setenv("LOCKSTEP_NO_POOL", "1", 1);
    Log log(world);
    Config config = resolved_config(all, 1);
    Placement placement = start_device(config, world, log);
    unsetenv("LOCKSTEP_NO_POOL");
    Rig rig(all, placement.world, std::move(placement.backend));
    EXPECT_TRUE(within(rig.step(1).grad_norm, Rig(all).step(1).grad_norm, 1e-5));
    EXPECT_EQ(rig.backend().memory_stats().max_reserved, rig.backend().memory_stats().max_allocated);
  });
}

TEST_F(GpuMachine, GraphsSpareMostLaunchesAndMayFail) {
  on_ranks(1, [](World& world) {
    const TemporaryFolder folder;
    Log log(world);
    log.copy_to(folder.path("log"));
    const auto last_step = [&](const std::string& setting) {
      const Overrides all = {"training.global_batch_size=1", "training.micro_batch_size=1", setting};
      Config config = resolved_config(all, 1);
      Placement placement = open_device(config, world, log);
      Rig rig(all, placement.world, std::move(placement.backend));
      for (int64_t step = 1; step <= 4; ++step) rig.step(step);
      machine().submissions = 0;
      const double loss = rig.step(5).loss;
      return std::pair(machine().submissions, loss);
    };
    const auto one_by_one = last_step("run.cuda_graphs=false");
    const auto replayed = last_step("run.cuda_graphs=true");
    EXPECT_LT(replayed.first, one_by_one.first / 4);
    EXPECT_EQ(replayed.second, one_by_one.second);

    EXPECT_FALSE(contains(read_bytes(folder.path("log")), "graph"));
    machine().captures_fail = true;
    EXPECT_EQ(last_step("run.cuda_graphs=true"), one_by_one);
    EXPECT_TRUE(contains(read_bytes(folder.path("log")), "one by one, without CUDA graphs: a capture has failed"));
  });
}

}  // namespace
}  // namespace lockstep::test
