#pragma once

#include <functional>

#include "data/chat/value.h"

namespace lockstep::jinja {

class Scope;

/// A template in the part of Jinja that chat templates use; docs/tokenizers.md lists it. Anything else is refused with
/// its name and line. It reads no file and no clock, and its work is bounded. Any number of threads may use one at
/// once.
class Template {
 public:
  /// How a statement leaves the loop around it.
  enum class Flow : std::uint8_t { onward, next_item, end_loop };
  using Statement = std::function<Flow(Scope& scope, std::string& output)>;

  /// The source, and every string in the variables, must be valid UTF-8.
  explicit Template(std::string_view source);
  std::string render(Fields variables) const;

 private:
  Statement body_;
};

}  // namespace lockstep::jinja
