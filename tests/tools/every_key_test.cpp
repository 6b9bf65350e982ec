// No key is accepted and ignored: each is changed in a real run, which must then show the effect that the key promises.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "core/error.h"
#include "tests/tools/program_test.h"
#include "training/config/schema.h"

namespace lockstep::test {
namespace {

/// What a user can see of a run.
struct Observation {
  int status = 0;
  std::string text;  ///< its log, the paths of its files, its fingerprints and the names of its metrics
  std::map<std::string, std::vector<double>> metrics;  ///< every value of each, in order

  bool has(const std::string& fragment) const { return text.find(fragment) != std::string::npos; }
  /// The values of all metrics whose names begin so.
  std::vector<double> series(const std::string& prefix) const {
    std::vector<double> all;
    for (const auto& [name, values] : metrics) {
      if (name.starts_with(prefix)) all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }
  double peak_memory() const { return metrics.at("memory_max_allocated_mb").back(); }
};

/// Whether a run with a changed key differs as it should from the run without. Unless it says otherwise, both succeed.
struct Effect {
  std::function<bool(const Observation& before, const Observation& after)> holds;
  int status = 0;  ///< of the run with the changed key
};

bool has_same_losses(const Observation& before, const Observation& after) {
  return std::ranges::equal(before.metrics.at("loss"), after.metrics.at("loss"),
                            [](double a, double b) { return std::abs(a - b) <= 1e-5 * a; });
}

const Effect trains_differently{[](const Observation& before, const Observation& after) {
  return after.has("finished") && after.metrics.at("loss") != before.metrics.at("loss");
}};
const Effect saves_memory{[](const Observation& before, const Observation& after) {
  return has_same_losses(before, after) && after.peak_memory() < before.peak_memory();
}};
const Effect costs_memory{
    [](const Observation& before, const Observation& after) { return saves_memory.holds(after, before); }};

Effect changes(const std::string& metric) {
  return {[=](const Observation& before, const Observation& after) {
    return !after.series(metric).empty() && after.series(metric) != before.series(metric);
  }};
}

Effect shows(const std::string& fragment) {
  return {[=](const Observation& before, const Observation& after) {
    return after.has(fragment) && !before.has(fragment);
  }};
}

/// `fragment` appears, and the training stays the same.
Effect only_shows(const std::string& fragment) {
  return {[=](const Observation& before, const Observation& after) {
    return shows(fragment).holds(before, after) && has_same_losses(before, after);
  }};
}

Effect hides(const std::string& fragment) {
  return {[=](const Observation& before, const Observation& after) { return shows(fragment).holds(after, before); }};
}

/// The run is refused or fails, with this exit status and this message.
Effect ends_with(int status, const std::string& message) { return {shows(message).holds, status}; }

struct Change {
  std::string assignment;
  Effect effect;
  std::string setting;  ///< the overrides that both runs need for the key to apply
  int ranks = 1;
};

std::vector<Change> changes_of_the_objective() {
  const std::string distil = "training.objective=distill distill.teacher=base";
  const std::string dpo = "training.objective=dpo data.train=preferences.jsonl";
  return {
      {distil, trains_differently},
      {"distill.teacher=base/checkpoints/step-00000002", trains_differently, distil},
      {"distill.temperature=2", trains_differently, distil},
      {"distill.ratio=0.9", trains_differently, distil},
      {"dpo.beta=0.5", trains_differently, dpo},
      {"dpo.loss_type=hinge", trains_differently, dpo},
      {"dpo.label_smoothing=0.1", trains_differently, dpo + " dpo.loss_type=robust"},
  };
}

std::vector<Change> changes_for_scale() {
  const std::string fp8 = "run.precision=fp8";
  const std::string fp16 = "run.precision=fp16";
  const std::string overflowing = fp16 + " optimizer.initial_loss_scale=1e9";
  const std::string larger = "data.seq_length=512 model.num_layers=3";  // so that the memory report shows it
  return {
      {"fp8.recipe=tensorwise", trains_differently, fp8},
      {"fp8.format=e4m3", trains_differently, fp8},
      {"fp8.margin=3", trains_differently, fp8},
      {"fp8.interval=2", trains_differently, fp8},
      {"fp8.amax_history_len=3", trains_differently, fp8 + " fp8.amax_compute_algo=max"},
      {"fp8.amax_compute_algo=max", trains_differently, fp8 + " fp8.amax_history_len=3"},
      {"optimizer.initial_loss_scale=8", changes("loss_scale"), fp16},
      {"optimizer.loss_scale_window=1", changes("loss_scale"), fp16 + " optimizer.initial_loss_scale=8"},
      {"optimizer.hysteresis=1", changes("loss_scale"), overflowing},
      {"optimizer.min_loss_scale=2e8", ends_with(1, "lower optimizer.min_loss_scale"),
       overflowing + " optimizer.hysteresis=1"},
      {"training.rampup_batch_size=2,2,4", changes("consumed_tokens")},
      {"training.seq_length_warmup=8,8,2", changes("consumed_tokens")},
      {"training.recompute=selective", saves_memory, larger},
      {"training.recompute_num_layers=1", costs_memory, larger + " training.recompute=full"},
      {"parallel.context=2", only_shows("context 2"), "", 2},
      {"parallel.stage_layers=2,0", changes("memory/rank_0/weights_mb"), "parallel.pipeline=2", 2},
  };
}

std::vector<Change> changes_of_the_model() {
  return {
      {"run.seed=1", trains_differently},
      {"run.device=cuda", ends_with(2, "run.device is cuda, but")},
      {"run.precision=bf16", trains_differently},
      {"run.bitwise=true", only_shows("bitwise: no layout changes a bit")},
      {"run.threads=2", only_shows("2 threads")},
      {"run.kill_switch_path=a.yaml", shows("stopped at step 0")},
      {"run.exit_duration_in_mins=1e-9", shows("stopped at step 1")},
      {"run.exit_interval=2", shows("stopped at step 2")},
      {"run.resume_command=echo,again", shows("running run.resume_command"), "run.exit_duration_in_mins=1e-9"},
      {"run.branch_from=base", shows("branched from step 4"), "training.train_iters=6"},
      {"model.init_from=base", trains_differently},
      {"model.family=gpt2", trains_differently},
      {"model.num_layers=1", trains_differently},
      {"model.hidden_size=16", trains_differently},
      {"model.num_attention_heads=2", trains_differently},
      {"model.num_key_value_heads=2", trains_differently},
      {"model.kv_channels=4", trains_differently},
      {"model.ffn_hidden_size=16", trains_differently},
      {"model.vocab_size=300", trains_differently},
      {"model.make_vocab_size_divisible_by=8", saves_memory},
      {"model.normalization=LayerNorm", trains_differently},
      {"model.norm_epsilon=0.1", trains_differently},
      {"model.swiglu=false", trains_differently},
      {"model.squared_relu=true", trains_differently, "model.swiglu=false"},
      {"model.position_embedding_type=learned_absolute", trains_differently},
      {"model.max_position_embeddings=99", changes("param_norm"), "model.family=gpt2"},
      {"model.rotary_percent=0.5", trains_differently},
      {"model.rotary_base=10", trains_differently},
      {"model.add_bias_linear=true", trains_differently},
      {"model.add_qkv_bias=true", trains_differently},
      {"model.untie_embeddings_and_output_weights=false", trains_differently},
      {"model.embedding_multiplier=0.5", trains_differently},
      {"model.residual_multiplier=0.5", trains_differently},
      {"model.attention_multiplier=0.5", trains_differently},
      {"model.logits_scaling=0.5", trains_differently},
      {"model.hidden_dropout=0.1", trains_differently},
      {"model.attention_dropout=0.1", trains_differently},
      {"model.init_method_std=0.1", trains_differently},
      {"model.embedding_init_method_std=1", trains_differently},
      {"model.residual_init_method_std=0", trains_differently},
      {"model.head_init_method_std=0", trains_differently},
  };
}

std::vector<Change> changes_for_families() {
  const std::string large = "model.init_method_std=0.3";  // so that the scores are far from 0
  const std::string window = "model.sliding_window=3";
  const std::string scaled = large + " model.rope_scaling_factor=4 model.rope_original_length=";
  const std::string yarn = scaled + "2000 model.rope_type=yarn";
  const std::string longrope =
      " model.rope_type=longrope model.kv_channels=4 model.rope_short_factor=1,2 model.rope_long_factor=1,2";
  return {
      {"model.geglu=true", trains_differently},
      {"model.exact_gelu=true", trains_differently, large + " model.swiglu=false"},
      {"model.layernorm_zero_centered_gamma=true", changes("param_norm")},
      {"model.norm_placement=post", trains_differently},
      {"model.parallel_residual=true", trains_differently},
      {"model.rotary_base_local=10", trains_differently, window},
      {"model.no_rope_freq=2", trains_differently},
      {"model.rope_type=yarn", trains_differently, scaled + "2000"},
      {"model.rope_beta_slow=8", trains_differently, yarn},
      {"model.rope_beta_fast=2", trains_differently, yarn},
      {"model.rope_truncate=false", trains_differently, yarn},
      {"model.rope_attention_factor=2", trains_differently, yarn},
      {"model.rope_short_factor=3,4", trains_differently, scaled + "2000" + longrope},
      {"model.rope_long_factor=3,4", trains_differently, scaled + "4" + longrope},
      {"model.window_attn_skip_freq=2", trains_differently, window},
      {"model.qk_layernorm_across_heads=true", trains_differently, "model.qk_layernorm=true"},
      {"model.attn_logit_softcapping=0.5", trains_differently, large},
      {"model.final_logit_softcapping=0.5", trains_differently},
      {"model.scale_embeddings=true", trains_differently},
  };
}

std::vector<Change> changes_for_experts() {
  const std::string experts = "model.num_experts=8 model.init_method_std=0.3";
  const std::string shared = experts + " model.moe_shared_expert_intermediate_size=8";
  const std::string groups = experts + " model.moe_router_num_groups=4";
  const std::string latent = "model.multi_latent_attention=true model.init_method_std=0.3";
  return {
      {"model.num_experts=4", trains_differently},
      {"model.moe_router_topk=3", trains_differently, experts},
      {"model.moe_ffn_hidden_size=8", trains_differently, experts},
      {"model.moe_layer_freq=2", trains_differently, experts},
      {"model.moe_shared_expert_intermediate_size=8", trains_differently, experts},
      {"model.moe_shared_expert_gate=true", trains_differently, shared},
      {"model.moe_router_score_function=sigmoid", trains_differently, experts},
      {"model.moe_router_pre_softmax=true", trains_differently, experts},
      {"model.moe_router_topk_scaling_factor=2", trains_differently, experts},
      {"model.moe_router_num_groups=4", trains_differently, experts},
      {"model.moe_router_group_topk=2", trains_differently, groups},
      {"model.moe_router_logit_bias=true", trains_differently, experts},
      {"model.moe_router_enable_expert_bias=false", ends_with(2, "has no bias to move"),
       experts + " model.moe_router_bias_update_rate=0.1"},
      {"model.moe_aux_loss_coeff=1", trains_differently, experts},
      {"model.moe_z_loss_coeff=1", trains_differently, experts},
      {"model.moe_router_bias_update_rate=0.1", trains_differently, experts},
      {"parallel.expert=2", only_shows("with expert 2"), experts, 2},
      {"model.clamped_swiglu=true", trains_differently},
      {"model.softmax_type=learnable", trains_differently},
      {"model.multi_latent_attention=true", trains_differently},
      {"model.q_lora_rank=8", trains_differently, latent},
      {"model.kv_lora_rank=8", trains_differently, latent},
      {"model.qk_head_dim=100", trains_differently, latent},
      {"model.qk_pos_emb_head_dim=8", trains_differently, latent},
      {"model.v_head_dim=8", trains_differently, latent},
      {"model.rotary_interleaved=true", trains_differently, latent},
  };
}

std::vector<Change> changes_for_fine_tuning() {
  const std::string scaled = "model.rope_scaling_factor=4";
  const std::string by_frequency = scaled + " model.rope_original_length=128";
  const std::string lora = "lora.rank=2";
  const std::string tokenizer = "data.tokenizer=" + fixture_path("tokenizers/qwen3");
  const std::string chats = tokenizer + " data.train=chats.jsonl data.seq_length=48";
  return {
      {scaled, trains_differently},
      {"model.rope_original_length=128", trains_differently, scaled},
      {"model.rope_low_freq_factor=1.5", trains_differently, by_frequency},
      {"model.rope_high_freq_factor=8", trains_differently, by_frequency},
      {"model.sliding_window=3", trains_differently},
      {"model.qk_layernorm=true", trains_differently},
      {"model.add_mlp_bias=true", trains_differently},
      {"model.padding_idx=32", trains_differently},
      {lora, trains_differently},
      {"lora.alpha=8", trains_differently, lora},
      {"lora.dropout=0.5", trains_differently, lora},
      {"lora.targets=q_proj", trains_differently, lora},
      {"lora.modules_to_save=lm_head", trains_differently, lora},
      {tokenizer, trains_differently},
      {"data.add_tokens=quick", trains_differently, tokenizer},
      {"data.columns='{b: text, c: input}'", trains_differently, "data.train=two.jsonl"},
      {"data.roles=user=system", trains_differently, chats},
      {"data.overlong=truncate", trains_differently, chats},
      {"training.train_epochs=3", shows("finished 1 step"),
       chats + " training.train_iters=null training.train_epochs=9"},
      {"training.train_samples=5", shows("finished 2 steps"), "training.train_iters=null training.train_samples=1"},
      {"training.train_tokens=65", shows("finished 2 steps"), "training.train_iters=null training.train_tokens=1"},
      {"training.early_stopping_patience=1", shows("has not fallen below"),
       "data.split=9,1 training.eval_interval=1 optimizer.lr=0"},
      {"optimizer.lr_warmup_fraction=0.5", changes("lr")},
  };
}

std::vector<Change> changes_of_the_monitors() {
  const std::string norms = "monitoring.norms=all";
  const std::string drift = "monitoring.drift=q_proj";
  const std::string fingerprints = "monitoring.fingerprint_interval=4";
  return {
      {norms, only_shows("total_grad_l1_norm")},
      {"monitoring.norms_interval=2", changes("total_grad_l1_norm"), norms},
      {drift, only_shows("W_diff_norm")},
      {"monitoring.drift_interval=2", changes("W_diff_norm"), drift},
      {"monitoring.activation_interval=2", changes("model.layers.0.self_attn.q_proj"), drift},
      {fingerprints, only_shows("step-00000004-updated")},
      {"monitoring.fingerprints=embeddings", hides("working\tmodel.layers.0.input_layernorm"), fingerprints},
      {"monitoring.min_max_norm_interval=2", only_shows("step-00000002-min-max-norm.tsv")},
  };
}

std::vector<Change> changes_of_the_training() {
  const std::string split = "data.split=9,1";
  const std::string documents = "data.separator='\\n'";
  const std::string sample = "sample.tokens=3";
  const std::string muon = "optimizer.type=muon";
  return {
      {"data.train=a.yaml", trains_differently},
      {"data.valid=text.txt", changes("valid_loss")},
      {split, changes("valid_loss")},
      {documents, trains_differently},
      {"data.text_key=b", trains_differently, "data.train=two.jsonl"},
      {"data.seq_length=8", changes("consumed_tokens")},
      {"data.eod_token=32", trains_differently, "data.eod_mask_loss=true"},
      {"data.reset_position_ids=true", trains_differently, documents + " model.family=gpt2"},
      {"data.reset_attention_mask=true", trains_differently, documents},
      {"data.eod_mask_loss=true", trains_differently, documents},
      {"training.train_iters=3", shows("finished 3 steps")},
      {"training.global_batch_size=2", changes("consumed_tokens")},
      {"training.micro_batch_size=1", saves_memory},
      {"training.eval_interval=2", changes("valid_loss"), split},
      {"training.eval_iters=1", changes("valid_loss"), split},
      {"training.skip_iters=2", trains_differently},
      {"optimizer.lr=0.1", changes("lr")},
      {"optimizer.min_lr=0.001", changes("lr")},
      {"optimizer.lr_decay_style=linear", changes("lr")},
      {"optimizer.lr_warmup_iters=2", changes("lr")},
      {"optimizer.lr_decay_iters=2", changes("lr")},
      {"optimizer.lr_wsd_decay_iters=3", changes("lr"), "optimizer.lr_decay_style=wsd"},
      {"optimizer.weight_decay=0.5", trains_differently},
      {"training.logit_z_loss=0.1", trains_differently},
      {"optimizer.groups='[{match: mlp, lr_scale: 2}]'", trains_differently},
      {muon, trains_differently},
      {"optimizer.muon_momentum=0.5", trains_differently, muon},
      {"optimizer.muon_nesterov=false", trains_differently, muon},
      {"optimizer.muon_num_ns_steps=2", trains_differently, muon},
      {"optimizer.muon_scale_mode=original", trains_differently, muon},
      {"optimizer.adam_beta1=0.5", trains_differently},
      {"optimizer.adam_beta2=0.5", trains_differently},
      {"optimizer.adam_eps=0.01", trains_differently},
      {"optimizer.clip_grad=0", trains_differently},
      {"optimizer.clip_norm_type=1", changes("grad_norm")},
      {"optimizer.max_skipped_steps=1", ends_with(1, "gradient has not been finite for 1 step"), "optimizer.lr=1e30"},
      {"parallel.tensor=2", only_shows("tensor 2"), "", 2},
      {"parallel.pipeline=2", only_shows("pipeline 2"), "", 2},
      {"parallel.schedule=gpipe", costs_memory, "training.micro_batch_size=1"},
      {"checkpoint.save_interval=2", only_shows("checkpoints/step-00000002")},
      {"checkpoint.save_interval_in_mins=1e-9", only_shows("saved step 1")},
      {"checkpoint.keep=1", hides("./checkpoints/step-00000003"), "checkpoint.save_interval=1"},
      {"checkpoint.keep_best=4", only_shows("./checkpoints/step-00000001"),
       split + " checkpoint.save_interval=1 training.eval_interval=1"},
      {"checkpoint.keep_every=2", only_shows("./checkpoints/step-00000002")},
      {"checkpoint.async_save=false", hides("paused for"), "checkpoint.save_interval=1"},
      {"monitoring.log_interval=2", hides("step 3/4")},
      {"monitoring.memory_interval=2", changes("memory/rank_0/weights_mb")},
      {"monitoring.flops_convention=megatron", changes("flops_per_token")},
      {"monitoring.peak_tflops=2", only_shows("a peak of 2 TFLOP/s")},
      {"monitoring.tensorboard=false", hides("./tensorboard")},
      {"monitoring.trace_steps=2-3", only_shows("./traces/steps-2-3.json")},
      {sample, only_shows("greedy sample:")},
      {"sample.prompt=quick", only_shows("quick"), sample},
  };
}

class EveryKey : public ProgramTest {
 protected:
  Observation observe(const std::string& overrides, int ranks) const {
    const std::string launcher = ranks > 1 ? fmt::format("mpirun -np {} ", ranks) : "";
    const Outcome outcome = shell("rm -rf run; CUDA_VISIBLE_DEVICES= " + launcher + kTrain + overrides +
                                  "; s=$?; cd run 2>/dev/null && { find .; cat fingerprints/* 2>/dev/null; }; exit $s");
    Observation seen{outcome.status, outcome.out + outcome.err};
    if (!seen.has("./metrics.jsonl")) return seen;
    for (nlohmann::json& line : metrics()) {
      for (const auto& [name, value] : line.items()) {
        if (!value.is_number()) continue;
        if (!seen.metrics.contains(name)) seen.text += name + "\n";
        seen.metrics[name].push_back(value);
      }
      if (!line["tokens_per_sec"].is_number() || !line["tflops_per_device"].is_number()) continue;
      seen.metrics["flops_per_token"].push_back(
          std::round(line["tflops_per_device"].get<double>() * 1e12 / line["tokens_per_sec"].get<double>()));
    }
    return seen;
  }
};

TEST_F(EveryKey, HasItsEffectOrItsRefusal) {
  folder.write("two.jsonl", R"({"text": "the quick brown fox jumps", "b": "over the lazy dog, twice"})");
  const auto chat = [](const std::string& answer) {
    return R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": ")" + answer + "\"}]}\n";
  };
  folder.write("chats.jsonl", chat("b") + chat(std::string(99, '7')));
  folder.write("preferences.jsonl", R"({"prompt": "a", "chosen": "b", "rejected": "c"})");
  succeed(kTrain + "run.dir=base checkpoint.save_interval=2");

