#include "model/derived_weights.h"

#include "model/inventory.h"
#include "model/lora/targets.h"

namespace lockstep {
namespace {

constexpr MemoryLabel kLabel{"derived weights", MemoryCategory::workspace};

constexpr const char* kEmbeddingWeight = "model.embed_tokens.weight";
constexpr const char* kHeadWeight = "lm_head.weight";

class DrawnWeights : public WeightSource {
 public:
  DrawnWeights(const ModelSpec& spec, RandomKey key, std::unique_ptr<Backend> backend)
      : key_(key), backend_(std::move(backend)) {
    for (const ParameterSpec& parameter : inventory_of(spec).parameters) {
      parameters_[parameter.name] = parameter;
      shapes_[parameter.name] = parameter.shape();
    }
  }

  const Shapes& shapes() const override { return shapes_; }
  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    const Buffer values = backend_->allocate(kLabel, DType::fp32, 1, rows.size() * cols.size());
    backend_->run(initial_values(parameters_.at(tensor), rows, cols, key_, values));
    return download_floats(*backend_, values);
  }

 private:
  RandomKey key_;
  std::unique_ptr<Backend> backend_;
  std::map<std::string, ParameterSpec> parameters_;
  Shapes shapes_;
};

class MergedWeights : public WeightSource {
 public:
  MergedWeights(const ModelSpec& spec, std::shared_ptr<const WeightSource> base,
                std::shared_ptr<const WeightSource> factors, std::unique_ptr<Backend> backend)
      : spec_(spec),
        base_(std::move(base)),
        factors_(std::move(factors)),
        backend_(std::move(backend)),
        shapes_(base_->shapes()) {
    for (const MatrixShape& matrix : adaptable_modules(spec)) {
      if (is_lora_target(spec, matrix.module)) adapted_[matrix.module + ".weight"] = matrix.module;
    }
    if (merging_unties(spec)) shapes_[kHeadWeight] = shapes_.at(kEmbeddingWeight);
  }

  const Shapes& shapes() const override { return shapes_; }
  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    if (factors_->shapes().contains(tensor)) return factors_->read(tensor, rows, cols);
    // A head that was tied has no weight of its own in `base_`, and starts from the embedding.
    std::vector<float> values = base_->read(base_->shapes().contains(tensor) ? tensor : kEmbeddingWeight, rows, cols);
    const auto module = adapted_.find(tensor);
    if (module == adapted_.end() || values.empty()) return values;

    if (!is_of_routed_experts(tensor)) return merged(values, module->second, rows, cols, 0);
    const int64_t outputs = shapes_.at(tensor).front() / spec_.moe.num_experts;
    for (int64_t expert = rows.begin / outputs; expert * outputs < rows.end; ++expert) {
      const Range own = rows.overlap({expert * outputs, (expert + 1) * outputs});
      const std::span part =
          std::span(values).subspan((own.begin - rows.begin) * cols.size(), own.size() * cols.size());
      std::ranges::copy(merged(part, module->second, own, cols, expert), part.begin());
    }
    return values;
  }

 private:
  /// W [rows, cols] + scale × B [rows, r] × A [r, cols], or for the embedding scale × A [rows, r] × Bᵀ. Each expert has
  /// an A of its own.
  std::vector<float> merged(std::span<const float> values, const std::string& module, Range rows, Range cols,
                            int64_t expert) const {
    const Range ranks{0, spec_.lora.rank};
    const std::string a = lora_a_name(spec_, module);
    const std::string b = lora_b_name(module);
    const bool is_embedding = module == kWordEmbedding;
    std::vector<float> left = factors_->read(is_embedding ? a : b, rows, ranks);
    for (float& value : left) value *= spec_.lora.scale();
    const std::vector<float> right =
        is_embedding ? transposed(factors_->read(b, cols, ranks), cols.size())
                     : factors_->read(a, {expert * ranks.size(), (expert + 1) * ranks.size()}, cols);
    const Buffer sum = put(values, rows.size());
    backend_->run(
        ops::Matmul{.a = put(left, rows.size()), .b = put(right, ranks.size()), .out = sum, .accumulate = true});
    return download_floats(*backend_, sum);
  }

  Buffer put(std::span<const float> values, int64_t rows) const {
    Buffer matrix = backend_->allocate(kLabel, DType::fp32, rows, std::ssize(values) / rows);
    upload_floats(*backend_, values, matrix);
    return matrix;
  }

  ModelSpec spec_;
  std::shared_ptr<const WeightSource> base_;
  std::shared_ptr<const WeightSource> factors_;
  std::unique_ptr<Backend> backend_;
  Shapes shapes_;
  std::map<std::string, std::string> adapted_;  ///< the names of the adapted modules, by their weight's name
};

class GrownWeights : public WeightSource {
 public:
  GrownWeights(std::shared_ptr<const WeightSource> base, int64_t vocabulary)
      : base_(std::move(base)), shapes_(base_->shapes()) {
    for (const char* name : {kEmbeddingWeight, kHeadWeight}) {
      if (shapes_.contains(name)) shapes_[name].front() = vocabulary;
    }
  }

