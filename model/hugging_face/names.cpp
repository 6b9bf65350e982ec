#include "model/hugging_face/names.h"

#include <algorithm>
#include <array>
#include <utility>

namespace lockstep::hugging_face {

Location locate(const ModelSpec& spec, const std::string& module) {
  if (!has_gpt2_names(spec)) return {module};
  if (module == "model.embed_tokens") return {"transformer.wte"};
  if (module == "model.embed_positions") return {"transformer.wpe"};
  if (module == "model.norm") return {"transformer.ln_f"};

  constexpr std::string_view kLayers = "model.layers.";
  if (!module.starts_with(kLayers)) return {module};
  const size_t inner = module.find('.', kLayers.size()) + 1;
  const int64_t queries = spec.heads * spec.head_size;
  const int64_t keys = spec.kv_heads * spec.head_size;
  const std::array<std::pair<std::string_view, Location>, 9> in_a_layer = {{
      {"input_layernorm", {"ln_1"}},
      {"post_attention_layernorm", {"ln_2"}},
      {"self_attn.q_proj", {"attn.c_attn", true, 0, queries + 2 * keys}},
      {"self_attn.k_proj", {"attn.c_attn", true, queries, queries + 2 * keys}},
      {"self_attn.v_proj", {"attn.c_attn", true, queries + keys, queries + 2 * keys}},
      {"self_attn.qkv_proj", {"attn.c_attn", true}},
      {"self_attn.o_proj", {"attn.c_proj", true}},
      {"mlp.up_proj", {"mlp.c_fc", true}},
      {"mlp.down_proj", {"mlp.c_proj", true}},
  }};
  for (auto [ours, theirs] : in_a_layer) {
    if (module.substr(inner) != ours) continue;
    theirs.module.insert(0, "transformer.h." + module.substr(kLayers.size(), inner - kLayers.size()));
    return theirs;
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

}  // namespace lockstep::hugging_face
