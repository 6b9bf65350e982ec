#include "training/megatron/import.h"

#include <fmt/format.h>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "core/error.h"
#include "core/text.h"
#include "training/config/parse.h"
#include "training/config/resolve.h"
#include "training/config/schema.h"
#include "training/config/yaml.h"
#include "training/megatron/flags.h"

namespace lockstep {
namespace {

using Texts = std::vector<std::string>;

/// A flag as it was given. As in argparse, the last of a name counts.
struct GivenFlag {
  Texts values;
  std::string doubt;  ///< why it cannot be relied on; empty if it can

  std::string shown(const std::string& name) const {
    return fmt::format("--{}{}{}", name, values.empty() ? "" : " ", fmt::join(values, " "));
  }
};
using GivenFlags = std::map<std::string, GivenFlag>;

bool is_a_flag(const ScriptWord& word) { return word.text.starts_with("--") && word.text.size() > 2; }

/// The flags that come after the training script in its command, or in a command that has no such script but flags of
/// Megatron-LM's. What comes before a `*.py` is the launcher's.
GivenFlags flags_in(std::span<const ScriptWord> words, Texts& left_over) {
  GivenFlags all;
  while (!words.empty()) {
    const size_t end = std::ranges::find(words, ";", &ScriptWord::text) - words.begin();
    std::span command = words.first(end);
    words = words.subspan(std::min(end + 1, words.size()));
    const auto script =
        std::ranges::find_if(command, [](const ScriptWord& word) { return word.text.ends_with(".py"); });
    if (script != command.end()) command = command.subspan(script - command.begin() + 1);
    const auto is_megatrons = [](const ScriptWord& word) {
      return is_a_flag(word) && find_megatron_flag(word.text.substr(2, word.text.find('=') - 2)) != nullptr;
    };
    if (std::ranges::none_of(command, is_megatrons)) continue;

    GivenFlag* flag = nullptr;
    for (const ScriptWord& word : command) {
      const bool takes_more = flag != nullptr && flag->values.empty();
      if (is_a_flag(word)) {
        const size_t equals = word.text.find('=');
        std::string name = word.text.substr(2, equals - 2);
        std::ranges::replace(name, '_', '-');
        flag = &(all[name] = {equals == std::string::npos ? Texts() : Texts{word.text.substr(equals + 1)}});
        if (const MegatronFlag* known = find_megatron_flag(name);
            word.is_conditional && (known == nullptr || !known->key.empty()))
          flag->doubt = "it is in a branch of the script";
      } else if (flag == nullptr || (!word.is_known && !takes_more && word.text.starts_with('$') &&
                                     word.text.find('/') == std::string::npos)) {
        if (!word.is_known) left_over.push_back(word.text + ": only running the script would tell which flags this is");
        continue;
      } else {
        flag->values.push_back(word.text);
        if (word.is_conditional && flag->doubt.empty()) flag->doubt = "a branch of the script sets its value";
      }
      if (!word.is_known) flag->doubt = "only running the script would tell its value";
    }
  }
  return all;
}

std::optional<double> number_in(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && std::abs(number) < 1e18 ? std::optional(number) : std::nullopt;
}

class Importer {
 public:
  explicit Importer(std::span<const ScriptWord> words) : flags_(flags_in(words, left_over_)) {
    if (flags_.empty()) refuse("there is none of Megatron-LM's flags, such as --num-layers, in a command there");
    std::erase_if(flags_, [&](const auto& flag) {
      if (!flag.second.doubt.empty() &&
          (find_megatron_flag(flag.first) == nullptr || !find_megatron_flag(flag.first)->key.empty()))
        left_over_.push_back(fmt::format("{}: {}", flag.second.shown(flag.first), flag.second.doubt));
      return !flag.second.doubt.empty();
    });
  }

  ImportedConfig config() && {
    copy_plain_flags();
    derive_model();
    derive_balancing();
    derive_data();
    derive_schedule();
    derive_layout();
    derive_precision();
    if (has("load") && text("load") != text("save"))
      leave("load", "Lockstep does not read Megatron-LM's checkpoints; convert it, and name it in model.init_from");
    for (const char* name : {"finetune", "pretrained-checkpoint"})
      leave(name, "convert the checkpoint to Hugging Face's format, and name it in model.init_from");
    const std::string body = as_yaml();
    check(body);
    std::string heading;
    for (const std::string& line : left_over_) heading += fmt::format("#   {}\n", on_one_line(line));
    return {(heading.empty() ? "" : "# Not carried over:\n" + heading + "\n") + body, left_over_};
  }

