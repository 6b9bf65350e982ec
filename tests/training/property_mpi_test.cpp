// Models and layouts drawn from everything that there is, on up to 16 ranks, against one rank.
// LOCKSTEP_DRAWS and LOCKSTEP_FIRST_DRAW choose which; tools/dev/layout-soak sets them.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <random>

#include "core/error.h"
#include "core/system/host.h"
#include "tests/support/files.h"
#include "tests/support/mpi_main.h"
#include "tests/support/rig.h"
#include "tests/support/same_bits.h"
#include "training/plan/dry_run.h"

namespace lockstep::test {
namespace {

constexpr int kMostRanks = 16;

struct Draw {
  Overrides model;   ///< for both sides
  Overrides layout;  ///< for the parallel one
  int ranks = 0;
};

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}

  int among(std::initializer_list<int> values) { return *(values.begin() + below(values.size())); }
  size_t below(size_t limit) { return random_() % limit; }
  std::string set(const char* key, std::initializer_list<const char*> values) {
    return fmt::format("{}={}", key, *(values.begin() + below(values.size())));
  }
  std::string flag(const char* key) { return set(key, {"false", "true"}); }

 private:
  std::mt19937 random_;
};

Overrides draw_model(Dice& dice) {
  Overrides model = {dice.set("model.family", {"gpt2", "llama"}),
                     dice.set("model.hidden_size", {"12", "24", "40"}),
                     dice.set("model.num_attention_heads", {"4", "8", "12"}),
                     dice.set("model.num_key_value_heads", {"1", "2", "4", "null"}),
                     dice.set("model.kv_channels", {"4", "6"}),
                     dice.set("model.ffn_hidden_size", {"12", "48"}),
                     dice.set("model.vocab_size", {"5", "19", "70"}),
                     dice.set("model.make_vocab_size_divisible_by", {"1", "8"}),
                     dice.set("model.hidden_dropout", {"0", "0.2"}),
                     dice.set("model.attention_dropout", {"0", "0.2"}),
                     dice.set("data.seq_length", {"6", "8", "9", "12"}),
                     dice.set("optimizer.clip_norm_type", {"1", "2", "3.5", "inf"})};
  for (const char* key : {"model.add_bias_linear", "model.add_qkv_bias", "model.untie_embeddings_and_output_weights",
                          "data.reset_position_ids", "data.reset_attention_mask", "data.eod_mask_loss",
                          "model.qk_layernorm", "model.add_mlp_bias"}) {
    model.push_back(dice.flag(key));
  }
  const bool is_gpt2 = model[0].ends_with("gpt2");
  // A norm of only four values is sometimes so steep that two orders of summation differ by more than the tolerance.
  if (std::ranges::count(model, "model.qk_layernorm=true") > 0)
    model = model + Overrides{"model.kv_channels=12", dice.flag("model.qk_layernorm_across_heads")};
  model.push_back(dice.set("model.sliding_window", {"0", "0", "3"}));
  if (model.back().ends_with("3")) model.push_back(dice.set("model.window_attn_skip_freq", {"null", "2"}));
  model.push_back(dice.set("model.padding_idx", {"-1", "3"}));
  if (dice.below(2) == 0)
    model.push_back(
        dice.set(std::array{"model.squared_relu", "model.geglu", "model.exact_gelu"}[dice.below(3)], {"true"}));
  if (dice.below(2) == 0) {
    model = model + Overrides{dice.set("model.norm_placement", {"pre", "post", "both"}),
                              dice.flag("model.parallel_residual"), dice.flag("model.layernorm_zero_centered_gamma"),
                              dice.set("model.attn_logit_softcapping", {"0", "0.5"}),
                              dice.set("model.final_logit_softcapping", {"0", "0.5"})};
    // With norms after the branches and the usual large weights, layers amplify rounding beyond the tolerance.
    if (std::ranges::count(model, "model.norm_placement=pre") == 0) model.emplace_back("model.init_method_std=0.05");
    if (!is_gpt2)
      model = model + Overrides{dice.set("model.no_rope_freq", {"null", "2"}),
                                dice.set("model.rotary_base_local", {"null", "10"})};
  }
  if (dice.below(3) == 0) {
    model = model + Overrides{"model.embedding_multiplier=3", "model.residual_multiplier=0.4",
                              "model.attention_multiplier=0.25", "model.logits_scaling=2"};
  }
  if (dice.below(3) > 0) return model;
  // The last two leave most stages with nothing to train.
  const char* one = is_gpt2 ? "0.attn.c_attn,0.mlp.c_proj" : "0.self_attn.v_proj,0.mlp.down_proj";

  model = model + Overrides{dice.set("lora.rank", {"1", "3"}), dice.set("lora.alpha", {"null", "5"}),
                            dice.set("lora.dropout", {"0", "0.2"}),
                            dice.set("lora.targets", {"all-linear", "all-linear,lm_head", "lm_head", one,
                                                      is_gpt2 ? "wte,c_attn" : "embed_tokens,v_proj"})};
  if (model.back().ends_with("all-linear"))
    model.push_back(dice.set("lora.modules_to_save", {"null", "lm_head", is_gpt2 ? "wte,ln_f" : "embed_tokens,norm"}));
  return model;
}

