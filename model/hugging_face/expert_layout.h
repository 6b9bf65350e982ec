// Lockstep stacks a layer's experts into two matrices, [experts × outputs, inputs]. Hugging Face's files have many
// forms.
#pragma once

#include <string_view>

#include "model/hugging_face/stored_tensors.h"
#include "model/spec.h"

namespace lockstep::hugging_face {

/// Where a run of one expert's outputs lies in a stored tensor, which is taken as a matrix.
struct ExpertPart {
  std::string tensor;
  std::vector<int64_t> shape;  ///< the stored tensor's
  Range outputs;               ///< in our stacked tensor
  Range rows;                  ///< the expert's, in the stored one
  bool is_transposed = false;  ///< those rows are the inputs, and the outputs are the columns; a bias has one input
  /// Output number i of the run is the expert's stored output `first` + i × `step`.
  int64_t first = 0;
  int64_t step = 1;
};

/// How a family's files keep a layer's experts and router. The names follow "model.layers.N.".
struct ExpertLayout {
  enum class Form : std::uint8_t {
    separate,     ///< a matrix for each expert's gate, up and down, with the expert's number in place of {}
    fused,        ///< [experts, outputs, inputs], each expert's gate before its up
    interleaved,  ///< the same, but gate and up take turns
    transposed,   ///< that as [experts, inputs, outputs]
  };

  Form form = Form::separate;
  std::string_view router = "mlp.gate";
  std::string_view gate = "mlp.experts.{}.gate_proj.weight";  ///< unless they are separate, gate and up together
  std::string_view up = "mlp.experts.{}.up_proj.weight";
  std::string_view down = "mlp.experts.{}.down_proj.weight";

  bool interleaves() const { return form == Form::interleaved || form == Form::transposed; }
  /// Gives the router's tensors their stored names, and leaves any other name as it is.
  std::string with_its_router(const std::string& tensor) const;
  /// All the parts of one of our stacked tensors, in the order of its outputs.
  std::vector<ExpertPart> parts_of(const ModelSpec& spec, const std::string& tensor,
                                   const std::vector<int64_t>& shape) const;
};

/// What transformers 5 has in memory, and writes with `save_original_format=False`.
inline constexpr ExpertLayout kFusedExperts{
    .form = ExpertLayout::Form::fused, .gate = "mlp.experts.gate_up_proj", .down = "mlp.experts.down_proj"};

/// Reads a rectangle of a stacked tensor from its parts.
std::vector<float> read_experts(const StoredTensors& stored, const std::vector<ExpertPart>& parts, bool is_vector,
                                Range rows, Range cols);

/// `weights` with the experts and routers in this layout, and under its names. `weights` must outlive the result.
std::unique_ptr<WeightSource> in_layout(const WeightSource& weights, const ModelSpec& spec, const ExpertLayout& layout);

}  // namespace lockstep::hugging_face
