// What only an emulated machine can show on demand: both orders of the streams, too few GPUs, old ones, full ones,
// and a broken network.
#include "core/gpu/gpu.h"
#include "core/system/module.h"
#include "tests/emulation/gpu_machine.h"
#include "tests/training/gpu_mpi_test.h"
#include "training/plan/admission.h"
#include "training/plan/dry_run.h"
#include "training/plan/estimate.h"

namespace lockstep::test {
namespace {

TEST_F(GpuMachine, CommunicationMayRunAsLateAsItsEventsAllow) {
  machine().urgent_streams_first = false;
  expect_the_cpus_training(8, {"parallel.tensor=2", "parallel.pipeline=2", "parallel.ddp_bucket_size=1000"});
  expect_the_cpus_sharded_training();
}

TEST_F(GpuMachine, RanksThatShareAGpuGoThroughTheHost) {
  machine().gpus = 3;
  expect_the_cpus_training(8, {"parallel.tensor=2", "parallel.pipeline=2"});
  expect_the_cpus_training(4, {"parallel.context=2", "parallel.zero_stage=3"});
  EXPECT_TRUE(contains(start(4, {}, 2), "too few GPUs: 4 ranks on one host have 3 between them. Start one rank"));
}

TEST_F(GpuMachine, AutoSaysWhatItChoseAndWhy) {
  EXPECT_TRUE(
      contains(start(2, {}, 0), "device: Emulated GPU (sm_90); precision fp32; chosen because every rank has a GPU"));
  machine().architecture = 75;
  EXPECT_TRUE(
      contains(start(2, {}, 0), "chosen because CUDA cannot be used: the Emulated GPU is sm_75, and it takes sm_80"));
  EXPECT_TRUE(contains(start(2, {"run.device=cuda"}, 2),
                       "run.device is cuda, but CUDA cannot be used: the Emulated GPU is sm_75"));
  machine().gpus = 0;
  EXPECT_TRUE(contains(start(1, {"run.device=cuda"}, 2), "no CUDA-capable device is detected; to train on the CPU"));
}

TEST_F(GpuMachine, WhatDoesNotFitIsRefusedAtStart) {
  machine().memory_bytes = kGiB;
  EXPECT_TRUE(contains(start(2, {"model.hidden_size=4096", "model.ffn_hidden_size=16384"}, 2),
                       "too large for the memory of a GPU: a rank needs 13."));
  EXPECT_TRUE(contains(start(1, {"model.kv_channels=512"}, 2), "a head of 512 channels in fp32 needs"));
}

TEST_F(GpuMachine, AdmissionKeepsHeadroomForEachCommunicator) {
  machine().memory_bytes = 2 * kGiB;
  start(2, {}, 0);  // the pool needs a few MiB
  EXPECT_TRUE(contains(start(2, {"parallel.tensor=2"}, 2),
                       "keeps 2.50 GiB of headroom for NVIDIA's libraries and 2 NCCL communicators"));
  machine().memory_bytes = kGiB;
  EXPECT_TRUE(contains(start(1, {}, 2), "keeps 1.00 GiB of headroom for NVIDIA's libraries.\n"));
  machine().memory_bytes = 5 * kGiB / 2;
  machine().gpus = 1;  // and so no NCCL
  start(2, {"parallel.tensor=2", "run.share_gpus=true"}, 0);
}

TEST_F(GpuMachine, TheLayoutThatARefusalSuggestsIsAdmitted) {
  machine().memory_bytes = 7 * kGiB / 2;  // 1 GiB for the pool, beside two communicators
  Overrides overrides = {"model.hidden_size=1024", "model.ffn_hidden_size=8192", "data.seq_length=512"};
  const std::string refusal = start(2, overrides, 2);
  const std::string_view lead = "This layout would fit: ";
  ASSERT_TRUE(contains(refusal, std::string(lead)));
  std::istringstream words(refusal.substr(refusal.find(lead) + lead.size()));
  for (std::string word; words >> word;) overrides.push_back(word);
  start(2, overrides, 0);
}

TEST_F(GpuMachine, APlanNeedsNoGpuToKnowItsMemory) {
  on_ranks(2, [](World& world) {
    for (const char* variant : {"parallel.zero_stage=3", "parallel.tensor=2", "run.precision=fp8"}) {
      Config config =
          resolved_config({"model.hidden_size=1024", "model.ffn_hidden_size=4096", "model.vocab_size=99999",
                           "data.seq_length=4096", "run.precision=bf16", "run.fused_attention=false", variant},
                          2);
      Log log(world);
      const Placement placement = open_device(config, world, log);
      const auto real = static_cast<double>(dry_run(config, *placement.world, *placement.backend).max_allocated);
      EXPECT_TRUE(within(static_cast<double>(estimate(config, 2, read_hardware("h100")).max_allocated()), real, 1e-3));
    }
  });
}

TEST_F(GpuMachine, Fp8ThatCublasLtCannotDoIsRefusedAtStart) {
  const Overrides fp8 = {"run.precision=fp8", "model.hidden_size=32", "model.ffn_hidden_size=48",
                         "run.fused_attention=false"};
  EXPECT_TRUE(contains(start(1, fp8, 0), "precision fp8"));
  EXPECT_TRUE(contains(start(2, fp8 + Overrides{"parallel.tensor=2"}, 2), "needs multiples of 16"));
  EXPECT_TRUE(contains(start(1, fp8 + Overrides{"fp8.format=e5m2"}, 2), "use hybrid"));
  machine().architecture = 80;
  EXPECT_TRUE(contains(start(1, fp8, 2), "sm_89"));
}

TEST_F(GpuMachine, RunningOutOfMemoryNamesTheCauseAndLeavesTheDeviceUsable) {
  machine().memory_bytes = kGiB;
  const std::unique_ptr<Backend> gpu = load_module<CudaModule>().make_backend(0, {});
  try {
    gpu->allocate({"logits"}, DType::fp32, 1, kGiB);
    ADD_FAILURE();
  } catch (const std::runtime_error& error) {
    EXPECT_TRUE(contains(error.what(), "out of memory: logits needs 4.00 GiB"));
  }
  const Buffer small = gpu->allocate({"test"}, DType::fp32, 1, 1);
  gpu->run(ops::FillNormal{.out = small, .mean = 3});
  EXPECT_EQ(download_floats(*gpu, small), std::vector{3.0F});
}

TEST_F(GpuMachine, TimesAreTheDevicesAndARecordingAddsNoWaitToAStep) {
  on_ranks(2, [](World& world) {
    const Overrides layout = {"model.num_layers=2", "parallel.tensor=2", "training.global_batch_size=2"};
    Log log(world);
    Config config = resolved_config(layout, world.size());
    Placement placement = open_device(config, world, log);
    Rig rig(layout, placement.world, std::move(placement.backend));
    Timeline& timeline = rig.rank().timeline;
    machine().slow_wake_ups = 2;  // the second is while the device's clock is set
    timeline.start_recording();
    machine().host_waits = 0;
    const BatchTotals totals = rig.trainer().compute_gradients(rig.batches(1), 1);
    const double all_queued = host_seconds();
    rig.trainer().apply_update(totals, 1);
    EXPECT_EQ(machine().host_waits, 1);

    // This device starts only when the host waits, so the host's clock would put every pass before that.
    int collectives = 0;
    double seconds = 0;
    for (const Span& span : timeline.stop_recording()) {
      EXPECT_TRUE(span.phase != Phase::backward || span.begin > all_queued);
      if (timeline.track_name(span.track) != "tensor") continue;
      ++collectives;
      seconds += span.end - span.begin;
    }
    EXPECT_GE(collectives, 2 * 4);
    // On the rank that joins it last, a collective can be shorter than the error between two streams' clocks.
    EXPECT_GT(std::ranges::max(all_gather_values(world, seconds)), 0);
    EXPECT_GT(timeline.totals()[static_cast<size_t>(Phase::backward)], 0);
  });
}

TEST_F(GpuMachine, AStepWaitsForTheDeviceOnceAndNoticesABrokenNetwork) {
  on_ranks(4, [](World& world) {
    const Overrides layout = {"model.num_layers=2", "parallel.pipeline=2", "training.global_batch_size=4"};
    Log log(world);
    Config config = resolved_config(layout, world.size());
    Placement placement = open_device(config, world, log);
    try {
      Rig rig(layout, placement.world, std::move(placement.backend));
      machine().host_waits = 0;
      rig.step(1);
      EXPECT_EQ(machine().host_waits, 1);
      machine().network_is_down = true;
      rig.step(2);
      ADD_FAILURE();
    } catch (const std::runtime_error& error) {
      EXPECT_TRUE(contains(error.what(), "NCCL: remote process exited"));
    }
  });
}

}  // namespace
}  // namespace lockstep::test
