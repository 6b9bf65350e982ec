#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A word of a shell script, with its quotes removed and its variables filled in.
struct ScriptWord {
  std::string text;
  bool is_known = true;         ///< false: only running the script would tell, and `text` is as it was written
  bool is_conditional = false;  ///< it stands in an `if` or a `case`, or is assigned after `&&` or `||`
};

/// Reads a shell script without running any of it, and returns the words of its commands, each command ending with a
/// word ";". It follows quotes, comments, arrays, `+=`, `${NAME:-default}` and integer arithmetic. A variable that the
/// script does not set, or sets in a branch, is not known, and the environment is never consulted.
std::vector<ScriptWord> read_script(std::string_view script);

}  // namespace lockstep