 private:
  static std::string on_one_line(std::string text) {
    std::ranges::replace(text, '\n', ' ');
    return printable(text);
  }

  bool has(const std::string& name) const { return flags_.contains(name); }
  std::string text(const std::string& name) const {
    return has(name) ? fmt::format("{}", fmt::join(flags_.at(name).values, " ")) : "";
  }
  /// A flag's integer, or `otherwise` if it is not given. One that is no integer is left over.
  int64_t count(const std::string& name, int64_t otherwise) {
    if (const std::optional<double> number = number_in(text(name)); number && *number >= 0)
      return static_cast<int64_t>(*number);
    leave(name, "it is not a count");
    return otherwise;
  }

  void leave(const std::string& name, std::string_view reason) {
    if (has(name)) left_over_.push_back(fmt::format("{}: {}", flags_.at(name).shown(name), reason));
    flags_.erase(name);
  }
  void set(const std::string& key, int64_t value) { values_[key] = std::to_string(value); }

  void copy_plain_flags() {
    Config scratch;
    const std::vector<Key> keys = keys_of(scratch);
    for (const auto& [name, given] : GivenFlags(flags_)) {
      const MegatronFlag* flag = find_megatron_flag(name);
      if (name.starts_with("muon") || (name == "optimizer" && text(name).ends_with("muon"))) {
        leave(name,
              "Lockstep's Muon is PyTorch's, which has other coefficients, scales and splits; choose "
              "optimizer.type=muon and its keys yourself");
      } else if (flag == nullptr && !(name == "optimizer" && text(name) == "adam")) {
        leave(name, why_refused(name).empty() ? "Lockstep has no counterpart" : std::string(why_refused(name)));
      }
      if (flag == nullptr || flag->key.empty() || flag->value == MegatronFlag::kDerived) continue;
      const Field& field = std::ranges::find(keys, flag->key, &Key::name)->field;
      const RawValue raw = !flag->value.empty()       ? RawValue{RawValue::Kind::scalar, std::string(flag->value)}
                           : given.values.size() == 1 ? RawValue{RawValue::Kind::scalar, given.values[0]}
                                                      : RawValue{RawValue::Kind::list, "", given.values};
      if (const std::optional<std::string> value = field.read(raw) ? field.write() : std::nullopt) {
        values_[std::string(flag->key)] = *value;
      } else {
        leave(name, fmt::format("{} must be {}", flag->key, field.type));
      }
    }
  }

  void derive_model() {
    values_.insert({{"model.family", "gpt2"}, {"model.hidden_dropout", "0.1"}, {"model.attention_dropout", "0.1"}});
    if (has("group-query-attention")) set("model.num_key_value_heads", count("num-query-groups", 1));
    values_.emplace("model.position_embedding_type", "learned_absolute");
    if (values_["model.position_embedding_type"] != "rope") {
      if (has("max-position-embeddings")) set("model.max_position_embeddings", count("max-position-embeddings", 0));
      for (const char* key : {"model.rotary_base", "model.rotary_percent"}) values_.erase(key);
    } else if (has("use-rope-scaling")) {
      values_.insert({{"model.rope_original_length", "8192"},
                      {"model.rope_scaling_factor",
                       has("rope-scaling-factor") ? as_yaml_number(text("rope-scaling-factor")) : "8"}});
    }
    // Megatron-LM's window is a count of the keys to the left, and one of those to the right.
    const std::string window = text("window-size");
    const size_t first = std::min(window.find_first_not_of("( "), window.size());
    if (const std::optional<double> left = number_in(window.substr(first, window.find(',') - first));
        left && *left >= 0) {
      set("model.sliding_window", static_cast<int64_t>(*left) + 1);
    } else {
      leave("window-size", "it must be W,0");
    }
  }

  static std::string as_yaml_number(const std::string& text) { return number_in(text) ? text : as_yaml_text(text); }

