#include "training/device/attention_path.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

AttentionPath portable_path(const AttentionShape& shape, const std::string& reason) {
  // In short sequences attention is a small part of a step, whatever runs it.
  const bool is_slow = shape.seq_length >= kShortestCudnnSequence;
  return {fmt::format("the {}portable kernels, because {}", is_slow ? "SLOW " : "", reason), is_slow};
}

std::string_view why_not_deterministic(const CudnnSetting& cudnn) {
  if (!cudnn.deterministic) return "as run.deterministic_attention asks";
  if (cudnn.architecture / 10 == 10) return "which on this GPU takes cuDNN 9.18";
  return cudnn.architecture / 10 == 9 ? "which at this length takes cuDNN 9.25"
                                      : "which this GPU cannot be at this length";
}

AttentionPath cudnn_path(const AttentionShape& shape, const CudnnSetting& cudnn) {
  std::vector<std::string> masks;
  if (shape.is_packed()) masks.emplace_back("packed documents");
  if (shape.window > 0) masks.push_back(fmt::format("a sliding window of {}", shape.window));
  if (shape.soft_cap > 0) masks.emplace_back("a soft cap");
  AttentionPath path{masks.empty() ? "cuDNN" : fmt::format("cuDNN, with {}", fmt::join(masks, " and "))};
  const CudnnCall::Pass pass = plan_cudnn_call(shape, cudnn).pass;
  path.is_deterministic = pass != CudnnCall::Pass::backward_atomic;
  if (!path.is_deterministic)
    path.description += fmt::format("; its backward pass is not deterministic, {}", why_not_deterministic(cudnn));
  if (pass == CudnnCall::Pass::backward_ordered && cudnn.architecture / 10 == 9)
    path.description += "; at this length its backward pass is deterministic from cuDNN 9.25 on";
  return path;
}

}  // namespace

AttentionShape attention_shape(const Config& config) {
  const AttentionSpec spec = config.model.layers().front().attention;  // the layers differ only in their window
  const int64_t window = config.model.windowed_layers() > 0 ? config.model.sliding_window : 0;
  const int64_t length = config.data.seq_length;
  const int64_t sharers = config.parallel.tensor * config.parallel.context;
  return {.backward = true,
          .dtype = working_dtype(config),
          .sequences = sequences_per_microbatch(config),
          .seq_length = length,
          .heads = spec.heads / sharers,
          .kv_heads = std::max<int64_t>(spec.kv_heads / sharers, 1),
          .head_size = spec.head_size,
          .window = window < length ? window : 0,
          .longest_document = mask_options(config).lists_documents() ? length : 0,
          .has_dropout = spec.dropout > 0,
          .multiplier = spec.multiplier,
          .soft_cap = spec.soft_cap};
}

AttentionPath attention_path(const Config& config, const AttentionShape& shape,
                             const std::optional<CudnnSetting>& cudnn) {
  if (config.run.bitwise)
    return portable_path(shape, "cuDNN does not promise run.bitwise the same bits for every shape");
  if (!config.run.fused_attention) return portable_path(shape, "run.fused_attention is false");
  const CudnnSetting setting = cudnn.value_or(CudnnSetting());
  if (const std::string obstacle = obstacle_to_cudnn(shape.forward(), setting); !obstacle.empty())
    return portable_path(shape, obstacle);
  if (!cudnn) return portable_path(shape, "cuDNN cannot be used");
  const std::string obstacle = obstacle_to_cudnn(shape, setting);
  if (obstacle.empty()) return cudnn_path(shape, setting);
  AttentionPath path = portable_path(shape, obstacle);
  path.description = "in the backward pass, " + path.description;
  return path;
}

}  // namespace lockstep