Draw draw_any(Dice& dice) {
  const int tensor = dice.among({1, 1, 2, 2, 3, 4});
  const int pipeline = dice.among({1, 1, 2, 2, 3, 4});
  const int context = dice.among({1, 1, 2, 2, 3, 4});
  const int data = dice.among({1, 2, 2, 3, 4});
  const int layers = dice.among({1, 2, 3, 5, 8});
  const int micro = dice.among({1, 2, 4});
  Draw draw{draw_model(dice),
            {fmt::format("parallel.tensor={}", tensor), fmt::format("parallel.pipeline={}", pipeline),
             fmt::format("parallel.context={}", context), fmt::format("training.micro_batch_size={}", micro),
             dice.flag("parallel.sequence_parallel"), dice.set("parallel.zero_stage", {"0", "1", "2", "3"}),
             dice.set("parallel.ddp_bucket_size", {"null", "null", "500"}),
             dice.set("parallel.schedule", {"1f1b", "gpipe", "interleaved", "zero_bubble"})},
            tensor * pipeline * context * data};
  const int chunks = draw.layout.back().ends_with("interleaved") && pipeline > 1 ? dice.among({2, 3}) : 1;
  draw.layout.push_back(fmt::format("parallel.virtual_stages={}", chunks));
  if (dice.below(4) == 0) {
    std::vector<int> counts(pipeline * chunks);
    for (int layer = 0; layer < layers; ++layer) ++counts[dice.below(counts.size())];
    std::string list = "parallel.stage_layers=[";
    for (const int count : counts) list += std::to_string(count) + ",";
    draw.layout.push_back(list + "]");
  }
  draw.model.push_back(fmt::format("model.num_layers={}", layers));
  draw.model.push_back(fmt::format("training.global_batch_size={}", data * micro * dice.among({1, 2, 3, 4, 5})));
  return draw;
}

void add_experts(Dice& dice, Draw& draw) {
  draw.model = draw.model + Overrides{dice.set("model.num_experts", {"4", "12"}),
                                      dice.set("model.moe_router_topk", {"2", "3"}),
                                      dice.set("model.moe_router_score_function", {"softmax", "sigmoid"}),
                                      dice.flag("model.moe_router_pre_softmax"),
                                      dice.set("model.moe_layer_freq", {"1", "2"}),
                                      dice.set("model.moe_shared_expert_intermediate_size", {"0", "12"}),
                                      dice.set("model.moe_aux_loss_coeff", {"0", "0.1"}),
                                      dice.set("model.moe_z_loss_coeff", {"0", "0.01"}),
                                      dice.set("model.moe_router_bias_update_rate", {"0", "0.05"}),
                                      dice.set("model.softmax_type", {"vanilla", "learnable"})};
  draw.layout.push_back(dice.set("parallel.expert", {"1", "2", "2", "3", "4"}));
}

Draw draw_valid(Dice& dice, bool has_experts) {
  while (true) {
    Draw draw = draw_any(dice);
    if (has_experts) add_experts(dice, draw);
    try {
      resolved_config(draw.model + draw.layout, draw.ranks);
      if (draw.ranks <= kMostRanks) return draw;
    } catch (const InputError&) {
      continue;  // it does not divide
    }
  }
}

