#include "training/config/resolve_lora.h"

#include <fmt/format.h>
#include <algorithm>

#include "model/hugging_face/names.h"
#include "model/inventory.h"
#include "model/lora/targets.h"
#include "training/config/field.h"

namespace lockstep {
namespace {

std::string last_part_of(const ModelSpec& spec, const std::string& module) {
  const std::string theirs = hugging_face::locate(spec, module).module;
  return theirs.substr(is_of_routed_experts(module) ? theirs.find("experts.") : theirs.rfind('.') + 1);
}

/// Refuses a name in the list `key` that selects none of `modules`.
void check_module_names(const Config& config, std::string_view key, const std::vector<std::string>& names,
                        const std::vector<std::string>& modules, std::string_view kind) {
  for (const std::string& name : names) {
    if (std::ranges::any_of(modules,
                            [&](const std::string& module) { return names_module(config.model, name, module); }))
      continue;
    std::vector<std::string> known;
    for (const std::string& module : modules) {
      if (const std::string last = last_part_of(config.model, module); std::ranges::count(known, last) == 0)
        known.push_back(last);
    }
    config.reject(key,
                  fmt::format("has '{}', which names no {} of this model; they end in {}", name, kind, one_of(known)));
  }
}

/// A fused GEMM has one weight, which either trains or does not.
void check_fused_modules(const Config& config, const std::vector<std::string>& modules) {
  for (const std::string& module : modules) {
    const size_t dot = module.rfind('.') + 1;
    const std::string own = module.substr(dot);
    const char* query = config.model.q_lora_rank > 0 ? "q_a_proj" : "q_proj";
    const std::string partner = module.substr(0, dot) + (own == "gate_proj" ? "up_proj" : query);
    const bool is_one_of_three = own == "k_proj" || own == "v_proj";
    if (!is_one_of_three && own != "gate_proj" && own != "kv_a_proj_with_mqa") continue;
    if (is_module_to_save(config.model, module) == is_module_to_save(config.model, partner)) continue;
    config.reject("lora.modules_to_save",
                  fmt::format("has only one of {} and {}, which are computed together; name {}", module, partner,
                              is_one_of_three ? "q_proj, k_proj and v_proj" : "both"));
  }
}

}  // namespace

void resolve_lora(Config& config) {
  LoraSpec& lora = config.model.lora;
  if (!lora) return;
  if (!config.is_given("lora.alpha")) lora.alpha = static_cast<double>(lora.rank);
  if (lora.targets.empty()) config.reject("lora.targets", "is empty; name the modules that get adapters");

  ModelSpec plain = config.model;
  plain.lora = {};
  std::vector<std::string> adaptable;
  for (const MatrixShape& matrix : adaptable_modules(plain)) adaptable.push_back(matrix.module);
  std::vector<std::string> all;
  for (const ParameterSpec& parameter : inventory_of(plain).parameters)
    all.push_back(parameter.name.substr(0, parameter.name.rfind('.')));
  all.emplace_back(kOutputHead);
  check_module_names(config, "lora.targets", lora.targets, adaptable, "linear layer or word embedding");
  check_module_names(config, "lora.modules_to_save", lora.modules_to_save, all, "module with weights");
  check_fused_modules(config, adaptable);

  // Rows of new tokens that stayed frozen could be neither read nor written.
  for (const char* module : {kWordEmbedding, kOutputHead}) {
    if (config.data.add_tokens.empty() || is_lora_target(config.model, module) ||
        is_module_to_save(config.model, module))
      continue;
    const bool ties_an_adapter = merging_unties(config.model);
    (ties_an_adapter ? lora.targets : lora.modules_to_save).push_back(last_part_of(plain, module));
  }
  for (const std::string& target : lora.targets) {
    const auto is_adapted = [&](const std::string& module) {
      return names_module(plain, target, module) && is_lora_target(config.model, module);
    };
    if (std::ranges::none_of(adaptable, is_adapted))
      config.reject("lora.targets",
                    fmt::format("has '{}', which lora.modules_to_save trains in full{}; remove one of the two", target,
                                plain.ties_embeddings() ? " (a tied embedding and head count as one)" : ""));
  }
  const auto is_an_adapted_expert = [&](const std::string& module) {
    return is_of_routed_experts(module) && is_lora_target(config.model, module);
  };
  if (lora.dropout > 0 && std::ranges::any_of(adaptable, is_an_adapted_expert))
    config.reject("lora.dropout",
                  "cannot apply to the experts' adapters, as in peft; remove it, or the experts from lora.targets");
  // Sorted, so that a resume does not take another order for a change.
  std::ranges::sort(lora.targets);
  std::ranges::sort(lora.modules_to_save);
}

}  // namespace lockstep
