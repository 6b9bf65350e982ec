// A GPU job's groups: their proof at start, their order of collectives, and what is done about an NCCL that is wrong,
// old or failing.
#include <cstdlib>
#include <utility>

#include "core/cpu/cpu_backend.h"
#include "core/gpu/gpu.h"
#include "core/system/module.h"
#include "parallel/gpu/gpu_world.h"
#include "parallel/groups.h"
#include "parallel/pipeline/executor.h"
#include "parallel/timeline.h"
#include "tests/emulation/gpu_machine.h"
#include "tests/emulation/nccl_double.h"
#include "tests/training/gpu_mpi_test.h"

namespace lockstep::test {
namespace {

using emulation::nccl_double;

/// The host's job, with communicators whose all-reduce leaves the tensor as it is on rank 1.
class WorldWithWrongSums : public World {
 public:
  explicit WorldWithWrongSums(World& inner) : World(inner.place(), inner.host_ranks()), inner_(inner) {}

  void sum(std::span<double> values) override { inner_.sum(values); }
  void max(std::span<double> values) override { inner_.max(values); }
  std::vector<std::string> all_gather(std::string_view bytes) override { return inner_.all_gather(bytes); }
  std::unique_ptr<Communicator> connect(Backend& backend, const std::vector<int>& ranks) override {
    std::unique_ptr<Communicator> group = inner_.connect(backend, ranks);
    return rank() == 1 ? std::make_unique<Wrong>(std::move(group), backend) : std::move(group);
  }
  int64_t communicator_bytes(int members) const override { return inner_.communicator_bytes(members); }
  void abort(int /*exit_status*/) override { std::abort(); }

 private:
  struct Wrong : Communicator {
    Wrong(std::unique_ptr<Communicator> right, Backend& backend)
        : Communicator(right->place(), right->members()), inner(std::move(right)), memory(backend) {}
    Ticket start_all_reduce(const Tensor& tensor) override {
      const Buffer copy = memory.allocate_like({"test"}, tensor);
      memory.upload(tensor.data(), copy);
      const Ticket ticket = inner->start_all_reduce(copy);
      inner->wait(ticket);
      return ticket;
    }
    Ticket start_reduce_scatter(const Tensor& tensor) override { return inner->start_reduce_scatter(tensor); }
    Ticket start_all_gather(const Tensor& tensor) override { return inner->start_all_gather(tensor); }
    Ticket start_exchange(std::span<const Transfer> transfers) override { return inner->start_exchange(transfers); }
    void wait(Ticket ticket) override { inner->wait(ticket); }

    std::unique_ptr<Communicator> inner;
    Backend& memory;
  };

  World& inner_;
};

/// One rank's GPU and job.
struct GpuRank {
  explicit GpuRank(World& host, const NcclModule* nccl = &load_module<NcclModule>())
      : gpu(load_module<CudaModule>().make_backend(host.rank(), {})),
        world(make_gpu_world(host, *host_memory, nccl, [this](const std::string& text) { warnings.push_back(text); })) {
  }

  void connect_groups(int tensor, int pipeline, int context, const Groups::Options& options) const {
    Timeline timeline(*gpu);
    const Groups groups(*world, *gpu, timeline, Grid(world->place(), tensor, pipeline, context), options);
  }

  std::vector<std::string> warnings;
  std::unique_ptr<Backend> host_memory = make_cpu_backend(1);
  std::unique_ptr<Backend> gpu;
  std::unique_ptr<World> world;
};

/// A stage whose every computation is an all-reduce over two tensor ranks, and so doubles its message.
class DoublingStage : public StageWork {
 public:
  DoublingStage(Backend& gpu, const Groups& groups, int chunks) : gpu_(gpu), groups_(groups), chunks_(chunks) {}

  Buffer compute(const Action& action, Buffer message) override {
    if (!message) {
      message = allocate_message(action);
      upload_floats(gpu_, std::vector{static_cast<float>(1 + action.microbatch)}, message);
    }
    groups_.tensor->wait(groups_.tensor->start_all_reduce(message));
    if (action.kind == Action::Kind::backward_weight) return {};
    const Axis pipeline = groups_.grid.pipeline();
    const bool ends_here = action.kind == Action::Kind::forward ? pipeline.is_last() && action.chunk == chunks_ - 1
                                                                : pipeline.is_first() && action.chunk == 0;
    if (ends_here) results.emplace_back(action.microbatch, std::exchange(message, {}));
    return message;
  }
  Buffer allocate_message(const Action& /*receive*/) override { return gpu_.allocate({"test"}, DType::fp32, 1, 1); }