/// Adds each of Muon, a z-loss and groups if it suits the draw, which under LoRA it may not.
void add_optimizer_options(Dice& dice, Draw& draw) {
  for (const std::string& key :
       {std::string("optimizer.type=muon"), dice.set("training.logit_z_loss", {"0", "0.01"}),
        dice.set("optimizer.groups",
                 {"null", "[{match: [layers.0., embed], frozen: true}]",
                  "[{match: v_proj, frozen: true}, {match: [mlp, norm], lr_scale: 2, weight_decay: 1}]"})}) {
    try {
      resolved_config(draw.model + draw.layout + Overrides{key}, draw.ranks);
      draw.model.push_back(key);
    } catch (const InputError&) {
      continue;
    }
  }
}

/// Makes the objective DPO or distillation, if the draw allows it.
void add_an_objective(Dice& dice, Draw& draw) {
  const Overrides dpo = {"training.objective=dpo",
                         dice.set("dpo.loss_type", {"sigmoid", "ipo"}),
                         "dpo.beta=0.5",
                         "data.reset_position_ids=null",
                         "data.reset_attention_mask=null",
                         "data.eod_mask_loss=null"};
  const Overrides distill = {"training.objective=distill", dice.set("distill.teacher", {"dense", "capped", "mixture"}),
                             dice.set("distill.temperature", {"1", "3"})};
  for (const Overrides& keys : {dice.below(2) == 0 ? distill : dpo, dpo}) {
    try {
      resolved_config(draw.model + draw.layout + keys, draw.ranks);
      draw.model = draw.model + keys;
      return;
    } catch (const InputError&) {
      continue;  // the teacher's heads do not divide
    }
  }
}

/// A plan is for the longest pairs.
bool has_the_planned_memory(Rig& rig, const MemoryStats& planned) {
  const MemoryStats& actual = rig.backend().memory_stats();
  return rig.config().is_dpo() ? actual.max_allocated <= planned.max_allocated : actual == planned;
}

void expect_one_ranks_training(World& world, Draw draw, const Overrides& recompute) {
  // Muon would magnify the last bit of the clip factor. The bitwise run below clips.
  if (std::ranges::count(draw.model, "optimizer.type=muon") > 0) draw.model.emplace_back("optimizer.clip_grad=0");
  Rig one(draw.model);
  Rig many(draw.model + draw.layout + recompute, &world);
  const MemoryStats planned = dry_run(many.config(), world, many.backend());
  EXPECT_TRUE(many.weights() == one.weights()) << "the initial weights differ";
  for (int64_t step = 1; step <= 2; ++step) {
    const BatchTotals totals = one.trainer().compute_gradients(one.batches(step), step);
    many.trainer().compute_gradients(many.batches(step), step);
    EXPECT_TRUE(within(many.gradients(), one.gradients(), 1e-5)) << "step " << step;
    many.set_gradients(one.gradients());  // so that the update can be compared too, without Adam's amplified noise
    const StepResult expected = one.trainer().apply_update(totals, step);
    const StepResult actual = many.trainer().apply_update(totals, step);
    EXPECT_TRUE(within(actual.loss, expected.loss, 1e-5));
    for (const char* name : {"logit_z_loss", "kl_loss", "logps/chosen", "logps/rejected", "entropy"}) {
      EXPECT_TRUE(within(find_number(actual.objective_metrics, name).value_or(0),
                         find_number(expected.objective_metrics, name).value_or(0), 1e-5))
          << name;
    }
    EXPECT_TRUE(within(actual.grad_norm, expected.grad_norm, 1e-5));
    EXPECT_TRUE(within(actual.param_norm, expected.param_norm, 1e-5));
    EXPECT_EQ(actual.num_zeros, expected.num_zeros);
    EXPECT_TRUE(within(many.weights(), one.weights(), 1e-5));
    EXPECT_TRUE(has_the_planned_memory(many, planned)) << "step " << step;
  }
  // One sample, so that most replicas have none.
  std::vector<double> sample((one.config().data.seq_length + 1) * sequences_per_sample(one.config()), 3);
  sample[1] = 4;
  EXPECT_TRUE(
      within(many.evaluate(many.batches_of(sample)).sums.loss, one.evaluate(one.batches_of(sample)).sums.loss, 1e-5));
  EXPECT_TRUE(within(many.decode({1, 2, 3}), one.decode({1, 2, 3}), 1e-5));
}

