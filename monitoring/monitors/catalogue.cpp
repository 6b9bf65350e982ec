#include "monitoring/monitors/catalogue.h"

#include <algorithm>

#include "model/hugging_face/names.h"
#include "model/inventory.h"
#include "model/lora/targets.h"

namespace lockstep {

Catalogue::Catalogue(const ModelContext& context) {
  std::map<std::string, int64_t> numbers;
  for (const ParameterSpec& spec : inventory_of(context.spec).parameters) {
    const hugging_face::Location theirs = hugging_face::locate_tensor(context.spec, spec.name);
    const auto [number, is_new] = numbers.try_emplace(theirs.module, size());
    if (is_new) entries_.push_back({theirs.module, spec.is_frozen(), 0, spec.cols.global});
    entries_[number->second].rows += spec.rows.global;
    places_[spec.name] = {number->second, theirs.first_output, spec};
  }
}

std::vector<const ParameterSpec*> Catalogue::parts_of(int64_t entry) const {
  std::vector<const ParameterSpec*> parts;
  for (const auto& [name, place] : places_) {
    if (place.entry == entry) parts.push_back(&place.spec);
  }
  return parts;
}

std::vector<std::string> matrix_modules(const ModelSpec& spec) {
  std::vector<std::string> modules;
  for (const MatrixShape& matrix : inventory_of(spec).matrices) modules.push_back(matrix.module);
  return modules;
}

std::vector<std::string> modules_matching(const ModelSpec& spec, const std::vector<std::string>& fragments) {
  const Inventory model = inventory_of(spec);
  const Shapes parameters = model.shapes();
  std::vector<std::string> modules;
  for (const MatrixShape& matrix : model.matrices) {
    const std::string& module = matrix.module;
    const bool is_embedding = module.starts_with("model.embed_");
    const bool trains = spec.lora ? !is_embedding && parameters.contains(lora_b_name(module))
                                  : parameters.contains(module + ".weight");  // a tied head has none
    const std::string name = hugging_face::locate(spec, module).module + ".weight";
    const auto is_in_name = [&](const std::string& fragment) { return name.find(fragment) != std::string::npos; };
    if (trains && std::ranges::any_of(fragments, is_in_name)) modules.push_back(module);
  }
  return modules;
}

}  // namespace lockstep
