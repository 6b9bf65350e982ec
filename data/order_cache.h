// What one pass over a large index found, kept beside it so that the next start need not repeat the pass.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "core/integer.h"

namespace lockstep {

/// The values stored in `folder` under `key`, or else `make()`, which is then stored. The folder keeps the latest few.
/// It is only a cache: one that is damaged, or cannot be written, costs time and nothing else.
std::vector<int64_t> recall_or_make(const std::filesystem::path& folder, const std::string& key,
                                    FunctionRef<std::vector<int64_t>()> make);

}  // namespace lockstep
