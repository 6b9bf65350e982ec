#pragma once

#include <filesystem>

#include "model/spec.h"
#include "model/weight_source.h"

namespace lockstep::hugging_face {

struct WeightFormat {
  DType dtype = DType::fp32;
  int64_t shard_bytes = 5'000'000'000;  ///< the most bytes in a shard, unless one tensor is larger
};

/// Writes model.safetensors, or shards and their index, a few MiB at a time. A value that is not finite in
/// `format.dtype` is refused.
void write_weights(const std::filesystem::path& folder, const ModelSpec& spec, const WeightSource& ours,
                   const WeightFormat& format);

/// Writes peft's adapter_model.safetensors and adapter_config.json, from the factors that `spec.lora` makes and any
/// whole tensors beside them.
/// `base` is the absolute folder of the model that they adapt; one in the hub's cache is named by its id and commit.
void write_adapter(const std::filesystem::path& folder, const ModelSpec& spec, const WeightSource& factors, DType dtype,
                   const std::filesystem::path& base);

}  // namespace lockstep::hugging_face
