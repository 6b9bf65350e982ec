// Which kernels a config's attention takes on a GPU, for the log and for a plan.
#pragma once

#include <optional>

#include "core/gpu/cudnn_plan.h"
#include "training/config/config.h"

namespace lockstep {

/// The shape of one rank's attention backward pass over a full microbatch. With packed documents, it allows for a
/// document as long as the sequence. It has the sliding window if any layer does.
AttentionShape attention_shape(const Config& config);

struct AttentionPath {
  std::string description;  ///< "cuDNN, with packed documents", or "the portable kernels, because …"
  bool is_slow = false;     ///< the portable kernels run at a sequence length at which they cost real time
  bool is_deterministic = true;
};

/// Which attention kernels run for `shape`, and why. `cudnn` is absent if the job has no cuDNN, or has stopped using
/// it.
AttentionPath attention_path(const Config& config, const AttentionShape& shape,
                             const std::optional<CudnnSetting>& cudnn);

}  // namespace lockstep
