#pragma once

#include <string_view>

#include "core/error.h"

namespace lockstep {

/// Returns what `work` does. If that is refused, the message begins with `place`.
template <class Work>
auto in_place(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    refuse("{}: {}", place, error.what());
  }
}

}  // namespace lockstep