  /// A path, or a blend's "weight path weight path …", or paths alone.
  void set_datasets(const std::string& name, const std::string& key) {
    if (!has(name)) return;
    const Texts& words = flags_.at(name).values;
    const bool has_weights = words.size() % 2 == 0 && !words.empty() && number_in(words[0]);
    Texts entries;
    for (size_t i = 0; i < words.size(); i += has_weights ? 2 : 1)
      entries.push_back(
          has_weights ? fmt::format("{{path: {}, weight: {}}}", as_yaml_text(words[i + 1]), as_yaml_number(words[i]))
                      : as_yaml_text(words[i]));
    values_[key] = entries.size() == 1 && !has_weights ? entries[0] : fmt::format("[{}]", fmt::join(entries, ", "));
  }

  /// Megatron-LM has no balance loss by default, and its default kind is taken over a microbatch.
  void derive_balancing() {
    if (!has("num-experts")) return;
    const std::string kind = text("moe-router-load-balancing-type");
    const bool has_a_loss = has("moe-aux-loss-coeff") && kind != "none";
    values_["model.moe_aux_loss_coeff"] = has_a_loss ? as_yaml_number(text("moe-aux-loss-coeff")) : "0";
    const char* const type = "moe-router-load-balancing-type";
    if (kind.empty() && has_a_loss)
      left_over_.push_back(fmt::format("the default of --{}, aux_loss: {}", type, why_refused(type)));
    if (kind != "none" && kind != "seq_aux_loss") leave(type, why_refused(type));
    if (!has("moe-router-enable-expert-bias")) return;
    values_["model.moe_router_bias_update_rate"] =
        has("moe-router-bias-update-rate") ? as_yaml_number(text("moe-router-bias-update-rate")) : "0.001";
  }

  void derive_data() {
    set_datasets("data-path", "data.train");
    set_datasets("train-data-path", "data.train");
    set_datasets("valid-data-path", "data.valid");
    std::string shares = text("split");
    std::ranges::replace(shares, '/', ',');
    const size_t comma = std::min(shares.find(','), shares.size());
    const std::string rest = shares.substr(std::min(comma + 1, shares.size()));
    const double train = number_in(shares.substr(0, comma)).value_or(0);
    const double valid = number_in(rest.substr(0, rest.find(','))).value_or(0);
    const double test =
        rest.find(',') == std::string::npos ? 0 : number_in(rest.substr(rest.find(',') + 1)).value_or(0);
    const int64_t eval_iters = count("eval-iters", 100);
    if (eval_iters == 0) values_.erase("data.valid");
    if (train > 0 && valid > 0 && eval_iters > 0 && !values_.contains("data.valid"))
      values_["data.split"] = fmt::format("[{}, {}]", train, valid);
    if (test > 0) leave("split", "Lockstep holds no test set back, so the first two shares divide all the data");
    if (values_.contains("data.split") || values_.contains("data.valid")) {
      set("training.eval_iters", eval_iters);
    } else {
      values_.erase("training.eval_interval");
    }

    const std::string type = text("tokenizer-type");
    if (type == "HuggingFaceTokenizer" && has("tokenizer-model")) {
      values_["data.tokenizer"] = as_yaml_text(text("tokenizer-model"));
    } else if (type != "NullTokenizer") {
      for (const char* name : {"tokenizer-type", "tokenizer-model"})
        leave(name, "data.tokenizer takes a Hugging Face folder or hub id");
    }
    if (!values_.contains("data.tokenizer") && !values_.contains("model.vocab_size"))
      left_over_.emplace_back(
          "the vocabulary: set data.tokenizer or model.vocab_size, since Megatron-LM's datasets record neither");
  }

  /// The steps that take so many samples.
  int64_t steps_for(int64_t samples) {
    const int64_t full = std::max<int64_t>(count("global-batch-size", 1), 1);
    Ramp ramp;
    if (values_.contains("training.rampup_batch_size"))
      fields::ramp(ramp, "").read(parse_value(values_["training.rampup_batch_size"]));
    int64_t steps = 0;
    int64_t done = 0;
    while (ramp && ramp.start < full && ramp.increment <= full - ramp.start &&
           done < std::min(samples, ramp.duration)) {
      const int64_t size = ramp.at(done, full);
      const int64_t more = ceil_div(std::min(ramp.next_rise(done, full), samples) - done, size);
      steps += more;
      done += more * size;
    }
    return steps + ceil_div(std::max<int64_t>(samples - done, 0), full);
  }

