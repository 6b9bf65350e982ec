// A model family matches one model class of Hugging Face transformers. It reads and writes that class's config.json,
// knows its tensor names, and may offer a preset.
// To add one, copy granite.cpp, and list the new file in family.cpp's table and in model/CMakeLists.txt.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "model/hugging_face/config_fields.h"
#include "model/hugging_face/expert_layout.h"
#include "model/hugging_face/names.h"
#include "model/spec.h"

namespace lockstep {

using hugging_face::ConfigFields;
/// Names of config keys, such as "model.swiglu".
using KeyNames = std::vector<std::string_view>;

struct Family {
  std::string_view model_type;    ///< as in config.json
  std::string_view architecture;  ///< transformers' class

  /// Turns a config.json into a spec. An absent field has the default of transformers' class, and a field that would
  /// change the maths in a way that the spec cannot express is refused. `max_position_embeddings` is set for RoPE too.
  ModelSpec (*read_config)(const ConfigFields& fields);
  /// Writes the spec's fields into `config`, which may already hold the config.json that the model came with.
  void (*write_config)(const ModelSpec& spec, nlohmann::json& config);
  /// The config keys whose values in `spec` this class cannot express. If there are none, it computes exactly that
  /// model.
  KeyNames (*unsupported_keys)(const ModelSpec& spec);

  /// Optional: whether config.json asks for dropout, which a run applies only if its own config does. Without this
  /// function, the field `attention_dropout` decides.
  bool (*has_dropout)(const ConfigFields& fields) = nullptr;
  /// Optional: finds a module's tensors, if their names are not Llama's. Returns nothing for a model of another family.
  std::optional<hugging_face::Location> (*locate)(const ModelSpec& spec, const std::string& module) = nullptr;
  /// Optional: makes `model_type` a value of the key `model.family`, and sets the defaults that this value gives.
  void (*apply_preset)(ModelSpec& spec) = nullptr;
  /// What the output head is called in the weights' files.
  std::string_view stored_head = kOutputHead;
  /// The published configs name code of their own in `auto_map`, which computes the same as transformers' class.
  bool has_published_code = false;
  /// For a mixture of experts: the forms that its files may have. An export has the first.
  std::vector<hugging_face::ExpertLayout> expert_layouts;
};

/// Every family. An export uses the family that its model came from, or that `model.family` names, if that can
/// express it, and otherwise the first that can.
std::span<const Family> families();

/// The family of that `model_type`, or null if there is none.
const Family* find_family(std::string_view model_type);

/// The values of `model.family`.
std::vector<std::string> preset_names();

/// The keys in which `spec` differs from a plain Llama without biases, leaving out the `supported` ones. A new key that
/// changes the maths is added here, and every family then refuses to export it until that family names it.
/// The `required` ones are those in which the family always differs from Llama, so they count if `spec` does not.
KeyNames keys_beyond_llama(const ModelSpec& spec, const KeyNames& supported, const KeyNames& required = {});

// The largest sizes that a config.json may give.
inline constexpr int64_t kMostLayers = 4096;
inline constexpr int64_t kWidest = 1 << 20;
inline constexpr int64_t kMostHeads = 1 << 14;
inline constexpr int64_t kMostExperts = 4096;
inline constexpr int64_t kMostPositions = 1 << 24;
inline constexpr int64_t kLargestTokenId = std::numeric_limits<int32_t>::max();

}  // namespace lockstep