/// Recompute, blocking collectives and a resume in between, against none of them.
void expect_the_same_bits(World& world, const Overrides& plain, const Overrides& recompute) {
  const TemporaryFolder own;
  const std::string folder = world.all_gather(own.path()).front();
  Rig unbroken(plain, &world);
  Rig first(plain + recompute, &world);
  Rig second(plain + Overrides{"parallel.overlap_communication=false"}, &world);
  unbroken.step(1);
  unbroken.step(2);
  first.step(1);
  first.save(folder, true);
  second.load(folder);
  second.step(2);
  EXPECT_TRUE(second.state() == unbroken.state());
  EXPECT_TRUE(second.trainer().named_state() == unbroken.trainer().named_state());
}

/// With run.bitwise: one rank's bits, also after a resume from that rank's checkpoint.
void expect_one_ranks_bits(World& world, const Overrides& model, const Overrides& layout) {
  const TemporaryFolder own;
  const std::string folder = world.all_gather(own.path()).front();
  Rig one(model);
  Rig many(model + layout, &world);
  const MemoryStats planned = dry_run(many.config(), world, many.backend());
  many.step(1);
  EXPECT_TRUE(has_the_planned_memory(many, planned));
  one.step(1);
  if (world.rank() == 0) one.save(folder, false);
  world.barrier();
  Rig resumed(model + layout, &world);
  resumed.load(folder);
  EXPECT_TRUE(resumed.state() == many.state());
  EXPECT_TRUE(resumed.trainer().named_state() == many.trainer().named_state());
  expect_the_same_steps(resumed, one, {2, 4});
}

TEST(AnyLayout, TrainsAsOneRankDoes) {
  const int first = std::stoi(environment_variable("LOCKSTEP_FIRST_DRAW").value_or("0"));
  const int count = std::stoi(environment_variable("LOCKSTEP_DRAWS").value_or("16"));
  for (int seed = first; seed < first + count; ++seed) {
    Dice dice(seed);
    Draw draw = draw_valid(dice, seed % 3 == 2);
    const Overrides recompute = {dice.set("training.recompute", {"selective", "full"}),
                                 dice.set("training.recompute_num_layers", {"null", "1"})};
    const Overrides precision = {dice.set("run.precision", {"fp32", "bf16", "fp16", "fp8"})};
    const std::string recipe = dice.below(2) == 0 ? "fp8.recipe=tensorwise" : dice.flag("fp8.reduce_amax");
    const Overrides option = {precision[0].ends_with("fp16")  ? "optimizer.initial_loss_scale=256"
                              : precision[0].ends_with("fp8") ? recipe
                                                              : precision[0]};
    draw.layout.push_back(dice.set("parallel.tensor_chunks", {"1", "2", "4"}));
    if (seed % 5 >= 3) add_an_objective(dice, draw);
    if (seed / 2 % 2 == 1) add_optimizer_options(dice, draw);
    SCOPED_TRACE(fmt::format("draw {} on {} ranks: {}", seed, draw.ranks,
                             fmt::join(draw.model + draw.layout + recompute + precision + option, " ")));
    on_ranks(draw.ranks, [&](World& world) {
      expect_one_ranks_training(world, draw, seed % 2 == 0 ? recompute : Overrides());
      expect_the_same_bits(world, draw.model + draw.layout + precision + option, recompute);
      const Overrides shared = option[0].starts_with("fp8.reduce_amax") ? Overrides() : option;
      expect_one_ranks_bits(world, draw.model + precision + shared + Overrides{"run.bitwise=true"},
                            draw.layout + (seed % 2 == 0 ? Overrides() : recompute));
    });
  }
}

}  // namespace
}  // namespace lockstep::test
