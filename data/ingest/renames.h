#pragma once

#include <map>
#include <string>

namespace lockstep {

/// Our names for some columns or roles, by the names that the data has.
using Renames = std::map<std::string, std::string, std::less<>>;

}  // namespace lockstep
