// What every module of the model is given, and the conventions that all of them follow.
//
// There is no autograd tape. A module has `forward`, `backward_input` and `backward_weight`, and keeps nothing
// between them: what the backward pass needs is in a `Saved` struct that the caller holds for each microbatch.
// Weight gradients are added to those in the parameter table, which is how gradient accumulation happens.
//
// Every tensor is a matrix, with a microbatch's samples laid end to end as its rows. Shapes in model/ are one rank's:
//
//   tp, cp  the sizes of the tensor-parallel and of the context-parallel group
//   sp      tp with sequence parallelism, else 1
//   tokens  micro_batch_size × seq_length / cp, which is `Microbatch::size()`
//   d_x     the gradient of the loss with respect to x
//
// The residual, which goes from layer to layer and between pipeline stages, is [tokens / sp, hidden].
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>

#include "model/lora/targets.h"
#include "model/spec.h"
#include "parallel/groups.h"
#include "parallel/sharding/weight_gatherer.h"

namespace lockstep {

/// Into how many chunks a microbatch's tokens are cut, so that one chunk's tensor-parallel collective overlaps
/// another's GEMM.
struct TokenChunking {
  int64_t most_chunks = 1;
  int64_t fewest_tokens = 1;  ///< in a chunk
};

/// Numbers the whole model's linear layers in the order of the forward pass; a fused QKV projection is one of them.
/// FP8 scales and LoRA's dropout are keyed by these numbers, which therefore must not depend on the layout.
class LinearNumbers {
 public:
  /// A linear layer that is not known yet gets the next number.
  int64_t of(const std::string& module) { return numbers_.try_emplace(module, size()).first->second; }
  int64_t size() const { return std::ssize(numbers_); }

 private:
  std::map<std::string, int64_t> numbers_;
};

/// What a module needs from its rank. Everything that it refers to outlives the modules.
struct ModelContext {
  const ModelSpec& spec;
  Backend& backend;
  const Groups& groups;
  ParameterTable& table;
  WeightGatherer& weights;
  LinearNumbers& linear_numbers;  ///< of the whole model, from its inventory
  DType dtype;                    ///< of activations and working weights
  bool sequence_parallel;         ///< the tensor ranks split the residual's tokens
  TokenChunking chunking;
  bool is_frozen = false;  ///< no parameter trains, as in a teacher

  Buffer activation(std::string_view name, int64_t tokens, int64_t channels) const {
    return backend.allocate({name}, dtype, tokens, channels);
  }
  /// Whether the run is `run.bitwise`, in which no sum may depend on the layout; see docs/bitwise.md.
  bool is_bitwise() const { return backend.is_bitwise(); }
  /// The parameter group of one of the base model's modules. Under LoRA all but the `modules_to_save` are frozen.
  ParameterGroup group_of(const std::string& module) const {
    return is_frozen || (spec.lora && !is_module_to_save(spec, module)) ? ParameterGroup::frozen
                                                                        : ParameterGroup::trained;
  }
  float init_std() const { return static_cast<float>(spec.init_method_std); }
  /// For an embedding, or for an untied output head.
  float init_std_of(ParameterRole role) const {
    const double own = role == ParameterRole::head ? spec.head_init_method_std : spec.embedding_init_method_std;
    return own >= 0 ? static_cast<float>(own) : init_std();
  }
  /// For a projection into the residual. 2 × num_layers of them add up there, and the default keeps the sum's variance
  /// independent of the depth.
  float residual_init_std() const {
    if (spec.residual_init_method_std >= 0) return static_cast<float>(spec.residual_init_method_std);
    return init_std() / std::sqrt(static_cast<float>(2 * spec.num_layers));
  }
  /// For a parameter that is replicated on the tensor ranks and acts on the residual, such as a norm's gain. With
  /// sequence parallelism each rank sees only some tokens, so the gradient is all-reduced over the tensor group.
  Copies on_the_residual() const { return {groups.tensor.get(), sequence_parallel}; }
  /// For a replicated parameter whose gradient is always partial, and so always all-reduced over the tensor group.
  Copies summed_over_tensor_ranks() const { return {groups.tensor.get(), true}; }
  /// For the LoRA factor that every tensor rank holds whole. A bitwise run gives each rank its whole gradient.
  Copies replicated_factor() const { return {groups.tensor.get(), !is_bitwise()}; }
};

/// When weight gradients are computed: `now`, inside `backward_input`, whose collectives they can then hide, or
/// `later`, by `backward_weight`, as the zero-bubble schedule needs.
enum class WeightGradients : std::uint8_t { now, later };

}  // namespace lockstep
