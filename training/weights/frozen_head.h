// In a base model's output head, the rows of unused tokens, such as the end of a turn, are almost equal. While LoRA
// leaves the head frozen, no training can make one of those tokens likelier than the others.
#pragma once

#include "model/weight_source.h"
#include "training/data/example_formats.h"

namespace lockstep {

struct UntrainedRow {
  int64_t twins = 0;               ///< the number of other tokens whose rows are almost the same as this one's
  double highest_probability = 1;  ///< the most that the token can get, whatever the layers compute
};

/// Compares the row of `token` with every other row of the output head, `[vocabulary, hidden]`, which it reads once.
UntrainedRow examine_head_row(const WeightSource& weights, int32_t token, Heartbeat& heartbeat,
                              const ModelSpec& spec = {});

/// Collective over `world`. Refuses LoRA targets that leave the head of `base` frozen, if the model could then never
/// learn to end a response.
void check_frozen_head(const Config& config, const WeightSource& base, const std::vector<ExampleFormat>& formats,
                       World& world);

}  // namespace lockstep
