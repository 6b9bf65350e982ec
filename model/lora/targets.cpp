#include "model/lora/targets.h"

#include <algorithm>

#include "model/families/family.h"
#include "model/hugging_face/names.h"

namespace lockstep {

bool names_module(const ModelSpec& spec, const std::string& target, const std::string& module) {
  if (is_of_routed_experts(module) && target.find("experts") == std::string::npos) return false;
  if (target == "all-linear") return module != kOutputHead && module != kWordEmbedding && !is_a_router(module);
  if (module == kOutputHead && target == find_family(spec.family)->stored_head) return true;
  const std::string theirs = hugging_face::locate(spec, module).module;
  return theirs == target || theirs.ends_with("." + target);
}

bool is_lora_target(const ModelSpec& spec, const std::string& module) {
  const auto names_it = [&](const std::string& target) { return names_module(spec, target, module); };
  return spec.lora && std::ranges::any_of(spec.lora.targets, names_it) && !is_module_to_save(spec, module);
}

bool is_module_to_save(const ModelSpec& spec, const std::string& module) {
  const bool is_tied = spec.ties_embeddings() && (module == kWordEmbedding || module == kOutputHead);
  return std::ranges::any_of(spec.lora.modules_to_save, [&](const std::string& name) {
    return is_tied ? names_module(spec, name, kWordEmbedding) || names_module(spec, name, kOutputHead)
                   : names_module(spec, name, module);
  });
}

bool merging_unties(const ModelSpec& spec) {
  return spec.ties_embeddings() && (is_lora_target(spec, kWordEmbedding) || is_lora_target(spec, kOutputHead));
}

std::string lora_a_name(const ModelSpec& spec, const std::string& module) {
  const bool is_shared = hugging_face::locate(spec, module).all_outputs > 0;
  const std::string block = module.substr(0, module.rfind('.'));
  return (!is_shared ? module : block + (block.ends_with(".mlp") ? ".gate_up_proj" : ".qkv_proj")) + ".lora_A.weight";
}

}  // namespace lockstep
