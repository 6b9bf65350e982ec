// Weight sources that store nothing, and compute each slice as it is read.
#pragma once

#include <memory>

#include "core/backend.h"
#include "model/spec.h"
#include "model/weight_source.h"

namespace lockstep {

/// The random initial weights of a new model of this spec, with its LoRA factors if it has any, drawn on `backend`.
std::unique_ptr<WeightSource> drawn_weights(const ModelSpec& spec, RandomKey key, std::unique_ptr<Backend> backend);

/// `base` with the LoRA adapters of `spec` merged in, W + scale × B A, computed on `backend`. `factors` also has
/// the `modules_to_save`. An adapter on a tied embedding or output head unties them.
std::unique_ptr<WeightSource> merged_weights(const ModelSpec& spec, std::shared_ptr<const WeightSource> base,
                                             std::shared_ptr<const WeightSource> factors,
                                             std::unique_ptr<Backend> backend);

/// `base` with at least `vocabulary` rows in its embedding and its output head. Each new row is the mean of the old
/// ones, so that the new tokens hardly change what the model predicts.
std::shared_ptr<const WeightSource> grown_weights(std::shared_ptr<const WeightSource> base, int64_t vocabulary);

/// The tensors of `first`, and those of `second` that are named in `more`.
std::unique_ptr<WeightSource> joined_weights(std::shared_ptr<const WeightSource> first,
                                             std::shared_ptr<const WeightSource> second,
                                             const std::vector<std::string>& more);

}  // namespace lockstep
