#include "model/hugging_face/weight_writer.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/io/json.h"
#include "core/io/model_folder.h"
#include "core/io/safetensors.h"
#include "model/families/family.h"
#include "model/hugging_face/expert_layout.h"
#include "model/hugging_face/names.h"
#include "model/inventory.h"
#include "model/lora/targets.h"

namespace lockstep::hugging_face {
namespace {

namespace fs = std::filesystem;

/// One Hugging Face tensor, as the Lockstep tensors that are concatenated along the outputs to form it.
struct Assembly {
  std::map<int64_t, std::string> parts;  ///< our tensors' names, by the output at which each begins
  bool is_transposed = false;
  int64_t interleave = 0;  ///< as in `Location`

  void add(const Location& location, const std::string& tensor) {
    parts[location.first_output] = tensor;
    is_transposed = location.is_transposed;
    interleave = location.interleave;
  }
};
using Assemblies = std::map<std::string, Assembly>;

std::vector<int64_t> shape_of(const Assembly& assembly, const Shapes& shapes) {
  const auto& [first_output, last_part] = *assembly.parts.rbegin();
  std::vector<int64_t> shape = shapes.at(last_part);
  shape.front() += first_output;
  if (assembly.is_transposed) std::ranges::reverse(shape);
  return shape;
}

template <class T>
void write_as(const std::vector<float>& values, const std::string& tensor, AtomicFile& file) {
  const std::vector<T> stored(values.begin(), values.end());
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(static_cast<float>(stored[i])))
      refuse("{} has the value {}, which is not finite in the export's type", tensor, values[i]);
  }
  file.write(std::as_bytes(std::span(stored)));
}

void write_tensor(const Assembly& assembly, const WeightSource& source, DType dtype, AtomicFile& file) {
  const auto write = dtype == DType::fp32   ? write_as<float>
                     : dtype == DType::bf16 ? write_as<BFloat16>
                                            : write_as<Float16>;
  if (assembly.interleave > 0) {
    const std::vector<int64_t>& shape = source.shapes().at(assembly.parts.begin()->second);
    for (int64_t first = 0; first < shape.front(); first += assembly.interleave) {
      const Range run{first, first + assembly.interleave};
      for (const auto& [first_output, name] : assembly.parts)
        write(shape.size() == 1 ? source.read(name, {0, 1}, run) : source.read(name, run, {0, shape.back()}), name,
              file);
    }
    return;
  }
  std::vector<float> whole;  // only for the transposed matrices, which are small
  for (const auto& [first_output, name] : assembly.parts) {
    const std::vector<int64_t>& shape = source.shapes().at(name);
    const int64_t rows_at_a_time = ceil_div(kMiB, shape.back());
    for (int64_t row = 0; row < rows_of(shape); row += rows_at_a_time) {
      const std::vector<float> values =
          source.read(name, {row, std::min(row + rows_at_a_time, rows_of(shape))}, {0, shape.back()});
      if (assembly.is_transposed) {
        whole.insert(whole.end(), values.begin(), values.end());
      } else {
        write(values, name, file);
      }
    }
  }
  if (assembly.is_transposed)
    write(transposed(whole, shape_of(assembly, source.shapes()).back()), assembly.parts.begin()->second, file);
}

/// The bias that balances experts moves by steps that 16 bits would lose.
bool stays_in_fp32(const std::string& name) { return name.ends_with(".e_score_correction_bias"); }

void write_file(const fs::path& path, const Assemblies& assemblies, const WeightSource& source, DType dtype) {
  std::vector<SafetensorsEntry> entries;
  for (const auto& [name, assembly] : assemblies)
    entries.push_back({name, shape_of(assembly, source.shapes()), stays_in_fp32(name)});
  AtomicFile file(path);
  file.write(safetensors_header(entries, dtype));
  for (const auto& [name, assembly] : assemblies)
    write_tensor(assembly, source, stays_in_fp32(name) ? DType::fp32 : dtype, file);
  file.commit();
}

