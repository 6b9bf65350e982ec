#include "training/config/update_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "model/experts/tally.h"
#include "model/hugging_face/names.h"

namespace lockstep {
namespace {

using ops::UpdateMethod;

/// A parameter goes by two names: ours, as in a checkpoint, and Hugging Face's, as in the monitors.
struct ParameterNames {
  std::string ours;
  std::string theirs;

  ParameterNames(const ModelSpec& model, const ParameterSpec& spec)
      : ours(spec.name), theirs(hugging_face::locate_tensor(model, spec.name).module) {}
  bool contain(const std::string& fragment) const {
    return ours.find(fragment) != std::string::npos || theirs.find(fragment) != std::string::npos;
  }
};

/// The first group that matches, or null.
const OptimizerGroup* group_for(const Config& config, const ParameterSpec& spec) {
  if (config.optimizer.groups.empty()) return nullptr;
  const ParameterNames names(config.model, spec);
  const auto group = std::ranges::find_if(config.optimizer.groups, [&](const OptimizerGroup& candidate) {
    return std::ranges::any_of(candidate.match, [&](const std::string& fragment) { return names.contain(fragment); });
  });
  return group == config.optimizer.groups.end() ? nullptr : &*group;
}

ops::UpdateRule rule_for(const Config& config, const ParameterSpec& spec) {
  const OptimizerConfig& optimizer = config.optimizer;
  const OptimizerGroup* group = group_for(config, spec);
  if (group != nullptr && group->frozen) return {.method = UpdateMethod::frozen};
  ops::UpdateRule rule{.weight_decay = spec.is_matrix() ? optimizer.weight_decay : 0};
  if (group != nullptr) {
    rule.lr_scale = group->lr_scale;
    rule.weight_decay = group->weight_decay.value_or(rule.weight_decay);
  }
  // The LoRA factors of an embedding or of the head are matrices too, but lie outside the layers.
  if (optimizer.type == OptimizerType::muon && spec.role == ParameterRole::matrix &&
      spec.name.starts_with("model.layers.")) {
    rule.method = UpdateMethod::muon;
    rule.muon_scale = optimizer.muon.scale_for(spec);
  }
  return rule;
}

void check_group(const Config& config, const OptimizerGroup& group, const Inventory& model) {
  if (group.frozen && (group.lr_scale != 1 || group.weight_decay)) {
    config.reject(
        "optimizer.groups",
        fmt::format("freezes '{}', and also gives it a rate or a decay; remove one of the two", group.match.front()));
  }
  for (const std::string& fragment : group.match) {
    std::set<const OptimizerGroup*> deciders;
    std::string example;
    for (const ParameterSpec& spec : model.parameters) {
      if (spec.is_frozen()) continue;
      const ParameterNames names(config.model, spec);
      if (names.contain(fragment)) deciders.insert(group_for(config, spec));
      if (example.empty() || spec.role == ParameterRole::matrix) example = names.theirs;
    }
    if (deciders.contains(&group)) continue;
    if (!deciders.empty()) {
      config.reject("optimizer.groups", fmt::format("has '{}', but earlier groups take all that it matches. The first "
                                                    "group that matches a parameter decides, so move this one up",
                                                    fragment));
    }
    const bool means_a_tied_head = config.model.ties_embeddings() && fragment.find("head") != std::string::npos;
    config.reject("optimizer.groups",
                  fmt::format("has '{}', which is in the name of no parameter that trains; {}", fragment,
                              means_a_tied_head ? "a tied output head is the embedding, model.embed_tokens.weight"
                                                : "those have names like " + example));
  }
}

}  // namespace

UpdateRules update_rules(const Config& config, const Inventory& model) {
  UpdateRules rules;
  for (const ParameterSpec& spec : model.parameters) {
    if (!spec.is_frozen()) rules[spec.name] = rule_for(config, spec);
  }
  return rules;
}

ElementsByMethod count_by_method(const Config& config, const Inventory& model) {
  ElementsByMethod elements;
  for (const ParameterSpec& spec : model.parameters) {
    if (spec.is_frozen()) continue;
    const ops::UpdateRule rule = rule_for(config, spec);
    (rule.has_variance() ? elements.adamw : rule.has_mean() ? elements.muon : elements.frozen) += spec.elements();
  }
  return elements;
}

void check_update_rules(const Config& config) {
  const OptimizerConfig& optimizer = config.optimizer;
  if (optimizer.groups.empty() && optimizer.type == OptimizerType::adamw) return;
  const Inventory model = inventory_of(config.model);
  for (const OptimizerGroup& group : optimizer.groups) check_group(config, group, model);
  std::set<UpdateMethod> methods;
  for (const auto& [name, rule] : update_rules(config, model)) methods.insert(rule.method);
  if (methods == std::set{UpdateMethod::frozen})
    config.reject("optimizer.groups", "freezes every parameter, so nothing would train");
  const auto has_a_moving_bias = [&](const ParameterSpec& spec) {
    return spec.name.ends_with(kRouterWeight) && rule_for(config, spec).method != UpdateMethod::frozen;
  };
  if (config.model.moe.router_bias_update_rate > 0 && std::ranges::none_of(model.parameters, has_a_moving_bias))
    config.reject("model.moe_router_bias_update_rate",
                  "would change routers that optimizer.groups has frozen; set it to 0");
  if (optimizer.type == OptimizerType::muon && !methods.contains(UpdateMethod::muon))
    config.reject("optimizer.type", "is muon, but no matrix of a layer trains, so AdamW would do all; remove the key");
}

void refuse_another_method(const Config& config, const Config& stored, bool is_new_branch) {
  const std::string remedy = fmt::format(
      "Put it back, or start a new run from these weights: choose another run.dir, and {}set model.init_from={}",
      config.run.branch_from.empty() ? "" : "instead of run.branch_from ", stored.source);
  if (config.is_dpo() != stored.is_dpo()) {
    config.reject(
        "training.objective",
        fmt::format("is {}dpo, unlike that of the checkpoint {}, and DPO's reference is a run's first model.\n{}",
                    config.is_dpo() ? "" : "not ", stored.source, remedy));
  }
  if (stored.has_a_custom_loss() && !config.has_a_custom_loss() && !is_new_branch) {
    refuse(
        "the checkpoint {} was trained with a program's own loss, so only that program can resume it.\n"
        "To go on with a built-in loss, branch: choose another run.dir, and set run.branch_from={}",
        stored.source, stored.source);
  }
  if (stored.training.objective == ObjectiveKind::distill && !config.is_given("training.objective")) {
    config.reject("training.objective",
                  fmt::format("is left out, but the checkpoint {} was distilled from {}. Give distill and the teacher "
                              "again, or cross_entropy to go on without it",
                              stored.source, stored.distill.teacher));
  }
  if (config.optimizer.type != stored.optimizer.type) {
    const auto name = [](const Config& of) { return of.optimizer.type == OptimizerType::muon ? "muon" : "adamw"; };
    config.reject("optimizer.type", fmt::format("is {}, but the checkpoint {} has the state of {}.\n{}", name(config),
                                                stored.source, name(stored), remedy));
  }
  if (config.optimizer.groups.empty() && stored.optimizer.groups.empty()) return;
  for (const ParameterSpec& spec : inventory_of(config.model).parameters) {
    const bool is_frozen = rule_for(config, spec).method == UpdateMethod::frozen;
    if (spec.is_frozen() || is_frozen == (rule_for(stored, spec).method == UpdateMethod::frozen)) continue;
    config.reject(
        "optimizer.groups",
        fmt::format(
            "{} {}, which the checkpoint {} {}, and a resume cannot change what the optimizer keeps state for.\n{}",
            is_frozen ? "freezes" : "does not freeze", spec.name, stored.source, is_frozen ? "trained" : "has frozen",
            remedy));
  }
}

}  // namespace lockstep
