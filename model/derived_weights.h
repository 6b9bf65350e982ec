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

/// What a run of `spec` starts with, from `base`: `grown_weights`, and if `base` is dense and `spec` is not, upcycled.
/// Each expert is then a copy of its layer's MLP. The routers and any shared experts are drawn from `key`, but a shared
/// expert's output projection is zeros, so a model whose experts' weights add up to 1 starts as the dense one.
std::shared_ptr<const WeightSource> starting_weights(std::shared_ptr<const WeightSource> base, const ModelSpec& spec,
                                                     RandomKey key, std::unique_ptr<Backend> backend);

/// The tensors of `first`, and those of `second` that are named in `more`.
std::unique_ptr<WeightSource> joined_weights(std::shared_ptr<const WeightSource> first,
                                             std::shared_ptr<const WeightSource> second,
                                             const std::vector<std::string>& more);

}  // namespace lockstep
