#include "model/hugging_face/expert_layout.h"

#include <fmt/format.h>
#include <algorithm>

namespace lockstep::hugging_face {
namespace {

/// Computes a stored tensor an expert at a time, and keeps the last, because it is read in slices.
class LaidOutWeights : public WeightSource {
 public:
  LaidOutWeights(const WeightSource& weights, const ModelSpec& spec, const ExpertLayout& layout) : weights_(weights) {
    for (const auto& [name, shape] : weights.shapes()) {
      if (!is_of_routed_experts(name)) {
        shapes_[layout.with_its_router(name)] = shape;
        sources_[layout.with_its_router(name)].name = name;
        continue;
      }
      for (const ExpertPart& part : layout.parts_of(spec, name, shape)) {
        shapes_[part.tensor] = part.shape;
        sources_[part.tensor].name = name;
        sources_[part.tensor].parts.push_back(part);
      }
    }
  }

  const Shapes& shapes() const override { return shapes_; }

  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    const Source& source = sources_.at(tensor);
    if (source.parts.empty()) return weights_.read(source.name, rows, cols);
    const int64_t width = shapes_.at(tensor).back();
    std::vector<float> values;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (held_source_ != &source || !held_rows_.contains(row)) hold_expert(source, row);
      const auto first = held_.begin() + (row - held_rows_.begin) * width;
      values.insert(values.end(), first + cols.begin, first + cols.end);
    }
    return values;
  }

 private:
  struct Source {
    std::string name;
    std::vector<ExpertPart> parts;
  };

  void hold_expert(const Source& source, int64_t row) const {
    const std::vector<int64_t>& shape = weights_.shapes().at(source.name);
    const int64_t inputs = shape.size() == 1 ? 1 : shape.back();
    for (const ExpertPart& part : source.parts) {
      if (!part.rows.contains(row)) continue;
      const int64_t width = part.shape.back();
      held_.resize(part.rows.size() * width);
      held_rows_ = part.rows;
      const std::vector<float> values = shape.size() == 1 ? weights_.read(source.name, {0, 1}, part.outputs)
                                                          : weights_.read(source.name, part.outputs, {0, inputs});
      for (int64_t i = 0; i < part.outputs.size(); ++i) {
        const int64_t output = part.first + i * part.step;
        for (int64_t input = 0; input < inputs; ++input)
          held_[part.is_transposed ? input * width + output : output * width + input] = values[i * inputs + input];
      }
    }
    held_source_ = &source;
  }

  const WeightSource& weights_;
  Shapes shapes_;
  std::map<std::string, Source> sources_;
  mutable const Source* held_source_ = nullptr;
  mutable Range held_rows_;
  mutable std::vector<float> held_;
};

}  // namespace

std::string ExpertLayout::with_its_router(const std::string& tensor) const {
  constexpr std::string_view kOurs = "mlp.gate";
  const size_t at = tensor.find(".mlp.gate.");
  return at == std::string::npos ? tensor : std::string(tensor).replace(at + 1, kOurs.size(), router);
}

std::vector<ExpertPart> ExpertLayout::parts_of(const ModelSpec& spec, const std::string& tensor,
                                               const std::vector<int64_t>& shape) const {
  const std::string layer = tensor.substr(0, tensor.find("mlp.experts."));
  const bool is_bias = shape.size() == 1;
  const bool is_down = tensor.find(".down_proj.") != std::string::npos;
  const int64_t experts = spec.moe.num_experts;
  const int64_t outputs = shape.front() / experts;
  const int64_t inputs = is_bias ? 1 : shape.back();
  const int64_t runs = is_down ? 1 : 2;
  const int64_t length = outputs / runs;

  std::vector<ExpertPart> parts;
  for (int64_t index = 0; index < experts * runs; ++index) {
    const int64_t expert = index / runs;
    const int64_t run = index % runs;
    ExpertPart& part = parts.emplace_back(ExpertPart{.outputs = {index * length, (index + 1) * length}});
    if (form == Form::separate) {
      part.tensor = layer + fmt::format(fmt::runtime(is_down ? down : run == 0 ? gate : up), expert);
      part.shape = {length, inputs};
      part.rows = {0, length};
      continue;
    }
    part.tensor = layer + std::string(is_down ? down : gate);
    part.is_transposed = is_bias || form == Form::transposed;
    part.shape = part.is_transposed ? std::vector{experts, inputs, outputs} : std::vector{experts, outputs, inputs};
    part.rows = {expert * part.shape[1], (expert + 1) * part.shape[1]};
    part.first = interleaves() ? run : run * length;
    part.step = interleaves() ? runs : 1;
    if (!is_bias) continue;
    part.tensor = part.tensor.substr(0, part.tensor.rfind("_proj")) + "_proj_bias";
    part.shape = {experts, outputs};
  }
  return parts;
}

std::vector<float> read_experts(const StoredTensors& stored, const std::vector<ExpertPart>& parts, bool is_vector,
                                Range rows, Range cols) {
  const Range outputs = is_vector ? cols : rows;
  const Range inputs = is_vector ? Range{0, 1} : cols;
  std::vector<float> values;
  for (const ExpertPart& part : parts) {
    const Range own = outputs.overlap(part.outputs);
    if (own.size() == 0) continue;
    const int64_t first = part.first + (own.begin - part.outputs.begin) * part.step;
    const Range span{first, first + (own.size() - 1) * part.step + 1};
    const int64_t top = part.rows.begin;
    const std::vector<float> read =
        part.is_transposed
            ? transposed(stored.read(part.tensor, {top + inputs.begin, top + inputs.end}, span), inputs.size())
            : stored.read(part.tensor, {top + span.begin, top + span.end}, inputs);
    for (int64_t i = 0; i < span.size(); i += part.step)
      values.insert(values.end(), read.begin() + i * inputs.size(), read.begin() + (i + 1) * inputs.size());
  }
  return values;
}

std::unique_ptr<WeightSource> in_layout(const WeightSource& weights, const ModelSpec& spec,
                                        const ExpertLayout& layout) {
  return std::make_unique<LaidOutWeights>(weights, spec, layout);
}

}  // namespace lockstep::hugging_face
