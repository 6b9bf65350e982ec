#pragma once

#include "core/memory.h"
#include "parallel/communicator.h"
#include "parallel/pipeline/schedule.h"

namespace lockstep {

class Timeline;

/// One rank's computation, as the executor sees it.
class StageWork {
 public:
  virtual ~StageWork() = default;

  /// Runs one forward or backward action on `message`, the activation or gradient from a neighbouring stage, and
  /// returns what goes to the other neighbour. Either buffer is absent where there is no such message.
  virtual Buffer compute(const Action& action, Buffer message) = 0;
  /// Allocates the buffer for an action that receives an activation or a gradient from a neighbouring stage.
  virtual Buffer allocate_message(const Action& receive) = 0;
};

/// Runs this rank's actions of any schedule: GPipe, 1F1B, interleaved 1F1B or zero-bubble. Collective over the pipeline
/// group.
void run_schedule(const Schedule& schedule, StageWork& work, Communicator& pipeline, Timeline& timeline);

}  // namespace lockstep
