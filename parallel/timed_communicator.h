#pragma once

#include "parallel/timeline.h"

namespace lockstep {

/// Whose time a group's operations are.
struct GroupPurpose {
  std::string_view name;  ///< of its track; a literal
  Phase phase;
  Phase gather_phase = phase;  ///< that of its all-gathers
};

/// The same group, whose starts and waits count on the timeline, which must outlive it.
std::unique_ptr<Communicator> make_timed(std::unique_ptr<Communicator> group, Timeline& timeline,
                                         const GroupPurpose& purpose);

}  // namespace lockstep
