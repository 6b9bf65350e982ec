#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/context.h"
#include "model/weight_source.h"

namespace lockstep {

/// A module with a weight matrix [outputs, inputs]. An embedding's "outputs" are the ids that it has rows for.
struct MatrixShape {
  std::string module;  ///< our name, such as "model.layers.0.mlp.up_proj"
  int64_t outputs = 0;
  int64_t inputs = 0;
  int64_t stacked = 1;  ///< the routed experts of a layer are one module, with their outputs one after another

  int64_t elements() const { return outputs * inputs; }
};

struct LayerInventory {
  LayerSpec spec;
  int64_t units = 0;           ///< of sharding
  int64_t matmul_weights = 0;  ///< the weight elements that multiply each token, without adapters

  /// heads × the mean size of a key and a value. Each pair of a query and a key costs two multiply-adds for each of
  /// these channels.
  int64_t attention_channels() const {
    return spec.attention.heads * (spec.attention.head_size + spec.attention.value_size()) / 2;
  }
};

/// What the whole, unsharded model consists of, as the layers' own constructors declare it. FLOPs, the balance of
/// pipeline stages, LoRA's targets, plans and the monitors all read this, so none of them restates the architecture.
struct Inventory {
  /// Every parameter: the frozen ones and then the trained ones, each in the order of the forward pass.
  std::vector<ParameterSpec> parameters;
  std::vector<MatrixShape> embeddings;
  /// The linear layers in the order of the forward pass, with Q, K and V apart. The last is the output head, tied or
  /// not.
  std::vector<MatrixShape> linears;
  /// The routed experts' linear layers. Neither they nor the routers are `linears`.
  std::vector<MatrixShape> expert_linears;
  /// All of the above and the routers, in the order of the forward pass.
  std::vector<MatrixShape> matrices;
  std::map<std::string, int64_t> buffers;  ///< their lengths
  std::vector<LayerInventory> layers;
  LinearNumbers linear_numbers;
  int64_t units_outside_layers = 0;  ///< the sharding units of the embeddings and the output head
  int64_t model_parameters = 0;      ///< elements, without adapters
  int64_t active_parameters = 0;     ///< the same without the experts that a token does not choose
  int64_t adapter_parameters = 0;
  int64_t trained_parameters = 0;
  /// The adapters' elements that multiply each token, and those of the linear layers that get no gradient.
  int64_t adapter_matmul_weights = 0;
  int64_t frozen_matmul_weights = 0;

  const MatrixShape& head() const { return linears.back(); }

  /// Of the parameters and the buffers.
  Shapes shapes() const;
  /// For each sliding window (0: none), the share of the model's attention channels that has it.
  std::map<int64_t, double> window_shares() const;
};

/// Finds the inventory by constructing the model for one rank, without allocating any tensor.
Inventory inventory_of(const ModelSpec& spec);
/// The modules that can have a LoRA adapter: the word embedding, the linear layers, and then the experts'.
std::vector<MatrixShape> adaptable_modules(const ModelSpec& spec);

}  // namespace lockstep