  // Every other test looks in run.dir. The other keys here show only between ranks or hosts, on a GPU, in a hang, on a
  // resume or with bad input, and have their own tests.
  std::set<std::string> covered = {"run.dir",
                                   "parallel.ddp_bucket_size",
                                   "monitoring.log_on_each_node",
                                   "run.share_gpus",
                                   "run.fused_attention",
                                   "run.deterministic_attention",
                                   "run.cuda_graphs",
                                   "run.matmul_algorithm",
                                   "run.gelu_epilogue",
                                   "run.distributed_timeout_minutes",
                                   "checkpoint.accept_new_data",
                                   "training.divergence_patience",
                                   "data.skip_bad_records",
                                   "monitoring.loss_spike_factor",
                                   "monitoring.grad_spike_factor",
                                   "fp8.reduce_amax",
                                   "fp8.fast_accumulation",
                                   "fp8.cache_weights",
                                   "parallel.tensor_chunks",
                                   "parallel.sequence_parallel",
                                   "parallel.virtual_stages",
                                   "parallel.zero_stage",
                                   "parallel.overlap_communication"};
  std::map<std::pair<std::string, int>, Observation> unchanged = {{{"", 1}, observe("", 1)}};
  ASSERT_FALSE(trains_differently.holds(unchanged.begin()->second, observe("", 1))) << "the same run twice";
  for (const auto& part :
       {changes_of_the_model(), changes_of_the_training(), changes_of_the_objective(), changes_for_scale(),
        changes_for_families(), changes_for_experts(), changes_for_fine_tuning(), changes_of_the_monitors()}) {
    for (const auto& [assignment, effect, setting, ranks] : part) {
      const auto [entry, is_new] = unchanged.try_emplace({setting, ranks});
      if (is_new) entry->second = observe(setting, ranks);
      const Observation& before = entry->second;
      const Observation after = observe(fmt::format("{} {}", setting, assignment), ranks);
      if (effect.status == 0) {
        EXPECT_EQ(before.status, 0) << setting << "\n" << before.text;
      }
      EXPECT_EQ(after.status, effect.status) << assignment << "\n" << after.text;
      EXPECT_TRUE(after.status != effect.status || effect.holds(before, after)) << assignment << "\n" << after.text;
      covered.insert(assignment.substr(0, assignment.find('=')));
    }
  }
  Config config;
  for (const Key& key : keys_of(config))
    EXPECT_TRUE(covered.contains(std::string(key.name))) << key.name << " has no case";
}

}  // namespace
}  // namespace lockstep::test
