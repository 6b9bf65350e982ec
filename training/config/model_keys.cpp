// The keys that describe the model and its adapters.
#include "model/families/family.h"
#include "training/config/key_table.h"

namespace lockstep {
namespace {

using namespace fields;

LayerMarks every_nth(int64_t period) { return LayerMarks::every(period, true); }
LayerMarks all_but_every_nth(int64_t period) { return LayerMarks::every(period, false); }

LayerMarks first_of_every(int64_t period) {
  LayerMarks pattern = every_nth(period);
  std::ranges::reverse(pattern.marks);
  return pattern;
}

std::vector<Key> shape_keys(ModelConfig& model) {
  const int64_t of_an_expert = model.moe.ffn_hidden_size;
  const Applicability has_an_mlp{
      !model.moe || model.has_dense_layers() || of_an_expert == 0 || of_an_expert == model.ffn_hidden_size,
      "to dense layers, and to experts without moe_ffn_hidden_size"};
  return {
      {"model.family", choice(model.family, preset_names()),
       "A preset for the norms, activation, positions, biases and tying, each of which is a key too; and the names of "
       "the modules. [Families](families.md) has each one's values."},
      {"model.num_layers", integer(model.num_layers, 1, 4096), "Transformer layers.", kRequired},
      {"model.hidden_size", integer(model.hidden_size, 1, 1 << 20), "Width of the residual stream.", kRequired},
      {"model.num_attention_heads", integer(model.num_attention_heads, 1, 1 << 14), "Query heads.", kRequired},
      {"model.num_key_value_heads", integer(model.num_key_value_heads, 1, 1 << 14),
       "KV heads; fewer than the query heads is grouped-query attention.", "num_attention_heads"},
      {"model.kv_channels", integer(model.kv_channels, 1, 1 << 12), "The size of a head.",
       "hidden_size / num_attention_heads"},
      {"model.ffn_hidden_size", integer(model.ffn_hidden_size, 1, 1 << 22), "Inner width of the MLP.",
       "4 × hidden_size; with a gate 8/3 ×, down to a multiple of 64", has_an_mlp},
      {"model.vocab_size", integer(model.vocab_size, 1, kLargestId),
       "Token ids run from 0 to one below this. Required for a dataset that other tools made.", "the tokenizer's"},
  };
}

std::vector<Key> block_keys(ModelConfig& model) {
  return {
      {"model.squared_relu", flag(model.squared_relu), "An MLP without a gate, whose activation is max(x, 0)²."},
      {"model.geglu", flag(model.geglu), "A gated MLP with GELU in its tanh form, as in Gemma."},
      {"model.exact_gelu", flag(model.exact_gelu), "An MLP without a gate, with GELU by the error function."},
      {"model.clamped_swiglu", flag(model.clamped_swiglu),
       "gpt-oss's gated MLP: g σ(1.702 g) × (u + 1), with g at most 7 and u within ±7."},
      {"model.swiglu", flag(model.swiglu),
       "A gated SwiGLU MLP. With none of these five, the MLP has GELU in its tanh form.",
       "gpt2: false; llama: true, unless one of the four above is"},
      {"model.normalization", choice(model.normalization, {"LayerNorm", "RMSNorm"}),
       "LayerNorm has a gain and a bias, RMSNorm a gain.", "gpt2: LayerNorm; llama: RMSNorm"},
      with(kTunable,
           {"model.norm_epsilon", number(model.norm_epsilon, kNormalFloat), "Added to the variance in every norm."}),
      {"model.layernorm_zero_centered_gamma", flag(model.layernorm_zero_centered_gamma),
       "Every norm's gain is 1 + w, and w starts at 0, as in Gemma."},
      {"model.norm_placement", choice(model.norm_placement, {"pre", "post", "both"}),
       "Whether attention and the MLP have a norm on their input, on their output (OLMo), or on both (Gemma)."},
      {"model.parallel_residual", flag(model.parallel_residual),
       "The MLP reads the layer's input, beside attention, as in GPT-NeoX."},
  };
}

std::vector<Key> position_keys(ModelConfig& model) {
  const Applicability rope{model.position_embedding_type == PositionKind::rope, "with rotary positions"};
  const Applicability learned{!rope.holds, "with learned positions"};
  RotaryScaling& scaling = model.rotary_scaling;
  const Applicability scaled{rope.holds && !scaling.is_none(), "with rope_scaling_factor"};
  const Applicability by_frequency{scaled.holds && scaling.type == RopeType::rope && scaling.original_length > 0,
                                   "with rope_original_length, and the rope_type rope"};
  const Applicability yarn{rope.holds && scaling.type == RopeType::yarn, "with the rope_type yarn"};
  const Applicability longrope{rope.holds && scaling.type == RopeType::longrope, "with the rope_type longrope"};
  return {
      {"model.position_embedding_type", choice(model.position_embedding_type, {"learned_absolute", "rope"}),
       "A learned table added to the embeddings, or rotary embeddings.", "gpt2: learned_absolute; llama: rope"},
      {"model.max_position_embeddings", integer(model.max_position_embeddings, 1, kLongestSequence),
       "Rows of the position table.", "data.seq_length", learned},
      {"model.rotary_percent",
       number(model.rotary_percent, {0, 1, false, true}),
       "The fraction of each head's channels that rotate, rounded down; it must come to an even number.",
       "",
       {rope.holds && !model.multi_latent_attention, "with rotary positions, outside latent attention"}},
      with(kTunable, {"model.rotary_base", number(model.rotary_base, {.low = 1}), "The base of the rotary frequencies.",
                      "", rope}),
      with(kTunable, {"model.rotary_base_local", number(model.rotary_base_local, {.low = 1}),
                      "The base in the layers that have the sliding window, which are then not scaled.",
                      "they rotate as the others do", rope}),
      {"model.no_rope_freq", layer_marks(model.no_rope_freq, every_nth),
       "With N, every Nth layer has no positions, as in SmolLM3; or those with a 1 in the list, which repeats.", "",
       rope},
      with(kTunable, {"model.rope_type", choice(scaling.type, {"rope", "yarn", "longrope"}),
                      "How the frequencies are [scaled](families.md#longer-sequences).", "", rope}),
      with(kTunable, {"model.rope_scaling_factor", number(scaling.factor, {.low = 1}),
                      "Rotary frequencies are divided by this, for longer sequences.", "", rope}),
      with(kTunable, {"model.rope_original_length", integer(scaling.original_length, 1, kLongestSequence),
                      "The length before scaling. With the type `rope` it gives Llama 3's rule: only the frequencies "
                      "that make few turns in this length are divided.",
                      "", scaled}),
      with(kTunable, {"model.rope_low_freq_factor", number(scaling.low_turns, kPositive),
                      "Below this many turns, in full.", "", by_frequency}),
      with(kTunable, {"model.rope_high_freq_factor", number(scaling.high_turns, kPositive),
                      "Above this many, not at all.", "", by_frequency}),
      with(kTunable, {"model.rope_beta_slow", number(scaling.beta_slow, kPositive),
                      "YaRN divides in full below this many turns.", "", yarn}),
      with(kTunable,
           {"model.rope_beta_fast", number(scaling.beta_fast, kPositive), "Above this many, not at all.", "", yarn}),
      with(kTunable, {"model.rope_truncate", flag(scaling.truncates),
                      "Those two limits are rounded outwards to whole channels.", "", yarn}),
      with(kTunable, {"model.rope_short_factor", numbers(scaling.short_factors),
                      "LongRoPE's divisor of each frequency, in samples of up to the original length.", "", longrope}),
      with(kTunable,
           {"model.rope_long_factor", numbers(scaling.long_factors), "The same in longer samples.", "", longrope}),
      with(kTunable, {"model.rope_attention_factor",
                      number(scaling.attention_factor, kNormalFloat),
                      "The sines and cosines are multiplied by this.",
                      "from rope_scaling_factor",
                      {yarn.holds || longrope.holds, "with the rope_type yarn or longrope"}}),
  };
}

std::vector<Key> attention_keys(ModelConfig& model) {
  constexpr Interval kCap{.high = 1e30};
  return {
      with(kTunable, {"model.sliding_window", integer(model.sliding_window, 0, kLargestId),
                      "The most tokens that a token attends to, itself included; 0 is all."}),
      with(kTunable,
           {"model.window_attn_skip_freq",
            layer_marks(model.window_attn_skip_freq, all_but_every_nth),
            "With N, every Nth layer has no window; or only those with a 1 in the list, which repeats, have it.",
            "",
            {model.sliding_window > 0, "with model.sliding_window"}}),
      {"model.softmax_type", choice(model.softmax_type, {"vanilla", "learnable"}),
       "With `learnable`, each head's softmax has a sink: a learned logit that has no value, as in gpt-oss."},
      {"model.qk_layernorm", flag(model.qk_layernorm), "Each head's queries and keys are normalised, as in Qwen3."},
      {"model.qk_layernorm_across_heads",
       flag(model.qk_layernorm_across_heads),
       "One norm spans all the heads, as in OLMo.",
       "",
       {model.qk_layernorm, "with model.qk_layernorm"}},
      with(kTunable, {"model.attn_logit_softcapping", number(model.attn_logit_softcapping, kCap),
                      "An attention score s becomes c × tanh(s / c) for this c, as in Gemma 2; 0 is no cap."}),
      with(kTunable,
           {"model.final_logit_softcapping", number(model.final_logit_softcapping, kCap), "The same for the logits."}),
  };
}

std::vector<Key> latent_keys(ModelConfig& model) {
  const Applicability on{model.multi_latent_attention, "with model.multi_latent_attention"};
  constexpr int64_t kLargestPart = 1 << 11;
  return {
      {"model.multi_latent_attention", flag(model.multi_latent_attention),
       "DeepSeek's attention, whose heads come from narrow projections of the input."},
      {"model.q_lora_rank", integer(model.q_lora_rank, 0, kWidest),
       "The width of the queries' projection; with 0 they come straight from the input.", "", on},
      {"model.kv_lora_rank", integer(model.kv_lora_rank, 1, kWidest), "The width of that of the keys and values.", "",
       on},
      {"model.qk_head_dim", integer(model.qk_head_dim, 1, kLargestPart),
       "A query's and a key's channels that do not rotate.", "", on},
      {"model.qk_pos_emb_head_dim", integer(model.qk_pos_emb_head_dim, 2, kLargestPart),
       "Those that do. All heads share the key's.", "", on},
      {"model.v_head_dim", integer(model.v_head_dim, 1, kLargestPart),
       "A value's channels, at most as many as those two together.", "", on},
      {"model.rotary_interleaved", flag(model.rotary_interleaved),
       "Neighbouring channels rotate as a pair, and not the two halves.", "", on},
  };
}

Applicability with_experts(const MoeSpec& moe) { return {static_cast<bool>(moe), "with model.num_experts"}; }

std::vector<Key> expert_keys(ModelConfig& model) {
  MoeSpec& moe = model.moe;
  const Applicability on = with_experts(moe);
  return {
      {"model.num_experts", integer(moe.num_experts, 0, kMostExperts),
       "The [experts](experts.md) that take the place of a layer's MLP; 0 is a dense model. Given with a dense "
       "`init_from`, it upcycles that."},
      with(kTunable, {"model.moe_router_topk", integer(moe.router_topk, 1, kMostExperts),
                      "The experts that each token chooses.", "", on}),
      {"model.moe_ffn_hidden_size", integer(moe.ffn_hidden_size, 1, 1 << 22), "Inner width of an expert.",
       "ffn_hidden_size", on},
      {"model.moe_layer_freq", layer_marks(moe.layer_freq, first_of_every),
       "With N, the first of every N layers has experts; or those with a 1 in the list, which repeats.", "", on},
      {"model.moe_shared_expert_intermediate_size", integer(moe.shared_expert_intermediate_size, 0, 1 << 22),
       "Inner width of an expert, without biases, that every token takes; 0 is none.", "", on},
      {"model.moe_shared_expert_gate",
       flag(moe.shared_expert_gate),
       "Its output is multiplied by a learned sigmoid gate, as in Qwen2-MoE.",
       "",
       {on.holds && moe.shared_expert_intermediate_size > 0, "with a shared expert"}},
      {"model.moe_router_score_function", choice(moe.router_score_function, {"softmax", "sigmoid"}),
       "What turns the router's logits into scores.", "", on},
      {"model.moe_router_pre_softmax", flag(moe.router_pre_softmax),
       "The chosen experts' scores are their weights as they are. Otherwise they are divided by their sum.", "", on},
      {"model.moe_router_topk_scaling_factor", number(moe.router_topk_scaling_factor, kNormalFloat),
       "The weights are multiplied by this.", "", on},
      {"model.moe_router_num_groups", integer(moe.router_num_groups, 1, ops::kMostRoutingGroups),
       "The experts form so many groups, each scored by its two best.", "", on},
      {"model.moe_router_group_topk", integer(moe.router_group_topk, 1, ops::kMostRoutingGroups),
       "A token chooses from so many of the best groups.", "", on},
      {"model.moe_router_logit_bias", flag(moe.router_logit_bias),
       "The router's logits have a learned bias, as in gpt-oss.", "", on},
      with(kTunable | kInherited,
           {"model.moe_router_enable_expert_bias", flag(moe.router_enable_expert_bias),
            "Each expert has a balancing bias, which is added to its score for the choice alone.",
            "true with moe_router_bias_update_rate", on}),
  };
}

std::vector<Key> balancing_keys(MoeSpec& moe) {
  const Applicability on = with_experts(moe);
  constexpr Interval kCoefficient{.high = 1e30};
  return {
      {"model.moe_aux_loss_coeff", number(moe.aux_loss_coeff, kCoefficient),
       "The factor on each expert layer's balance loss, which is taken over each sample.",
       "0.01, or the imported model's", on},
      {"model.moe_z_loss_coeff", number(moe.z_loss_coeff, kCoefficient),
       "The factor on each router's z-loss, the mean of logsumexp(logits)².", "", on},
      {"model.moe_router_bias_update_rate", number(moe.router_bias_update_rate, kCoefficient),
       "After each update, an expert's balancing bias moves by this towards an even load.", "", on},
  };
}

std::vector<Key> weight_keys(ModelConfig& model) {
  return {
      {"model.add_bias_linear", flag(model.add_bias_linear), "Biases in the linear layers, but for the output head.",
       "gpt2: true; llama: false"},
      {"model.add_qkv_bias", flag(model.add_qkv_bias), "Biases in the Q, K and V projections.", "add_bias_linear"},
      {"model.add_mlp_bias", flag(model.add_mlp_bias), "Biases in the MLP.", "add_bias_linear"},
      with(
          kTunable,
          {"model.padding_idx", integer(model.padding_idx, -1, kLargestId),
           "Looking this id up gives its embedding no gradient, as transformers does for `pad_token_id`; -1 is none."}),
      {"model.untie_embeddings_and_output_weights", flag(model.untie_embeddings_and_output_weights),
       "The output head has weights of its own.", "gpt2: false; llama: true"},
      {"model.scale_embeddings", flag(model.scale_embeddings),
       "The embeddings are multiplied by √hidden_size, rounded to the working precision, as in Gemma."},
      {"model.embedding_multiplier", number(model.embedding_multiplier, kNormalFloat),
       "The embeddings are multiplied by this, as in Granite."},
      {"model.residual_multiplier", number(model.residual_multiplier, kNormalFloat),
       "The outputs of attention and of the MLP are multiplied by this before they join the residual stream."},
      {"model.attention_multiplier", number(model.attention_multiplier, kNormalFloat),
       "The factor on the attention scores.", "1 / √kv_channels"},
      {"model.logits_scaling", number(model.logits_scaling, kNormalFloat), "The logits are divided by this."},
  };
}

/// The keys in `model.` that do not change the function that given weights compute.
std::vector<Key> model_training_keys(ModelConfig& model) {
  constexpr Interval kZeroOrMore{.high = 1e30, .includes_high = true};
  // Under LoRA a random base is drawn again at each resume, and nothing could learn through its frozen zeros.
  const Applicability is_drawn{model.init_from.empty() && !model.lora, "without model.init_from and LoRA"};
  return {
      with(kOutsideStep | kInherited | kHostPath, {"model.init_from", path(model.init_from),
                                                   "A Hugging Face folder or hub id, a run or a checkpoint, whose "
                                                   "weights a new run starts with. It supplies the "
                                                   "model's shape and tokenizer."}),
      {"model.make_vocab_size_divisible_by", integer(model.make_vocab_size_divisible_by, 1, 4096),
       "Each tensor rank's vocabulary is padded to a multiple of this, for speed. Padding never affects the training."},
      {"model.hidden_dropout", number(model.hidden_dropout, kBelowOne),
       "Dropout on the embeddings and before each residual add."},
      {"model.attention_dropout", number(model.attention_dropout, kBelowOne), "Dropout on the attention weights."},
      with(kOnlyAtStart,
           {"model.init_method_std",
            number(model.init_method_std, kNormalFloat),
            "Deviation of the initial weights; divided by √(2 × num_layers) for projections into the residual stream.",
            "",
            {model.init_from.empty(), "without model.init_from"}}),
      with(kOnlyAtStart,
           {"model.embedding_init_method_std", number(model.embedding_init_method_std, kZeroOrMore),
            "The deviation for the embeddings alone, and so for a tied output head.", "init_method_std", is_drawn}),
      with(kOnlyAtStart, {"model.residual_init_method_std", number(model.residual_init_method_std, kZeroOrMore),
                          "The deviation for the projections into the residual stream, as it is. With 0 every layer "
                          "starts as the identity.",
                          "init_method_std / √(2 × num_layers)", is_drawn}),
      with(kOnlyAtStart, {"model.head_init_method_std",
                          number(model.head_init_method_std, kZeroOrMore),
                          "The deviation for an untied output head. With 0 all tokens start equally likely.",
                          "init_method_std",
                          {is_drawn.holds && !model.ties_embeddings(),
                           "with an untied output head, and without model.init_from and LoRA"}}),
  };
}

std::vector<Key> lora_keys(LoraSpec& lora) {
  const Applicability on{lora.rank > 0, "with lora.rank"};
  return {
      with(kAdapterShape, {"lora.rank", integer(lora.rank, 1, 1 << 14),
                           "Freezes the model, and trains adapters of this rank instead."}),
      with(kAdapterShape, {"lora.alpha", number(lora.alpha, kNormalFloat),
                           "An adapter's output is multiplied by alpha / rank.", "rank", on}),
      {"lora.dropout", number(lora.dropout, kBelowOne), "Dropout on an adapter's input.", "", on},
      with(kAdapterShape,
           {"lora.targets", names(lora.targets, "[q_proj, v_proj]"),
            "Ends of Hugging Face's names for linear layers or the word embedding. `all-linear` is "
            "every linear layer but `lm_head`. The routed experts are `experts.gate_up_proj` and `experts.down_proj`.",
            "", on}),
      with(kAdapterShape, {"lora.modules_to_save", names(lora.modules_to_save, "[embed_tokens, lm_head]"),
                           "Modules that train in full beside the adapters, named in the same way.",
                           "none; with data.add_tokens, the embedding and the head", on}),
  };
}

}  // namespace

std::vector<Key> model_keys(ModelConfig& model) {
  std::vector<Key> keys;
  for (const auto section :
       {shape_keys, block_keys, position_keys, attention_keys, latent_keys, expert_keys, weight_keys}) {
    for (const Key& key : all_with(kArchitecture, section(model))) keys.push_back(key);
  }
  for (const std::vector<Key>& section :
       {all_with(kFromTheModel, balancing_keys(model.moe)), model_training_keys(model), lora_keys(model.lora)})
    keys.insert(keys.end(), section.begin(), section.end());
  return keys;
}

}  // namespace lockstep
