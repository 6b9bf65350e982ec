// DPO's reference is the run's first model. It needs no memory of its own: before a job's first step, the trained
// model's own buffers hold it for as long as it takes to score the pairs that the job will need, and the run keeps
// those scores.
#pragma once

#include "training/data/run_data.h"
#include "training/model_shard.h"
#include "training/weights/resume_state.h"

namespace lockstep {

/// The file beside the checkpoints in `store` that has the reference's scores. Its name covers all that decides them
/// but the data: the `first` weights, the model's maths, the length and the precision. The config must be resolved.
std::filesystem::path reference_path(const CheckpointStore& store, const Config& config, const InitSource& first);

struct ReferenceRequest {
  Range steps;                      ///< whose batches need scores
  bool validates = false;           ///< the validation samples need them too
  std::filesystem::path file = {};  ///< where earlier jobs' scores are; empty if there is no such file
  bool appends = false;             ///< new scores go there too, batch by batch
  /// Optional, and collective. It is called after each batch, and can end the work.
  std::function<bool()> should_stop = {};
};

/// Under DPO, gives `data` the scores of every pair that the request covers. Returns false if it was told to stop
/// first. Call it after `resume.load_initial_weights` and before a checkpoint's are loaded, because it may overwrite
/// them. Collective over all ranks.
bool complete_reference(const ReferenceRequest& request, const ResumeState& resume, RankContext& rank,
                        ModelShard& model, RunData& data, Log& log);

/// The request of a command that only reads a run: for the scores that are beside the checkpoint that it opened, if
/// any.
ReferenceRequest reference_to_read(const ResumeState& resume, const Config& config, Range steps, bool validates);

}  // namespace lockstep
