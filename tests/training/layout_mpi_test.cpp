// The promise itself: on real MPI ranks, every layout trains as one rank does.
#include <cmath>

#include "core/error.h"
#include "tests/support/mpi_main.h"
#include "tests/support/oracle.h"
#include "training/plan/dry_run.h"

namespace lockstep::test {
namespace {

struct Layout {
  int tensor;
  int pipeline;
  int data;

  int ranks() const { return tensor * pipeline * data; }
  Overrides overrides() const {
    return {fmt::format("parallel.tensor={}", tensor), fmt::format("parallel.pipeline={}", pipeline),
            "parallel.ddp_bucket_size=1000"};
  }
  friend std::ostream& operator<<(std::ostream& out, const Layout& layout) {
    return out << "t" << layout.tensor << "_p" << layout.pipeline << "_d" << layout.data;
  }
};

Overrides gpt2() { return {"model.family=gpt2", "model.num_key_value_heads=8"}; }
Overrides dropout() { return {"model.hidden_dropout=0.2", "model.attention_dropout=0.3"}; }
Overrides packed() {
  return {"data.reset_position_ids=true", "data.reset_attention_mask=true", "data.eod_mask_loss=true"};
}

/// `model` applies to both sides, and `layout` to the parallel one alone.
void expect_one_ranks_training(World& world, const Overrides& model, const Overrides& layout) {
  SCOPED_TRACE(testing::PrintToString(model + layout));
  Rig one(model);
  Rig many(model + layout, &world);
  EXPECT_TRUE(many.weights() == one.weights()) << "the initial weights differ";
  EXPECT_EQ(many.count_parameters(), one.count_parameters());

  const BatchTotals one_totals = one.trainer().compute_gradients(one.batches(1), 1);
  const BatchTotals many_totals = many.trainer().compute_gradients(many.batches(1), 1);
  EXPECT_TRUE(within(many.gradients(), one.gradients(), 1e-5));
  const StepResult expected = one.trainer().apply_update(one_totals, 1);
  const StepResult actual = many.trainer().apply_update(many_totals, 1);
  EXPECT_GT(expected.grad_norm, one.config().optimizer.clipping.max_norm) << "clipping must be active";
  EXPECT_TRUE(within(actual.loss, expected.loss, 1e-5));
  EXPECT_TRUE(within(actual.grad_norm, expected.grad_norm, 1e-5));
  EXPECT_TRUE(within(actual.param_norm, expected.param_norm, 1e-5));

  for (int64_t step = 2; step <= 10; ++step) EXPECT_TRUE(within(many.step(step).loss, one.step(step).loss, 1e-5));
  many.weights();  // all copies must still have the same bits
}

class LayoutTest : public testing::TestWithParam<Layout> {
 protected:
  static void on_layout(FunctionRef<void(World&, const Overrides&)> test) {
    on_ranks(GetParam().ranks(), [&](World& world) { test(world, GetParam().overrides()); });
  }
};

INSTANTIATE_TEST_SUITE_P(Layouts, LayoutTest,
                         testing::Values(Layout{1, 1, 1}, Layout{2, 1, 1}, Layout{1, 2, 1}, Layout{1, 1, 2},
                                         Layout{2, 2, 1}, Layout{2, 1, 2}, Layout{1, 2, 2}, Layout{2, 2, 2},
                                         Layout{1, 3, 1}, Layout{4, 1, 1}, Layout{1, 1, 3}, Layout{4, 2, 1},
                                         Layout{1, 3, 2}, Layout{2, 1, 3}),
                         testing::PrintToStringParamName());

TEST_P(LayoutTest, TrainsAsOneRankDoes) {
  on_layout([](World& world, const Overrides& layout) {
    expect_one_ranks_training(world, gpt2(), layout);
    expect_one_ranks_training(world, {}, layout + Overrides{"parallel.schedule=gpipe", "training.micro_batch_size=2"});
    expect_one_ranks_training(world, gpt2() + dropout() + packed() + Overrides{"optimizer.clip_norm_type=inf"}, layout);
    expect_one_ranks_training(
        world,
        dropout() + packed() +
            Overrides{"model.add_qkv_bias=true", "model.rotary_percent=0.5", "optimizer.clip_norm_type=3",
                      "model.untie_embeddings_and_output_weights=false"},
        layout + Overrides{"training.micro_batch_size=1"});
  });
}

TEST_P(LayoutTest, RepeatsBitForBit) {
  on_layout([](World& world, const Overrides& layout) {
    for (const char* precision : {"run.precision=fp32", "run.precision=bf16"}) {
      const auto train = [&] {
        Rig rig(gpt2() + dropout() + layout + Overrides{precision}, &world);
        for (int64_t step = 1; step <= 3; ++step) rig.step(step);
        return rig.weights();
      };
      EXPECT_TRUE(train() == train());
    }
  });
}

TEST_P(LayoutTest, CountsEachElementOnceInTheNorms) {
  on_layout([](World& world, const Overrides& layout) {
    Rig rig(layout + Overrides{"model.untie_embeddings_and_output_weights=false"}, &world);
    NamedTensors gradients = rig.gradients();
    gradients["model.layers.3.mlp.down_proj.weight"].back() = 3;  // sharded
    gradients["model.norm.weight"][5] = -4;                       // on every tensor rank
    gradients["model.embed_tokens.weight"][1] = 12;               // on two stages
    gradients["model.layers.0.self_attn.k_proj.weight"][0] = 84;  // on two of four tensor ranks
    rig.set_gradients(gradients);
    const StepResult result = rig.trainer().apply_update({.targets = 1}, 1);
    EXPECT_TRUE(within(result.grad_norm, 85, 1e-7));
    EXPECT_EQ(result.num_zeros, rig.count_parameters() - 4);
  });
}

TEST_P(LayoutTest, ANanOnOneRankSkipsTheStepOnAll) {
  on_layout([](World& world, const Overrides& layout) {
    Rig rig(layout, &world);
    Rig untroubled(layout, &world);
    const BatchTotals totals = rig.trainer().compute_gradients(rig.batches(5), 1);
    NamedTensors gradients = rig.gradients();
    gradients["model.layers.3.mlp.up_proj.weight"].back() = NAN;
    rig.set_gradients(gradients);
    EXPECT_FALSE(rig.trainer().apply_update(totals, 1).applied);
    rig.step(2);
    untroubled.step(2);
    EXPECT_TRUE(rig.weights() == untroubled.weights()) << "the skipped step left a trace";
  });
}

TEST_P(LayoutTest, PaddingNeverEntersTheLoss) {
  on_layout([](World& world, const Overrides& layout) {
    Rig rig(layout + Overrides{"model.vocab_size=10"}, &world);
    rig.set_weights({{"lm_head.weight", std::vector<double>(240)}});
    EXPECT_NEAR(rig.step(1).loss, 2.302585, 1e-6);
  });
}

TEST_P(LayoutTest, RanksWithoutTargetsOrSamplesStillJoin) {
  on_layout([](World& world, const Overrides& layout) {
    Rig one(packed());
    Rig many(packed() + layout, &world);
    std::vector<double> samples(132, 0);  // all ends of documents, so all masked, but for three targets
    samples[0] = samples[1] = samples[12] = 5;
    const auto gradients = [&](Rig& rig) {
      EXPECT_EQ(rig.trainer().compute_gradients(rig.batches_of(samples), 1).targets, 3);
      return rig.gradients();
    };
    EXPECT_TRUE(within(gradients(many), gradients(one), 1e-5));

    std::vector<double> five(55);
    for (size_t i = 0; i < five.size(); ++i) five[i] = static_cast<double>(1 + i % 17);
    const LossTotal loss = many.evaluate(many.batches_of(five));
    EXPECT_EQ(loss.targets, 50);
    EXPECT_TRUE(within(loss.sums.loss, one.evaluate(one.batches_of(five)).sums.loss, 1e-5));
    EXPECT_TRUE(within(many.decode({1, 2, 0, 18, 7}), one.decode({1, 2, 0, 18, 7}), 1e-5));
  });
}

TEST_P(LayoutTest, TheDryRunPredictsTheMemoryAndLaterStepsNeedNoMore) {
  on_layout([](World& world, const Overrides& layout) {
    for (const Overrides& variant :
         {Overrides{"parallel.schedule=gpipe"}, dropout() + Overrides{"run.precision=bf16"}}) {
      Rig rig(layout + variant + Overrides{"data.seq_length=100", "training.micro_batch_size=1"}, &world);
      const MemoryStats predicted = dry_run(rig.config(), world, rig.backend());
      for (int64_t step = 1; step <= 3; ++step) {
        rig.step(step);
        EXPECT_TRUE(rig.backend().memory_stats() == predicted) << "after step " << step;
      }
    }
  });
}

TEST(TensorChunks, KeepTheTrainingOfOneRank) {
  on_ranks(4, [](World& world) {
    const Overrides chunks = {"parallel.tensor=2", "parallel.tensor_chunks=3"};
    const Overrides sequence = chunks + Overrides{"parallel.sequence_parallel=true"};
    const Overrides adapters = {"lora.rank=3", "lora.dropout=0.2", "lora.targets=all-linear,lm_head"};
    expect_one_ranks_training(world, gpt2() + dropout() + packed(), sequence + Overrides{"parallel.context=2"});
    expect_one_ranks_training(world, gpt2() + Overrides{"model.ffn_hidden_size=48"},
                              sequence + Overrides{"run.gelu_epilogue=true"});
    expect_one_ranks_training(world, dropout() + adapters, chunks);
    expect_one_ranks_training(world, dropout() + adapters,
                              sequence + Overrides{"parallel.pipeline=2", "parallel.schedule=zero_bubble"});
  });
}

TEST(Zero, TheNormHasRoomForEveryKindOfUnit) {
  const Overrides model = gpt2() + Overrides{"model.untie_embeddings_and_output_weights=true", "lora.rank=2",
                                             "lora.targets=wte,c_attn", "lora.modules_to_save=lm_head"};
  on_ranks(2, [&](World& world) { expect_one_ranks_training(world, model, {"parallel.zero_stage=1"}); });
}

TEST(Fp8, TheDryRunPredictsTheCopiesOfWeightsAndInputs) {
  on_ranks(4, [](World& world) {
    const Overrides fp8 = {"run.precision=fp8", "data.seq_length=100", "training.micro_batch_size=1"};
    for (const Overrides& variant : {Overrides{"parallel.pipeline=2", "parallel.schedule=zero_bubble"},
                                     Overrides{"parallel.zero_stage=3", "fp8.recipe=tensorwise"},
                                     Overrides{"parallel.tensor=4", "parallel.sequence_parallel=true",
                                               "parallel.tensor_chunks=5", "lora.rank=2"}}) {
      Rig rig(fp8 + variant, &world);
      const MemoryStats predicted = dry_run(rig.config(), world, rig.backend());
      for (int64_t step = 1; step <= 2; ++step) {
        rig.step(step);
        EXPECT_TRUE(rig.backend().memory_stats() == predicted) << variant[0] << ", after step " << step;
      }
    }
  });
}

TEST(TensorChunks, ChangeNoCastOfDelayedFp8) {
  on_ranks(2, [](World& world) {
    for (const char* sequence : {"parallel.sequence_parallel=false", "parallel.sequence_parallel=true"}) {
      const auto gradients = [&](const char* chunks) {
        Rig rig(gpt2() + dropout() +
                    Overrides{"run.precision=fp8", "optimizer.lr=0", "parallel.tensor=2", sequence, chunks},
                &world);
        rig.step(1);
        rig.trainer().compute_gradients(rig.batches(2), 2);
        return rig.gradients();
      };
      // A sum of two terms has no order, so only the fp32 sums over a rank's tokens can differ.
      EXPECT_TRUE(within(gradients("parallel.tensor_chunks=4"), gradients("parallel.tensor_chunks=1"), 1e-5));
    }
  });
}

TEST(Pipeline, AnyStageAndMicrobatchCountWorks) {
  for (int stages = 2; stages <= 8; ++stages) {
    on_ranks(stages, [&](World& world) {
      for (int microbatches = 1; microbatches <= 9; ++microbatches) {
        const Overrides model =
            gpt2() + Overrides{"model.num_layers=5", fmt::format("training.global_batch_size={}", microbatches)};
        Rig one(model);
        Rig many(model + Layout{1, stages, 1}.overrides() + Overrides{"training.micro_batch_size=1"}, &world);
        for (Rig* rig : {&one, &many}) rig->trainer().compute_gradients(rig->batches(1), 1);
        EXPECT_TRUE(within(many.gradients(), one.gradients(), 1e-5))
            << stages << " stages, " << microbatches << " microbatches";
      }
    });
  }
}

TEST(Oracle, EightRanksMatchPyTorch) {
  on_ranks(8, [](World& world) {
    for (const char* name : kOracleCases) {
      for (const char* precision : {"run.precision=fp32", "run.precision=bf16"}) {
        expect_pytorch_results(name, Layout{2, 2, 2}.overrides() + Overrides{precision}, &world, nullptr);
      }
    }
  });
}

}  // namespace
}  // namespace lockstep::test
