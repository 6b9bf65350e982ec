// What sharding must gain, and the checks that guard it.
#include <cmath>

#include "parallel/shape_world.h"
#include "parallel/sharding/weight_gatherer.h"
#include "tests/support/files.h"
#include "tests/support/mpi_main.h"
#include "tests/support/rig.h"
#include "training/commands/verification.h"

namespace lockstep::test {
namespace {

using enum MemoryCategory;

/// A rank's peak in each category, over a real step.
class Footprint {
 public:
  Footprint(const Overrides& overrides, World* world) {
    Rig rig(Overrides{"model.hidden_size=96", "model.kv_channels=12", "model.num_key_value_heads=4",
                      "model.ffn_hidden_size=256", "model.vocab_size=512", "training.global_batch_size=4"} +
                overrides,
            world);
    rig.step(1);
    stats_ = rig.backend().memory_stats();
  }
  double operator[](MemoryCategory category) const {
    return static_cast<double>(stats_.max_by_category[static_cast<size_t>(category)]);
  }

 private:
  MemoryStats stats_;
};

TEST(Memory, EachZeroStageDividesOneMoreThingByTheReplicas) {
  on_ranks(4, [](World& world) {
    for (const auto& [precision, bytes] : {std::pair("run.precision=fp32", 4), {"run.precision=bf16", 2}}) {
      const Footprint whole({precision}, &world);
      for (int stage = 1; stage <= 3; ++stage) {
        const Footprint sharded(
            {precision, "parallel.zero_stage=" + std::to_string(stage), stage == 2 ? "parallel.context=2" : precision},
            &world);
        EXPECT_TRUE(within(sharded[optimizer], whole[optimizer] / 4, 0.02));
        EXPECT_TRUE(within(sharded[gradients], whole[gradients] / (stage >= 2 ? 4 : 1), 0.02));
        EXPECT_TRUE(within(sharded[weights], whole[weights] / (stage == 3 ? 4 : 1), 0.02));
        const double layer = 96 * (96 * 3 + 256 * 3 + 2);
        EXPECT_EQ(sharded[gathered] > 0, stage == 3);
        EXPECT_LE(sharded[gathered], bytes * (2 * layer + 512 * 96));
      }
    }
  });
}

TEST(Memory, SavedActivationsFallWithTensorAndContextRanksAndWithRecompute) {
  // What four more layers add is what four layers save.
  const auto saved = [](const Overrides& layout, World* world) {
    const Overrides base =
        layout + Overrides{"data.seq_length=64", "training.micro_batch_size=4", "model.hidden_dropout=0.1"};
    return Footprint(base + Overrides{"model.num_layers=6"}, world)[activations] -
           Footprint(base + Overrides{"model.num_layers=2"}, world)[activations];
  };
  on_ranks(4, [&](World& world) {
    const double whole = saved({}, nullptr);
    EXPECT_TRUE(within(saved({"parallel.tensor=4", "parallel.sequence_parallel=true"}, &world), whole / 4, 0.02));
    EXPECT_TRUE(within(saved({"parallel.context=4"}, &world), whole / 4, 0.02));
    EXPECT_TRUE(within(saved({"parallel.tensor=2", "parallel.sequence_parallel=true", "parallel.context=2"}, &world),
                       whole / 4, 0.02));
    EXPECT_GT(saved({"parallel.tensor=4"}, &world), whole / 3);
    const double channel = 4 * 256 * sizeof(float);
    EXPECT_TRUE(within(saved({"training.recompute=full"}, nullptr), 96 * channel, 0.02));
    const auto piped = [&](const char* schedule) {
      return Footprint({"parallel.pipeline=4", "training.micro_batch_size=1", "training.recompute=full", schedule},
                       &world)[activations];
    };
    EXPECT_TRUE(within(piped("parallel.schedule=zero_bubble"), piped("parallel.schedule=1f1b"), 0.1));
    EXPECT_TRUE(within(saved({"training.recompute=selective"}, nullptr), whole - (2 * 96 + 256) * channel, 0.02));
    EXPECT_TRUE(within(saved({"training.recompute=full", "training.recompute_num_layers=1"}, nullptr), whole, 0.02));
  });
}

TEST(Zero, UpdatedWeightsAreGatheredAsTheyAreAskedForOrAllAtOnce) {
  struct CountingGroup : ShapeCommunicator {
    explicit CountingGroup(Axis place) : ShapeCommunicator(place, {}) {}
    Ticket start_all_gather(const Tensor& /*tensor*/) override { return static_cast<Ticket>(++gathers); }
    int gathers = 0;
  };
  on_ranks(2, [](World& world) {
    Rig rig({"parallel.zero_stage=1"}, &world);
    ParameterTable& table = rig.trainer().parameters();
    const auto gathers_so_far = [&](WeightGatherer::Pace pace) {
      CountingGroup replicas(world.place());
      WeightGatherer gatherer(table, {&replicas}, pace);
      std::vector<int> counts;
      gatherer.begin_pass();
      for (Unit unit = 0; unit < 2; ++unit) {
        const WeightGatherer::Lease lease(gatherer, {unit});
        gatherer.prefetch({unit + 1});
        counts.push_back(replicas.gathers);
      }
      gatherer.end_pass();
      counts.push_back(replicas.gathers);
      return counts;
    };
    using enum WeightGatherer::Pace;
    table.note_change();
    EXPECT_EQ(gathers_so_far(one_unit_ahead), (std::vector{2, 3, table.units()}));
    EXPECT_EQ(gathers_so_far(one_unit_ahead), std::vector(3, 0));
    table.note_change();
    EXPECT_EQ(gathers_so_far(all_at_once), std::vector(3, table.units()));
  });
}

TEST(Zero, AReplicaWithNothingToEvaluateStillJoinsTheGathers) {
  on_ranks(8, [](World& world) {
    Rig one;
    Rig many({"parallel.zero_stage=1", "parallel.tensor=2", "parallel.pipeline=2", "parallel.schedule=interleaved",
              "parallel.virtual_stages=2"},
             &world);
    const auto loss_after_a_step = [](Rig& rig) {
      rig.step(1);
      const std::vector<double> sample(rig.config().data.seq_length + 1, 5);
      return rig.evaluate(rig.batches_of(sample)).sums.loss;
    };
    EXPECT_TRUE(within(loss_after_a_step(many), loss_after_a_step(one), 1e-5));
    EXPECT_TRUE(within(many.step(2).loss, one.step(2).loss, 1e-5));
  });
}

TEST(Fp16, AnOverflowOnOneRankSkipsOneStepOnAllAndLeavesTheMoments) {
  on_ranks(8, [](World& world) {
    Rig rig({"run.precision=fp16", "optimizer.initial_loss_scale=256", "optimizer.hysteresis=1", "parallel.tensor=2",
             "parallel.pipeline=2", "parallel.zero_stage=2"},
            &world);
    EXPECT_TRUE(rig.step(1).applied);
    const std::vector<NamedTensors> before = rig.state();
    const BatchTotals totals = rig.trainer().compute_gradients(rig.batches(2), 2);
    NamedTensors overflowed = rig.gradients();
    overflowed["model.layers.3.mlp.up_proj.weight"].back() = INFINITY;
    rig.set_gradients(overflowed);
    const StepResult skipped = rig.trainer().apply_update(totals, 2);
    EXPECT_TRUE(skipped.scale_was_too_high && !skipped.applied);
    EXPECT_TRUE(rig.state() == before);
    const StepResult next = rig.step(3);
    EXPECT_TRUE(next.applied);
    EXPECT_EQ(next.loss_scale, 128);
  });
}

TEST(Fp8, SharedMaximaGiveEveryLayoutOneRanksScales) {
  on_ranks(8, [](World& world) {
    const Overrides model = {"run.precision=fp8", "optimizer.lr=0"};
    const Overrides layout = {"parallel.pipeline=2", "parallel.context=2", "training.recompute=full"};
    Rig one(model);
    Rig shared(model + layout, &world);
    Rig apart(model + layout + Overrides{"fp8.reduce_amax=false"}, &world);
    for (Rig* rig : {&one, &shared, &apart}) rig->step(1);
    const std::vector<double> expected = one.trainer().named_state().at("fp8.amax");
    EXPECT_TRUE(within(shared.trainer().named_state().at("fp8.amax"), expected, 1e-2));
    const NamedState state = apart.trainer().named_state();
    EXPECT_TRUE(within(state.at("fp8.amax"), expected, 1e-2));
    EXPECT_NE(state.at("fp8.amax.rank-0"), state.at("fp8.amax.rank-1"));
  });
}

/// Leaves out the sum over the tensor ranks for one gain, which sequence parallelism needs.
void plant_fault(Rig& rig) {
  for (const Parameter& parameter : rig.trainer().parameters().parameters()) {
    if (parameter.spec.name == "model.layers.1.input_layernorm.weight")
      const_cast<Copies&>(parameter.spec.copies).partial_gradients = false;
  }
}

std::string failure_of(FunctionRef<void()> work) try {
  work();
  return "none";
} catch (const AgreedError& error) {
  return error.what();
}

TEST(APlantedFault, IsNamedByVerifyAndStopsASave) {
  on_ranks(8, [](World& world) {
    for (const char* zero : {"parallel.zero_stage=0", "parallel.zero_stage=3"}) {
      const Overrides layout = {"parallel.tensor=2", "parallel.sequence_parallel=true", "parallel.pipeline=2", zero};
      const auto verdict = [&](Rig& many) {
        Rig one;
        Log log(world);
        return failure_of([&] {
          judge({compare_step({&many.trainer(), many.batches(1)},
                              {world.rank() == 0 ? &one.trainer() : nullptr, one.batches(1)}, 1, false, world)
                     .differences},
                1e-5, log);
        });
      };
      Rig sound(layout, &world);
      Rig faulty(layout, &world);
      plant_fault(faulty);
      EXPECT_EQ(verdict(sound), "none");
      EXPECT_TRUE(contains(verdict(faulty), "at step 1 the gradient of model.layers.1.input_layernorm.weight differs"));

      const TemporaryFolder own;
      const std::string folder = world.all_gather(own.path()).front();
      faulty.step(2);
      EXPECT_TRUE(
          contains(failure_of([&] { faulty.save(folder, true); }), "weights of model.layers.1.input_layernorm.weight"));
      EXPECT_TRUE(std::filesystem::is_empty(own.path()));
    }
  });
}

TEST(Replicas, OneChangedBitOnOneOfThemStopsASave) {
  on_ranks(3, [](World& world) {
    Rig rig({}, &world);
    const Tensor moment = rig.trainer().state_buffers()[1].values.at({100, 101});
    if (world.rank() == 2) upload_floats(rig.backend(), std::vector{0x1p-149F}, moment);
    EXPECT_TRUE(contains(failure_of([&] { rig.save(TemporaryFolder().path(), false); }),
                         "exp_avg of model.embed_tokens.weight[0:19,0:24] differ between ranks 0 and 2"));
  });
}

}  // namespace
}  // namespace lockstep::test