  std::vector<std::pair<int64_t, Buffer>> results;  ///< by microbatch, of messages that have passed every stage

 private:
  Backend& gpu_;
  const Groups& groups_;
  int chunks_;
};

class GpuGroups : public GpuMachine {
  void SetUp() override { nccl_double() = {}; }
  void TearDown() override {
    nccl_double() = {};
    GpuMachine::TearDown();
  }
};

TEST_F(GpuGroups, TheProofRunsOnlyWhatTheLayoutUsesAndLeavesThePoolAlone) {
  on_ranks(4, [](World& world) {
    using Patterns = std::set<std::string>;
    const auto patterns_of = [&](int tensor, int pipeline, int context, Groups::Options options) {
      nccl_double() = {};
      options.kv_heads = 4;
      options.activation_bytes = options.weight_gradient_bytes = 20000;
      const GpuRank rank(world);
      rank.connect_groups(tensor, pipeline, context, options);
      EXPECT_TRUE(rank.warnings.empty());
      EXPECT_TRUE(rank.gpu->memory_stats() == MemoryStats());
      return nccl_double().patterns;
    };
    const auto with_sends = [&](Patterns patterns, const std::vector<int>& offsets, bool wraps) {
      for (const int offset : offsets) {
        const int peer = wraps ? (world.rank() + offset + 4) % 4 : world.rank() + offset;
        if (peer >= 0 && peer < 4) patterns.insert(fmt::format("send to process {}", peer));
      }
      return patterns;
    };
    EXPECT_EQ(patterns_of(1, 1, 1, {}), Patterns{"all-reduce"});
    EXPECT_EQ(patterns_of(1, 1, 1, {.shards_optimizer = true}), (Patterns{"reduce-scatter", "all-gather"}));
    EXPECT_EQ(patterns_of(4, 1, 1, {}), (Patterns{"all-reduce", "reduce-scatter", "all-gather"}));
    EXPECT_EQ(patterns_of(1, 1, 4, {}), with_sends({"all-reduce"}, {1, 2, 3}, true));
    for (const bool wraps : {false, true}) {
      EXPECT_EQ(patterns_of(1, 4, 1, {.ties_embeddings = false, .has_virtual_stages = wraps}),
                with_sends({"all-gather"}, {-1, 1}, wraps));
    }
  });
}

TEST_F(GpuGroups, EachWrongCollectiveIsNamedOnceForItsGroup) {
  machine().fault = emulation::Fault::wrong_collectives;
  on_ranks(6, [](World& world) {
    const std::vector<int> ranks = world.rank() < 3 ? std::vector{0, 1, 2} : std::vector{3, 4, 5};
    using enum GroupUse::Exchange;
    for (const auto& [use, name] : {std::pair(GroupUse{.all_reduce = true}, "an all-reduce of"),
                                    {{.reduce_scatter = true}, "a reduce-scatter of"},
                                    {{.all_gather = true}, "an all-gather of"},
                                    {{.exchange = neighbours}, "a send and receive of"},
                                    {{.exchange = all_to_all}, "an all-to-all of"}}) {
      const GpuRank rank(world);
      rank.world->connect_proven(*rank.gpu, ranks, use);
      EXPECT_EQ(rank.warnings.size(), world.rank() == ranks.front() ? 1 : 0);
      for (const std::string& warning : rank.warnings) {
        EXPECT_TRUE(warning.starts_with(kGpuFallback));
        EXPECT_TRUE(contains(warning, name));
        EXPECT_TRUE(
            contains(warning, fmt::format("among {} gives a wrong result on the Emulated GPU (sm_90) of rank {}",
                                          describe_ranks(ranks), ranks.back())));
      }
    }
  });
}

TEST_F(GpuGroups, AJobTrainsRightlyDespiteAWrongNccl) {
  machine().fault = emulation::Fault::wrong_collectives;
  expect_the_cpus_training(4, {"parallel.pipeline=2", "parallel.zero_stage=1"});
}

TEST_F(GpuGroups, EveryRankRefusesIfOneGroupIsWrongThroughTheHostToo) {
  machine().fault = emulation::Fault::wrong_collectives;
  on_ranks(4, [](World& world) {
    WorldWithWrongSums host(world);
    for (const NcclModule* nccl : std::vector<const NcclModule*>{&load_module<NcclModule>(), nullptr}) {
      const GpuRank rank(host, nccl);
      try {
        rank.connect_groups(2, 1, 1, {.kv_heads = 2});
        ADD_FAILURE();
      } catch (const AgreedError& error) {
        EXPECT_EQ(error.exit_status(), 2);
        EXPECT_TRUE(
            contains(error.what(), "through host memory, an all-reduce of 512 fp32 values among ranks 0 and 1"));
      }
    }
  });
}

TEST_F(GpuGroups, AnNcclWithoutLaunchOrderHasItsCommunicatorsTakeTurns) {
  machine().nccl_version = 22105;
  machine().urgent_streams_first = false;
  EXPECT_TRUE(contains(start(2, {}, 0), "GPU fallback: NCCL 2.21.5 cannot keep one launch order"));
  expect_the_cpus_training(
      8, {"parallel.tensor=2", "parallel.pipeline=2", "parallel.zero_stage=1", "parallel.ddp_bucket_size=1000"});
}

TEST_F(GpuGroups, EveryScheduleFinishesBesideAnotherGroupsCollectives) {
  on_ranks(8, [](World& world) {
    const GpuRank rank(world);
    Timeline timeline(*rank.gpu);
    const Groups groups(*rank.world, *rank.gpu, timeline, Grid(world.place(), 2, 4), {.kv_heads = 2});
    const Axis pipeline = groups.grid.pipeline();
    constexpr int kMicrobatches = 6;
    using enum ScheduleKind;
    for (const auto& [kind, chunks] : {std::pair(gpipe, 1),
                                       {forward_only, 1},
                                       {forward_only, 2},
                                       {one_f_one_b, 1},
                                       {zero_bubble, 1},
                                       {interleaved, 2}}) {
      DoublingStage stage(*rank.gpu, groups, chunks);
      run_schedule(make_schedules(kind, {4, chunks, kMicrobatches})[pipeline.rank], stage, *groups.pipeline, timeline);
      rank.gpu->wait();
      const bool has_results = pipeline.is_last() || (pipeline.is_first() && kind != forward_only);
      EXPECT_EQ(stage.results.size(), has_results ? kMicrobatches : 0);
      for (const auto& [microbatch, result] : stage.results)
        EXPECT_EQ(download_floats(*rank.gpu, result).front(), static_cast<float>((1 + microbatch) << (4 * chunks)));
    }
  });
}

TEST_F(GpuGroups, AFailureOfNcclIsExplainedByItsCause) {
  on_ranks(2, [](World& world) {
    const auto error_after = [&](const std::string& cuda_failure) -> std::string {
      nccl_double().cuda_failure = cuda_failure;
      try {
        GpuRank(world).connect_groups(1, 1, 1, {});
      } catch (const std::runtime_error& error) {
        EXPECT_TRUE(contains(error.what(), cuda_failure));
        return error.what();
      }
      return "no error";
    };
    const auto expect_advice = [&](const std::string& cuda_failure, bool on_slurm, bool on_memory) {
      const std::string error = error_after(cuda_failure);
      EXPECT_TRUE(error.starts_with("NCCL: ")) << error;
      EXPECT_EQ(error.find("--gpus-per-node") != std::string::npos, on_slurm) << error;
      EXPECT_EQ(error.find("micro_batch_size") != std::string::npos, on_memory) << error;
    };
    unsetenv("SLURM_GPUS_PER_TASK");
    expect_advice("Cuda failure 101 'invalid device ordinal'", true, false);
    expect_advice("Cuda failure 1 'invalid argument'", false, false);
    setenv("SLURM_GPUS_PER_TASK", "1", 1);
    expect_advice("Cuda failure 1 'invalid argument'", true, false);
    expect_advice("Cuda failure 2 'out of memory'", false, true);
    unsetenv("SLURM_GPUS_PER_TASK");
  });
}

}  // namespace
}  // namespace lockstep::test