  void derive_schedule() {
    std::string style = has("lr-decay-style") ? in_lower_case(text("lr-decay-style")) : "linear";
    std::ranges::replace(style, '-', '_');
    values_["optimizer.lr_decay_style"] = as_yaml_number(style);
    if (style == "wsd")
      left_over_.emplace_back(
          "the shape of WSD's decay: Lockstep's is linear, and Megatron-LM's exponential by default");
    for (const std::string part : {"warmup", "decay", "wsd-decay"}) {
      const std::string name = fmt::format("lr-{}-samples", part);
      if (has(name)) set(std::string(find_megatron_flag(name)->key), steps_for(count(name, 0)));
    }
    if (style == "constant") {
      for (const char* key : {"optimizer.min_lr", "optimizer.lr_decay_iters"}) values_.erase(key);
    }
    values_.emplace("monitoring.log_interval", "100");
  }

  void derive_layout() {
    const int64_t layers = count("num-layers", 0);
    const int64_t stages = std::max<int64_t>(count("pipeline-model-parallel-size", 1), 1);
    const int64_t in_a_chunk = count("num-layers-per-virtual-pipeline-stage", 0);
    const int64_t chunks =
        in_a_chunk > 0 ? layers / stages / in_a_chunk : count("num-virtual-stages-per-pipeline-rank", 1);
    if (chunks > 1) {
      values_["parallel.schedule"] = "interleaved";
      set("parallel.virtual_stages", chunks);
    }
    for (const char* name : {"decoder-first-pipeline-num-layers", "decoder-last-pipeline-num-layers"})
      leave(name, "Lockstep balances the stages by their cost, unless parallel.stage_layers lists their layers");
    if (has("use-megatron-fsdp")) {
      const std::string strategy = text("data-parallel-sharding-strategy");
      set("parallel.zero_stage", strategy == "optim"         ? 1
                                 : strategy == "optim_grads" ? 2
                                 : strategy == "no_shard"    ? 0
                                                             : 3);
      values_.erase("parallel.ddp_bucket_size");
    }
    if (text("recompute-method") != "block") values_.erase("training.recompute_num_layers");
  }

  void derive_precision() {
    if (values_.contains("fp8.format")) {
      values_["run.precision"] = "fp8";
    } else {
      std::erase_if(values_, [](const auto& value) { return value.first.starts_with("fp8."); });
    }
    const std::string& precision = values_.emplace("run.precision", "fp32").first->second;
    if (precision == "fp16") return;
    for (const char* key : {"optimizer.initial_loss_scale", "optimizer.min_loss_scale", "optimizer.loss_scale_window",
                            "optimizer.hysteresis"})
      values_.erase(key);
  }

  /// The keys in the manual's order, under their sections.
  std::string as_yaml() const {
    Config unused;
    std::string yaml;
    std::string_view section;
    for (const Key& key : keys_of(unused)) {
      const auto value = values_.find(std::string(key.name));
      if (value == values_.end()) continue;
      if (std::exchange(section, key.section()) != key.section()) yaml += fmt::format("{}:\n", section);
      yaml += fmt::format("  {}: {}\n", key.leaf(), value->second);
    }
    return yaml;
  }

  /// Lists the keys that the config still lacks, or else the first fault that `train` would find.
  void check(const std::string& yaml) try {
    Config config = parse_config(yaml, "the config", {});
    const size_t before = left_over_.size();
    for (const Key& key : keys_of(config)) {
      if (key.derivation == Key::kRequired && key.applicability.holds && !config.is_given(key.name))
        left_over_.push_back(fmt::format("{} is still to be set", key.name));
    }
    if (left_over_.size() == before) resolve_all_but_the_layout(config);
  } catch (const InputError& error) {
    left_over_.emplace_back(error.what());
  }

  Texts left_over_;
  GivenFlags flags_;
  std::map<std::string, std::string> values_;  ///< by key, as YAML
};

}  // namespace

ImportedConfig import_megatron(std::span<const ScriptWord> words) { return Importer(words).config(); }

}  // namespace lockstep
