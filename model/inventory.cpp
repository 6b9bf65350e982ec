#include "model/inventory.h"

#include "core/shape_backend.h"
#include "model/layers/output_head.h"
#include "model/transformer_layer.h"
#include "parallel/shape_world.h"
#include "parallel/timeline.h"

#include <algorithm>
#include <list>

namespace lockstep {
namespace {

MatrixShape shape_of(const ParameterSpec& matrix) {
  return {matrix.name.substr(0, matrix.name.rfind(".weight")), matrix.rows.global, matrix.cols.global,
          std::max<int64_t>(matrix.experts, 1)};
}

/// Adds the table's parameters to `inventory`. `layer_of_unit` gives the layer index of each unit that is a transformer
/// layer.
void add_parameters(const ModelContext& context, const std::map<Unit, int64_t>& layer_of_unit, Inventory& inventory) {
  std::list<Parameter> all(context.table.frozen_parameters().begin(), context.table.frozen_parameters().end());
  all.insert(all.end(), context.table.parameters().begin(), context.table.parameters().end());
  for (const Parameter& parameter : all) inventory.parameters.emplace_back(parameter.spec).copies = {};

  all.sort([](const Parameter& a, const Parameter& b) { return a.slot.unit < b.slot.unit; });  // stable
  for (const auto& [spec, slot] : all) {
    const bool is_adapter = is_lora_factor(spec.name);
    const bool is_table = spec.role == ParameterRole::embedding;
    (is_adapter ? inventory.adapter_parameters : inventory.model_parameters) += spec.elements();
    if (!spec.is_frozen()) inventory.trained_parameters += spec.elements();
    const int64_t active =
        spec.experts > 0 ? spec.elements() / spec.experts * context.spec.moe.router_topk : spec.elements();
    if (!is_adapter) inventory.active_parameters += active;
    if (is_adapter && !is_table) inventory.adapter_matmul_weights += active;
    if (is_adapter || !spec.is_matrix()) continue;
    if (const auto layer = layer_of_unit.find(slot.unit); layer != layer_of_unit.end())
      inventory.layers[layer->second].matmul_weights += active;
    inventory.matrices.push_back(shape_of(spec));
    if (spec.experts > 0) inventory.expert_linears.push_back(shape_of(spec));
    if (spec.experts == 0 && spec.role != ParameterRole::router) {
      (is_table ? inventory.embeddings : inventory.linears).push_back(shape_of(spec));
    } else if (spec.is_frozen()) {
      inventory.frozen_matmul_weights += active;
    }
  }
  if (context.spec.ties_embeddings()) {
    inventory.linears.emplace_back(inventory.embeddings.front()).module = kOutputHead;
    inventory.matrices.push_back(inventory.head());
  }
  for (const MatrixShape& linear : inventory.linears) {
    if (context.group_of(linear.module) == ParameterGroup::frozen) inventory.frozen_matmul_weights += linear.elements();
  }
}

}  // namespace

Shapes Inventory::shapes() const {
  Shapes all;
  for (const ParameterSpec& parameter : parameters) all[parameter.name] = parameter.shape();
  for (const auto& [name, length] : buffers) all[name] = {length};
  return all;
}

std::map<int64_t, double> Inventory::window_shares() const {
  std::map<int64_t, double> shares;
  double total = 0;
  for (const LayerInventory& layer : layers) {
    shares[layer.spec.attention.window] += static_cast<double>(layer.attention_channels());
    total += static_cast<double>(layer.attention_channels());
  }
  for (auto& [window, share] : shares) share /= total;
  return shares;
}

Inventory inventory_of(const ModelSpec& spec) {
  Inventory inventory;
  ShapeBackend backend({}, [](const Op& /*op*/) { return 0; });
  const std::unique_ptr<World> world = make_solo_world();
  Timeline timeline(backend);
  const Groups groups(*world, backend, timeline, Grid(world->place(), 1, 1), {spec.num_key_value_heads});
  ParameterTable table(backend, DType::fp32);
  WeightGatherer gatherer(table, {groups.replicas.get()});
  const ModelContext context{spec, backend, groups, table, gatherer, inventory.linear_numbers, DType::fp32, false};
  RotaryTables rotary(backend);

  const Embedding embedding(context);
  std::map<Unit, int64_t> layer_of_unit;
  for (const LayerSpec& layer : spec.layers()) {
    const int64_t index = std::ssize(inventory.layers);
    const Units units = TransformerLayer(context, layer, rotary, index).units();
    for (const Unit unit : units) layer_of_unit[unit] = index;
    inventory.layers.push_back({layer, std::ssize(units)});
  }
  const OutputHead head(context, &embedding);
  inventory.units_outside_layers = table.units() - std::ssize(layer_of_unit);

  add_parameters(context, layer_of_unit, inventory);
  for (const auto& [name, buffer] : table.buffers()) inventory.buffers[name] = std::ssize(buffer.values);
  return inventory;
}

std::vector<MatrixShape> adaptable_modules(const ModelSpec& spec) {
  Inventory model = inventory_of(spec);
  model.linears.insert(model.linears.begin(), model.embeddings.front());
  model.linears.insert(model.linears.end(), model.expert_linears.begin(), model.expert_linears.end());
  return model.linears;
}

}  // namespace lockstep
