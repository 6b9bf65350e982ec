// Mixtures of experts on every kind of layout, and the faults that other trainers have had with them.
#include <cstring>

#include "core/cpu/cpu_backend.h"
#include "tests/support/files.h"
#include "tests/support/mixtures.h"
#include "tests/support/monitor_check.h"
#include "tests/support/mpi_main.h"
#include "tests/support/same_bits.h"
#include "training/commands/comparison.h"
#include "training/plan/dry_run.h"

namespace lockstep::test {
namespace {

/// A CPU whose every buffer starts as NaN.
class PoisonedBackend : public Backend {
 public:
  explicit PoisonedBackend(std::unique_ptr<Backend> cpu = make_cpu_backend(1))
      : Backend(cpu->info(), std::make_unique<Poison>()), cpu_(std::move(cpu)) {}

  void set_bitwise(bool is_on) override {
    Backend::set_bitwise(is_on);
    cpu_->set_bitwise(is_on);
  }
  void upload(const void* from, const Tensor& to) override { cpu_->upload(from, to); }
  void download(const Tensor& from, void* to) override {
    ++downloads;
    cpu_->download(from, to);
  }
  int64_t workspace_bytes(const Op& /*op*/) override { return 0; }
  double peak_flops(DType /*dtype*/) override { return 0; }
  int64_t available_bytes() override { return 0; }

  int downloads = 0;

 protected:
  void launch(const Op& op, const Tensor& /*workspace*/) override { cpu_->run(op); }

 private:
  struct Poison : SystemMemory {
    void* acquire(int64_t bytes) override {
      return std::memset(std::aligned_alloc(MemoryPool::kAlignment, round_up(bytes + 1, MemoryPool::kAlignment)), 0xFF,
                         bytes);
    }
    void release(void* segment, int64_t /*bytes*/) noexcept override { std::free(segment); }
    bool is_pooled() const override { return false; }
  };