/// peft's `target_modules`: the shortest names that select exactly the adapted modules, such as "q_proj" if every
/// layer's is adapted.
std::set<std::string> target_modules(const ModelSpec& spec) {
  const auto last_part = [](const std::string& module) { return module.substr(module.rfind('.') + 1); };
  std::vector<MatrixShape> linears = adaptable_modules(spec);
  std::erase_if(linears, [](const MatrixShape& linear) { return is_of_routed_experts(linear.module); });
  std::set<std::string> ambiguous;
  if (spec.moe) ambiguous = {"gate_proj", "up_proj", "down_proj"};  // peft would take these for the experts' too
  for (const MatrixShape& linear : linears) {
    if (!is_lora_target(spec, linear.module)) ambiguous.insert(last_part(locate(spec, linear.module).module));
  }
  std::set<std::string> targets;
  for (const MatrixShape& linear : linears) {
    const std::string module = locate(spec, linear.module).module;
    if (is_lora_target(spec, linear.module))
      targets.insert(ambiguous.contains(last_part(module)) ? module : last_part(module));
  }
  return targets;
}

std::string peft_name(const std::string& module, std::string_view tensor) {
  return fmt::format("base_model.model.{}{}", module, tensor);
}

void add_factors(const ModelSpec& spec, const std::string& module, Assemblies& all) {
  Location location = locate(spec, module);
  const bool is_embedding = module == kWordEmbedding;
  // peft keeps an embedding's A as [r, vocabulary].
  all[peft_name(location.module, is_embedding ? ".lora_embedding_A" : ".lora_A.weight")].add(
      {.is_transposed = is_embedding}, lora_a_name(spec, module));
  location.is_transposed = false;
  all[peft_name(location.module, is_embedding ? ".lora_embedding_B" : ".lora_B.weight")].add(location,
                                                                                             lora_b_name(module));
}

/// LoRA's factors, with the experts' B as peft keeps it: [outputs, r × experts], the expert changing fastest.
class PeftFactors : public WeightSource {
 public:
  PeftFactors(const ModelSpec& spec, const WeightSource& factors)
      : spec_(spec), factors_(factors), shapes_(factors.shapes()) {
    for (auto& [name, shape] : shapes_) {
      if (is_an_experts_b(name)) shape = {shape[0] / spec.moe.num_experts, shape[1] * spec.moe.num_experts};
    }
  }

  const Shapes& shapes() const override { return shapes_; }

  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    if (!is_an_experts_b(tensor)) return factors_.read(tensor, rows, cols);
    const int64_t experts = spec_.moe.num_experts;
    const int64_t outputs = shapes_.at(tensor).front();
    const std::vector<float> all = factors_.read(tensor, {0, experts * outputs}, {0, spec_.lora.rank});
    const bool takes_turns =
        find_family(spec_.family)->expert_layouts.front().interleaves() && tensor.find("gate_up") != std::string::npos;
    std::vector<float> values;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t output = takes_turns ? row % 2 * (outputs / 2) + row / 2 : row;
      for (int64_t col = cols.begin; col < cols.end; ++col)
        values.push_back(all[(col % experts * outputs + output) * spec_.lora.rank + col / experts]);
    }
    return values;
  }

 private:
  static bool is_an_experts_b(const std::string& name) {
    return is_of_routed_experts(name) && name.ends_with(".lora_B.weight");
  }

  const ModelSpec& spec_;
  const WeightSource& factors_;
  Shapes shapes_;
};

/// Adds the factors of one of the experts' two parameters, and returns its name for peft's `target_parameters`. peft
/// wraps their module once for each, so that with both the first is in a `base_layer`.
std::string add_experts_factors(const ModelSpec& spec, const std::string& module, Assemblies& all) {
  const std::string theirs = locate(spec, module).module;
  const std::string down = module.substr(0, module.rfind('.')) + ".down_proj";
  const std::string wrapper =
      theirs.substr(0, theirs.rfind('.')) + (module != down && is_lora_target(spec, down) ? ".base_layer" : "");
  all[peft_name(wrapper, ".lora_A.weight")].add({}, lora_a_name(spec, module));
  all[peft_name(wrapper, ".lora_B.weight")].add({}, lora_b_name(module));
  return theirs;
}

/// Adds the whole tensors of the base model that `weights` has, and returns peft's `modules_to_save`. The others are
/// adapted modules whose vocabulary has grown.
std::set<std::string> add_whole_tensors(const ModelSpec& spec, const WeightSource& weights, Assemblies& all) {
  std::set<std::string> saved;
  const auto add = [&](const std::string& module, const std::string& kind, const std::string& tensor) {
    const std::string theirs = locate(spec, module).module;
    if (is_module_to_save(spec, module)) saved.insert(theirs);
    all[peft_name(theirs, (is_lora_target(spec, module) ? ".base_layer" : "") + kind)].add(locate_tensor(spec, tensor),
                                                                                           tensor);
  };
  for (const auto& [name, shape] : weights.shapes()) {
    if (is_lora_factor(name)) continue;
    const std::string module = name.substr(0, name.rfind('.'));
    if (is_of_routed_experts(name) || is_a_router(module))
      refuse("the run trained {} in full, which its peft adapter cannot record; use --merge-lora", module);
    add(module, name.substr(module.size()), name);
    if (module == kWordEmbedding && spec.ties_embeddings()) add(kOutputHead, ".weight", name);
  }
  return saved;
}

}  // namespace

