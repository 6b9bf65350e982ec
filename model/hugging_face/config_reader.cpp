#include "core/error.h"
#include "model/families/family.h"
#include "model/hugging_face/config.h"

#include <cmath>

namespace lockstep::hugging_face {

namespace {

/// The quantized weights themselves are checked when they are opened.
void check_quantization(const ConfigFields& fields) {
  if (fields.is_empty("quantization_config")) return;
  const ConfigFields quantization = fields.object("quantization_config");
  const std::string method = quantization["quant_method"].text();
  if (method == R"("mxfp4")") return;
  if (method != R"("fp8")" || !quantization.has("weight_block_size") ||
      quantization.numbers("weight_block_size", 2) != std::vector<double>{128, 128})
    fields.reject("quantization_config",
                  "Lockstep reads only fp32, bf16 and fp16 weights, MXFP4, and FP8 in blocks of 128 × 128");
}

}  // namespace

Description read_config(const std::string& text, const std::string& source) {
  JsonParser parser;
  const ConfigFields whole(with_context(source, [&] { return parser.parse_object(text); }), source + ": ");
  std::vector<std::string> types = {kMultimodalGemma};
  for (const Family& family : families()) types.emplace_back(family.model_type);
  if (!whole.has("model_type")) whole.reject("model_type", "it must name the model's family");
  const std::string type = whole.choice("model_type", types);
  const bool is_multimodal = type == kMultimodalGemma;
  const Family& family = *find_family(is_multimodal ? "gemma3_text" : type);
  const ConfigFields fields = is_multimodal ? whole.object("text_config") : whole;

  check_quantization(whole);
  if (!family.has_published_code)
    whole.require_empty("auto_map", "Lockstep cannot know what the model's own code computes");
  fields.require_empty("pruned_heads", "all layers must have all heads");
  fields.require_empty("per_layer_config", "all layers must be alike");
  fields.require_empty("dual_chunk_attention_config", "Lockstep has no such attention");
  fields.require_flag("is_causal", true);
  const bool has_dropout =
      family.has_dropout != nullptr ? family.has_dropout(fields) : fields.number("attention_dropout", 0, 0) > 0;
  ModelSpec spec = family.read_config(fields);
  if (family.apply_preset != nullptr) spec.family = family.model_type;
  return {spec, has_dropout, is_multimodal};
}

std::vector<int32_t> read_end_ids(const std::string& text, const std::string& source) {
  if (text.empty()) return {};
  JsonParser parser;
  const JsonValue field = with_context(source, [&] { return parser.parse_object(text); })["eos_token_id"];
  std::vector<int32_t> ids;
  for (const JsonValue& item : field.type() == JsonValue::Type::array ? field.items() : std::vector{field}) {
    const double id = item.type() == JsonValue::Type::number ? item.number_or(0) : -1;  // some configs say -1 for none
    if (id >= 0 && id <= kLargestTokenId && id == std::trunc(id)) ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

}  // namespace lockstep::hugging_face
