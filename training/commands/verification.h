// `lockstep verify`: checks that a parallel layout computes the same training steps as a single rank.
#pragma once

#include "monitoring/log.h"
#include "training/commands/comparison.h"

namespace lockstep {

/// Runs the first steps of a parsed config twice: on its layout, and on rank 0 alone as `on_one_rank` describes. Logs
/// each tensor's error, and fails if one is beyond `tolerance`, where 0 means the precision's default; with
/// `run.bitwise`, if any bit differs. It writes no files. Collective over all ranks.
void verify(Config config, int64_t steps, double tolerance, World& world, Log& log);

/// The same model, data and precision on one rank, without any parallelism or activation checkpointing.
Config on_one_rank(Config config);

/// Logs the largest error of each name over the steps, and throws an AgreedError that names the first beyond
/// `tolerance`.
void judge(const std::vector<std::vector<Difference>>& steps, double tolerance, Log& log);

/// Throws an AgreedError that names the first tensor, in the order of the step, in which any bit differs.
void judge_bits(const std::vector<std::vector<Difference>>& steps, Log& log);

}  // namespace lockstep
