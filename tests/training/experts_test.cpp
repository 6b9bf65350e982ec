// A mixture of experts on one rank: what its losses count, its bias, its keys, and how its health is told.
#include <numeric>

#include "core/cpu/cpu_backend.h"
#include "data/masks.h"
#include "model/derived_weights.h"
#include "tests/support/files.h"
#include "tests/support/mixtures.h"
#include "tests/support/same_bits.h"
#include "training/flops_counter.h"
#include "training/monitors/routing.h"
#include "training/weights/loading.h"

namespace lockstep::test {
namespace {

TEST(AMixture, CountsNeitherPaddingNorDummies) {
  const std::vector<int32_t> tokens = {5, 9, 2, 7, 7, 3, 1, 1, 1, 1};
  const auto step_on = [&](int64_t length, bool has_a_dummy) {
    Rig rig(plain_mixture() + Overrides{fmt::format("data.seq_length={}", length)});
    std::vector<int32_t> labels = {Batch::kNoTarget, Batch::kNoTarget, 7, 7, 3, 4};  // a prompt counts
    labels.resize(length, Batch::kNoTarget);
    Batch batch{.seq_length = length};
    append_sample(batch, std::span(tokens).first(length), labels, {}, std::vector<int64_t>{6});
    if (has_a_dummy) append_dummy(batch, {});
    const BatchTotals totals = rig.trainer().compute_gradients({&batch, 1}, 1);
    const NamedTensors gradients = rig.gradients();
    return std::pair(gradients, rig.trainer().apply_update(totals, 1).routing);
  };
  const auto [expected, exact] = step_on(6, false);
  const auto [gradients, padded] = step_on(10, true);
  EXPECT_TRUE(within(gradients, expected, 1e-5));
  EXPECT_TRUE(within(padded.balance_loss, exact.balance_loss, 1e-6));
  EXPECT_TRUE(within(padded.z_loss, exact.z_loss, 1e-6));
  EXPECT_EQ(padded.loads, exact.loads);
  EXPECT_EQ(std::accumulate(exact.loads[0].begin(), exact.loads[0].end(), int64_t{0}), 6 * 2);
}

TEST(AMixture, MovesItsBiasOnceForEachUpdateAndNeverForAnEvaluationOrASkippedStep) {
  Rig rig(like_deepseek() + Overrides{"training.recompute=full"});
  const std::vector<float>& bias = rig.trainer().parameters().buffers().at(balancing_bias_name(1)).values;
  rig.evaluate(rig.batches(2));
  const std::vector<int64_t> loads = rig.step(1).routing.loads[1];
  std::vector<float> expected(loads.size());
  constexpr int64_t kMean = 12 * 10 * 3 / 12;
  std::ranges::transform(loads, expected.begin(), [](int64_t load) {
    return load == kMean ? 0 : load < kMean ? 0.05F : -0.05F;
  });
  EXPECT_EQ(std::accumulate(loads.begin(), loads.end(), int64_t{0}), 12 * kMean);
  EXPECT_EQ(bias, expected);

  const BatchTotals totals = rig.trainer().compute_gradients(rig.batches(2), 2);
  rig.set_gradients({{"model.norm.weight", std::vector<double>(24, NAN)}});
  EXPECT_FALSE(rig.trainer().apply_update(totals, 2).applied);
  EXPECT_EQ(bias, expected);
}

TEST(AMixture, AnExpertWithoutTokensStillDecays) {
  Rig rig(plain_mixture() + Overrides{"optimizer.weight_decay=0.5"});
  rig.set_weights({{"model.layers.0.mlp.gate.weight", std::vector<double>(12 * 24)}});
  const char* name = "model.layers.0.mlp.experts.down_proj.weight";
  const double before = rig.weights().at(name).back();
  EXPECT_EQ(rig.step(1).routing.loads[0].back(), 0);
  EXPECT_TRUE(within(rig.weights().at(name).back(), before * (1 - 0.01 * 0.5), 1e-6));
}

TEST(AMixture, HasTheSameBitsOnAnyNumberOfThreads) {
  const Overrides model = plain_mixture() + Overrides{"model.num_experts=32", "model.hidden_size=64",
                                                      "data.seq_length=64", "run.precision=bf16"};
  for (const char* mode : {"run.bitwise=false", "run.bitwise=true"}) {
    Rig one(model + Overrides{mode});
    Rig three(model + Overrides{mode}, nullptr, make_cpu_backend(3));
    expect_the_same_steps(three, one, {1, 2});
  }
}

TEST(AMixture, UpcycledStartsAsItsDenseModel) {
  for (const char* activation : {"model.swiglu=true", "model.swiglu=false"}) {
    const Overrides model = {"model.num_layers=3", "model.add_mlp_bias=true", activation};
    Rig dense(model);
    Rig sparse(model + Overrides{"model.num_experts=5", "model.moe_layer_freq=2",
                                 "model.moe_shared_expert_intermediate_size=8", "run.seed=9"});
    const std::shared_ptr<const WeightSource> base =
        drawn_weights(dense.config().model, init_key(1234), make_cpu_backend(1));
    load_weights(*starting_weights(base, sparse.config().model, init_key(9), make_cpu_backend(1)),
                 sparse.trainer().parameters(), sparse.world());
    EXPECT_TRUE(within(sparse.decode({3, 1, 4, 1, 5}), dense.decode({3, 1, 4, 1, 5}), 1e-5));
  }
}

TEST(AMixture, CountsTheFlopsOfItsActiveParameters) {
  const Config sparse = resolved_config(plain_mixture(), 1);
  const Config twin = resolved_config({"model.num_layers=2", "model.ffn_hidden_size=80"}, 1);
  constexpr int64_t kRouters = 2 * 12 * 24;
  EXPECT_EQ(inventory_of(sparse.model).active_parameters, inventory_of(twin.model).model_parameters + kRouters);
  const auto flops_of = [](const Config& config) {
    return FlopsCounter(config).flops(FlopsCounter(config).full_batch(), FlopsConvention::model);
  };
  EXPECT_EQ(flops_of(sparse), flops_of(twin) + 6 * 120 * kRouters);
}

TEST(AMixture, IsRefusedWithTheValuesThatWouldDo) {
  const auto refuses = [](const Overrides& keys, int ranks, const std::string& message) {
    return is_refused([&] { resolved_config(plain_mixture() + keys, ranks); }, message);
  };
  EXPECT_TRUE(refuses({"parallel.expert=5"}, 6, "1, 2, 3 or 6 would work"));
  EXPECT_TRUE(refuses({"parallel.expert=4", "parallel.pipeline=2"}, 4, "1 or 2 would work"));
  EXPECT_TRUE(refuses({"model.moe_router_topk=13"}, 1, "1 to 12 would work"));
  EXPECT_TRUE(refuses({"model.moe_router_num_groups=5"}, 1, "1, 2, 3, 4, 6 or 12 would"));
  EXPECT_TRUE(refuses({"model.moe_router_num_groups=6", "model.moe_router_topk=3"}, 1, "2 to 6 would work"));
  EXPECT_TRUE(refuses({"model.moe_layer_freq=0,0,1"}, 1, "none of the 2 layers"));
  EXPECT_TRUE(refuses({"model.moe_ffn_hidden_size=8"}, 1, "model.ffn_hidden_size applies only"));
  EXPECT_TRUE(refuses({"model.moe_input_jitter_eps=0.1"}, 1, "no jitter"));
  EXPECT_TRUE(refuses({"model.moe_expert_capacity_factor=1"}, 1, "drops no token"));
  EXPECT_TRUE(refuses({"model.moe_router_load_balancing_type=sinkhorn"}, 1, "Sinkhorn"));
  EXPECT_TRUE(refuses({"lora.rank=2", "lora.targets=down_proj"}, 1, "experts.down_proj"));
  EXPECT_TRUE(is_refused([] { resolved_config({"parallel.expert=2"}, 2); }, "only with model.num_experts"));
}

TEST(AMixture, TellsItsLoadsAndACollapse) {
  RoutingTotals routing{.loads = {{}, {50, 0, 150, 200}}};
  EXPECT_EQ(find_number(routing_metrics(routing), "expert_load_max_over_mean"), 2);
  EXPECT_EQ(find_number(routing_metrics(routing), "dead_experts"), 1);
  EXPECT_EQ(std::get<std::string>(expert_load_metric(routing).value), "1:50,0,150,200");
  EXPECT_FALSE(find_collapse(routing, 2));
  routing.loads[1] = {10, 0, 190, 200};
  EXPECT_TRUE(contains(find_collapse(routing, 2).value_or(""), "layer 1 has collapsed: 2 of its 4 experts got 97%"));
  routing.loads[1] = {0, 0, 9, 9};
  EXPECT_FALSE(find_collapse(routing, 2)) << "so few tokens say nothing";
}

}  // namespace
}  // namespace lockstep::test
