// The small workload of the GPU's start-up self-test; see gpu_proof.h.
#pragma once

#include "training/device/device.h"

namespace lockstep {

/// Shrinks `config` to one narrow layer on one rank, and keeps every other setting that chooses a kernel.
Config small_config(Config config, Work work);

/// The single microbatch of a step of `small_config`. The tokens depend on `seed`; the document boundaries do not.
std::vector<Batch> small_batch(const Config& config, uint64_t seed);
/// Appends that batch's one sample to another batch.
void append_small_sample(Batch& batch, const Config& config, uint64_t seed);

/// Runs, on made-up values, the ops that a job needs but the small step lacks, and the kernels that only wider rows
/// take.
void run_ops_outside_the_small_step(Backend& backend, const Config& config);

}  // namespace lockstep