void write_weights(const fs::path& folder, const ModelSpec& spec, const WeightSource& ours,
                   const WeightFormat& format) {
  const std::unique_ptr<WeightSource> laid_out =
      spec.moe ? in_layout(ours, spec, find_family(spec.family)->expert_layouts.front()) : nullptr;
  const WeightSource& weights = laid_out ? *laid_out : ours;
  Assemblies all;
  for (const auto& [name, shape] : weights.shapes()) {
    const Location location = locate_stored(spec, name);
    all[location.module].add(location, name);
  }
  std::vector<Assemblies> shards;
  int64_t total = 0;
  int64_t room = 0;
  for (const auto& entry : all) {
    const std::vector<int64_t> shape = shape_of(entry.second, weights.shapes());
    const int64_t bytes =
        rows_of(shape) * shape.back() * size_of(stays_in_fp32(entry.first) ? DType::fp32 : format.dtype);
    if (bytes > room) {
      shards.emplace_back();
      room = format.shard_bytes;
    }
    shards.back().insert(entry);
    room -= bytes;
    total += bytes;
  }
  if (shards.size() == 1) return write_file(folder / "model.safetensors", all, weights, format.dtype);

  nlohmann::json index = {{"metadata", {{"total_size", total}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_file(folder / file, shards[i], weights, format.dtype);
    for (const auto& [name, assembly] : shards[i]) index["weight_map"][name] = file;
  }
  write_file_atomically(folder / "model.safetensors.index.json", index.dump(2) + "\n");
}

void write_adapter(const fs::path& folder, const ModelSpec& spec, const WeightSource& factors, DType dtype,
                   const fs::path& base) {
  Assemblies all;
  std::set<std::string> parameters;
  for (const MatrixShape& matrix : adaptable_modules(spec)) {
    if (!is_lora_target(spec, matrix.module)) continue;
    if (is_of_routed_experts(matrix.module)) {
      parameters.insert(add_experts_factors(spec, matrix.module, all));
    } else {
      add_factors(spec, matrix.module, all);
    }
  }
  std::set<std::string> saved = add_whole_tensors(spec, factors, all);
  std::set<std::string> targets = target_modules(spec);
  // transformers 4 calls GPT-NeoX's head by its stored name, and peft passes over a module that it does not find.
  if (const std::string older(find_family(spec.family)->stored_head); older != kOutputHead) {
    for (const auto& [name, assembly] : Assemblies(all)) {
      if (const size_t at = name.find(kOutputHead); at != std::string::npos)
        all[std::string(name).replace(at, std::string_view(kOutputHead).size(), older)] = assembly;
    }
    if (saved.contains(kOutputHead)) saved.insert(older);
    if (is_lora_target(spec, kOutputHead)) targets.insert(older);
  }
  write_file(folder / "adapter_model.safetensors", all, PeftFactors(spec, factors), dtype);

  const LoraSpec& lora = spec.lora;
  const std::optional<HubSnapshot> snapshot = snapshot_at(base);
  const bool is_whole = lora.alpha == std::trunc(lora.alpha) && lora.alpha < 1e9;  // some loaders want an integer
  nlohmann::json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", snapshot ? snapshot->id : base.string()},
      {"revision", snapshot ? nlohmann::json(snapshot->commit) : nlohmann::json()},
      {"r", lora.rank},
      {"lora_alpha", is_whole ? nlohmann::json(static_cast<int64_t>(lora.alpha)) : nlohmann::json(lora.alpha)},
      {"lora_dropout", lora.dropout},
      {"target_modules", targets},
      {"fan_in_fan_out", locate(spec, inventory_of(spec).linears.front().module).is_transposed},
      {"bias", "none"},
      {"inference_mode", true}};
  if (!parameters.empty()) config["target_parameters"] = parameters;
  if (!saved.empty()) config["modules_to_save"] = saved;
  if (spec.ties_embeddings() && saved.contains(kOutputHead)) config["ensure_weight_tying"] = true;
  write_file_atomically(folder / "adapter_config.json", dump_json(config, 2) + "\n");
}

}  // namespace lockstep::hugging_face
