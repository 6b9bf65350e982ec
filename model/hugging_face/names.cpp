#include "model/hugging_face/names.h"

#include <algorithm>

#include "model/families/family.h"

namespace lockstep::hugging_face {

Location locate(const ModelSpec& spec, const std::string& module) {
  for (const Family& family : families()) {
    if (family.locate == nullptr) continue;
    if (std::optional<Location> location = family.locate(spec, module)) return *std::move(location);
  }
  return {module};
}

Location locate_tensor(const ModelSpec& spec, const std::string& tensor) {
  const size_t factor = tensor.find(".lora_");
  const size_t dot = std::min(factor, tensor.rfind('.'));
  Location location = locate(spec, tensor.substr(0, dot));
  location.module += tensor.substr(dot);
  location.is_transposed = location.is_transposed && tensor.ends_with(".weight") && factor == std::string::npos;
  return location;
}

Location locate_in_layer(const std::string& module, std::string_view layers,
                         const std::map<std::string_view, Location>& renamed) {
  constexpr std::string_view kOurs = "model.layers.";
  if (!module.starts_with(kOurs)) return {module};
  const size_t inner = module.find('.', kOurs.size()) + 1;
  const auto known = renamed.find(std::string_view(module).substr(inner));
  Location location = known != renamed.end() ? known->second : Location{module.substr(inner)};
  location.module.insert(0, std::string(layers) + module.substr(kOurs.size(), inner - kOurs.size()));
  return location;
}

Location locate_stored(const ModelSpec& spec, const std::string& tensor) {
  if (tensor != "lm_head.weight") return locate_tensor(spec, tensor);
  return {std::string(find_family(spec.family)->stored_head) + ".weight"};
}

}  // namespace lockstep::hugging_face