  const Shapes& shapes() const override { return shapes_; }
  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    const Range old = rows.overlap({0, rows_of(base_->shapes().at(tensor))});
    std::vector<float> values = old.size() > 0 ? base_->read(tensor, old, cols) : std::vector<float>();
    for (int64_t row = old.size(); row < rows.size(); ++row) {
      const std::vector<float>& mean = mean_row(tensor);
      values.insert(values.end(), mean.begin() + cols.begin, mean.begin() + cols.end);
    }
    return values;
  }

 private:
  const std::vector<float>& mean_row(const std::string& tensor) const {
    std::vector<float>& mean = means_[tensor];
    if (!mean.empty()) return mean;
    const int64_t rows = base_->shapes().at(tensor).front();
    const int64_t width = base_->shapes().at(tensor).back();
    std::vector<double> sums(width);
    for (int64_t first = 0, step = ceil_div(kMiB, width); first < rows; first += step) {
      const std::vector<float> values = base_->read(tensor, {first, std::min(first + step, rows)}, {0, width});
      for (size_t i = 0; i < values.size(); ++i) sums[i % width] += values[i];
    }
    for (const double sum : sums) mean.push_back(static_cast<float>(sum / static_cast<double>(rows)));
    return mean;
  }

  std::shared_ptr<const WeightSource> base_;
  Shapes shapes_;
  mutable std::map<std::string, std::vector<float>> means_;
};

class UpcycledWeights : public WeightSource {
 public:
  UpcycledWeights(std::shared_ptr<const WeightSource> dense, const ModelSpec& spec, std::unique_ptr<WeightSource> drawn)
      : dense_(std::move(dense)), experts_(spec.moe.num_experts), drawn_(std::move(drawn)) {}

  const Shapes& shapes() const override { return drawn_->shapes(); }

  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    if (dense_->shapes().contains(tensor)) return dense_->read(tensor, rows, cols);
    if (tensor.ends_with(".shared_experts.down_proj.weight")) return std::vector<float>(rows.size() * cols.size());
    if (!is_of_routed_experts(tensor)) return drawn_->read(tensor, rows, cols);

    // The stacked tensor repeats the MLP's: gate and up in turn, or one of its projections.
    const std::string mlp = tensor.substr(0, tensor.find("experts."));
    const std::string own = tensor.substr(tensor.find('.', mlp.size()) + 1);
    const std::string kind = tensor.substr(tensor.rfind('.'));
    const std::vector<std::string> parts = own.starts_with("gate_up")
                                               ? std::vector{mlp + "gate_proj" + kind, mlp + "up_proj" + kind}
                                               : std::vector{mlp + own};
    const int64_t length = shapes().at(tensor).front() / experts_ / std::ssize(parts);
    const bool is_vector = shapes().at(tensor).size() == 1;
    std::vector<float> values;
    for (Range left = is_vector ? cols : rows; left.size() > 0;) {
      const Range run = Range{left.begin % length, left.begin % length + left.size()}.overlap({0, length});
      const std::string& part = parts[left.begin / length % parts.size()];
      const std::vector<float> copied = is_vector ? dense_->read(part, rows, run) : dense_->read(part, run, cols);
      values.insert(values.end(), copied.begin(), copied.end());
      left.begin += run.size();
    }
    return values;
  }

 private:
  std::shared_ptr<const WeightSource> dense_;
  int64_t experts_;
  std::unique_ptr<WeightSource> drawn_;
};

class JoinedWeights : public WeightSource {
 public:
  JoinedWeights(std::shared_ptr<const WeightSource> first, std::shared_ptr<const WeightSource> second,
                const std::vector<std::string>& more)
      : first_(std::move(first)), second_(std::move(second)), shapes_(first_->shapes()) {
    for (const std::string& name : more) shapes_.emplace(name, second_->shapes().at(name));
  }

  const Shapes& shapes() const override { return shapes_; }
  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    return (first_->shapes().contains(tensor) ? first_ : second_)->read(tensor, rows, cols);
  }

 private:
  std::shared_ptr<const WeightSource> first_;
  std::shared_ptr<const WeightSource> second_;
  Shapes shapes_;
};

}  // namespace

std::unique_ptr<WeightSource> drawn_weights(const ModelSpec& spec, RandomKey key, std::unique_ptr<Backend> backend) {
  return std::make_unique<DrawnWeights>(spec, key, std::move(backend));
}

std::unique_ptr<WeightSource> merged_weights(const ModelSpec& spec, std::shared_ptr<const WeightSource> base,
                                             std::shared_ptr<const WeightSource> factors,
                                             std::unique_ptr<Backend> backend) {
  return std::make_unique<MergedWeights>(spec, std::move(base), std::move(factors), std::move(backend));
}

std::shared_ptr<const WeightSource> grown_weights(std::shared_ptr<const WeightSource> base, int64_t vocabulary) {
  if (base->shapes().at(kEmbeddingWeight).front() >= vocabulary) return base;
  return std::make_shared<GrownWeights>(std::move(base), vocabulary);
}

std::shared_ptr<const WeightSource> starting_weights(std::shared_ptr<const WeightSource> base, const ModelSpec& spec,
                                                     RandomKey key, std::unique_ptr<Backend> backend) {
  base = grown_weights(std::move(base), spec.vocab_size);
  const auto is_of_experts = [](const auto& entry) { return is_of_routed_experts(entry.first); };
  if (!spec.moe || std::ranges::any_of(base->shapes(), is_of_experts)) return base;
  return std::make_shared<UpcycledWeights>(std::move(base), spec, drawn_weights(spec, key, std::move(backend)));
}

std::unique_ptr<WeightSource> joined_weights(std::shared_ptr<const WeightSource> first,
                                             std::shared_ptr<const WeightSource> second,
                                             const std::vector<std::string>& more) {
  return std::make_unique<JoinedWeights>(std::move(first), std::move(second), more);
}

}  // namespace lockstep