  std::unique_ptr<Backend> cpu_;
};

struct ExpertLayout {
  int ranks;
  Overrides keys;
};

std::vector<ExpertLayout> expert_layouts() {
  return {
      {2, {"parallel.expert=2"}},
      {3,
       {"parallel.expert=3", "parallel.zero_stage=2", "training.recompute=selective", "training.micro_batch_size=2"}},
      {2, {"parallel.tensor=2", "parallel.zero_stage=3"}},
      {4, {"parallel.expert=4", "parallel.tensor=4", "training.micro_batch_size=1"}},
      {4, {"parallel.expert=2", "parallel.context=2", "parallel.ddp_bucket_size=1000"}},
      {6,
       {"parallel.expert=3", "parallel.tensor=2", "parallel.sequence_parallel=true", "parallel.tensor_chunks=2",
        "parallel.zero_stage=1"}},
      {8, {"parallel.expert=2", "parallel.pipeline=2", "parallel.schedule=zero_bubble", "parallel.zero_stage=3"}},
      {8,
       {"parallel.expert=4", "parallel.tensor=2", "parallel.context=2", "parallel.pipeline=2",
        "parallel.schedule=interleaved", "parallel.virtual_stages=2", "training.recompute=full",
        "training.micro_batch_size=3"}},
  };
}

/// With equal logits, every token chooses the first experts.
void level_the_routers(Rig& rig) {
  NamedTensors weights = rig.weights();
  for (auto& [name, values] : weights) {
    if (name.ends_with("mlp.gate.weight")) std::ranges::fill(values, 0);
  }
  rig.set_weights(weights);
}

/// Raw gradients and norms, because Adam hides a wrong factor from the loss.
void expect_one_ranks_steps(Rig& many, Rig& one) {
  EXPECT_EQ(many.count_parameters(), one.count_parameters());
  for (int64_t step = 1; step <= 2; ++step) {
    const BatchTotals totals = one.trainer().compute_gradients(one.batches(step), step);
    many.trainer().compute_gradients(many.batches(step), step);
    EXPECT_TRUE(within(many.gradients(), one.gradients(), 1e-5)) << "step " << step;
    many.set_gradients(one.gradients());
    const StepResult expected = one.trainer().apply_update(totals, step);
    const StepResult actual = many.trainer().apply_update(totals, step);
    for (const auto figure : {&StepResult::loss, &StepResult::grad_norm, &StepResult::param_norm})
      EXPECT_TRUE(within(actual.*figure, expected.*figure, 1e-5));
    EXPECT_TRUE(within(actual.routing.balance_loss, expected.routing.balance_loss, 1e-5));
    EXPECT_TRUE(within(actual.routing.z_loss, expected.routing.z_loss, 1e-5));
    EXPECT_EQ(actual.routing.loads, expected.routing.loads);
    EXPECT_EQ(actual.num_zeros, expected.num_zeros);
  }
  EXPECT_EQ(many.trainer().named_state(), one.trainer().named_state());
}

void for_each_layout(FunctionRef<void(World& world, const Overrides& layout, int number)> test) {
  int number = 0;
  for (const ExpertLayout& layout : expert_layouts()) {
    SCOPED_TRACE(testing::PrintToString(layout.keys));
    on_ranks(layout.ranks, [&](World& world) { test(world, layout.keys, number); });
    ++number;
  }
}

TEST(Experts, GiveOneRanksGradientsFromBuffersFullOfNan) {
  for_each_layout([](World& world, const Overrides& layout, int /*number*/) {
    for (const Overrides& model : {like_gpt_oss(), like_deepseek()}) {
      Rig one(model);
      Rig many(model + layout, &world, std::make_unique<PoisonedBackend>());
      expect_one_ranks_steps(many, one);
      EXPECT_TRUE(within(many.decode({3, 1, 4, 1}), one.decode({3, 1, 4, 1}), 1e-4));
    }
  });
}

TEST(Experts, GiveOneRanksBits) {
  const std::vector<Overrides> variants = {
      {"model.hidden_dropout=0.1"},
      {"run.precision=bf16"},
      {"run.precision=fp16", "optimizer.initial_loss_scale=256"},
      {"run.precision=fp8"},
      {"lora.rank=2", "lora.alpha=3", "lora.targets=all-linear,experts.gate_up_proj,experts.down_proj",
       "model.moe_router_bias_update_rate=0"}};
  for_each_layout([&](World& world, const Overrides& layout, int number) {
    for (const Overrides& kind : {like_gpt_oss(), like_deepseek()}) {
      const Overrides model = kind + variants[number++ % variants.size()] + Overrides{"run.bitwise=true"};
      SCOPED_TRACE(testing::PrintToString(model));
      Rig one(model);
      Rig many(model + layout, &world, std::make_unique<PoisonedBackend>());
      expect_the_same_steps(many, one, {1, 3});
    }
  });
}

/// One expert gets every token, so the others are empty, and so are all expert ranks but the first.
TEST(Experts, AllTokensOnOneExpertTrainRightlyInThePlannedMemory) {
  for_each_layout([](World& world, const Overrides& layout, int number) {
    const Overrides model =
        plain_mixture() +
        Overrides{"model.moe_router_topk=1", "model.moe_router_pre_softmax=true", "model.add_mlp_bias=true"} +
        (number % 2 == 0 ? Overrides() : Overrides{"run.bitwise=true", "run.precision=bf16"});
    for (const bool is_poisoned : {false, true}) {
      Rig one(model);
      Rig many(model + layout, &world, is_poisoned ? std::make_unique<PoisonedBackend>() : make_cpu_backend(1));
      for (Rig* rig : {&one, &many}) level_the_routers(*rig);
      if (number % 2 == 0) {
        expect_one_ranks_steps(many, one);
      } else {
        expect_the_same_steps(many, one, {1, 3});
      }
      if (is_poisoned) continue;
      const MemoryStats planned = dry_run(many.config(), world, many.backend());
      EXPECT_EQ(many.backend().memory_stats().max_allocated, planned.max_allocated);
      EXPECT_EQ(many.backend().memory_stats().max_reserved, planned.max_reserved);
    }
  });
}

TEST(Experts, CountOnceInTheMonitors) {
  const Overrides lora = {"lora.rank=2", "lora.targets=all-linear,experts.gate_up_proj,experts.down_proj"};
  for_each_layout([&](World& world, const Overrides& layout, int number) {
    const Overrides model = number % 3 == 0   ? like_gpt_oss()
                            : number % 3 == 1 ? like_deepseek()
                                              : plain_mixture() + lora;
    Rig many(model + layout, &world);
    expect_one_ranks_statistics(many, model);
  });
}

TEST(Experts, ResumeOnAnotherExpertSizeWithTheirBiases) {
  const Overrides model = like_deepseek() + Overrides{"run.bitwise=true"};
  on_ranks(4, [&](World& world) {
    const TemporaryFolder folder;
    const std::string run = from_first_rank(world, [&] { return folder.path("run"); });
    Rig one(model);
    Rig before(model + Overrides{"parallel.expert=4"}, &world);
    expect_the_same_steps(before, one, {1, 3});
    before.save(run, false);
    Rig after(model + Overrides{"parallel.expert=2", "parallel.zero_stage=1"}, &world);
    after.load(run);
    EXPECT_NE(after.trainer().named_state().at(balancing_bias_name(1)), std::vector<double>(12));
    expect_the_same_steps(after, one, {3, 4});
    world.barrier();
  });
}

TEST(Experts, AnEvaluationWithAnIdleReplicaEnds) {
  on_ranks(2, [](World& world) {
    Rig one(plain_mixture());
    Rig many(plain_mixture() + Overrides{"parallel.expert=2"}, &world);
    const std::vector<double> sample = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    EXPECT_TRUE(
        within(many.evaluate(many.batches_of(sample)).sums.loss, one.evaluate(one.batches_of(sample)).sums.loss, 1e-6));
  });
}

TEST(Experts, TheHostWaitsOnceForEachExchangeOfAForwardPass) {
  on_ranks(2, [](World& world) {
    for (const int ranks : {1, 2}) {
      auto backend = std::make_unique<PoisonedBackend>();
      const PoisonedBackend& device = *backend;
      Rig rig(plain_mixture() + Overrides{fmt::format("parallel.expert={}", ranks), "training.micro_batch_size=2",
                                          "training.recompute=full"},
              &world, std::move(backend));
      rig.step(1);
      constexpr int kLayersTimesMicrobatches = 2 * 3;
      EXPECT_EQ(device.downloads, 2 + (ranks > 1 ? kLayersTimesMicrobatches : 0));
    }
  });
}

TEST(Experts, VerifyReplaysTheRoutingAndCountsTheFlips) {
  const Overrides model =
      like_deepseek() + Overrides{"run.precision=bf16", "data.seq_length=64", "model.init_method_std=0.05"};
  on_ranks(2, [&](World& world) {
    Rig one(model);
    Rig many(model + Overrides{"parallel.tensor=2", "parallel.expert=2", "training.recompute=full"}, &world);
    const StepComparison result =
        compare_step({&many.trainer(), many.batches(1)}, {world.rank() == 0 ? &one.trainer() : nullptr, one.batches(1)},
                     1, true, world);
    EXPECT_GT(result.flips, 0);
    for (const Difference& difference : result.differences) EXPECT_LT(difference.error, 3e-2) << difference.name;
  });
}

}  // namespace
}  // namespace lockstep::test
