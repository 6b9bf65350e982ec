// Keeps the ranks together around the code of the library's caller, which may throw on one of them, or take another
// path.
#pragma once

#include <exception>

#include "training/recoverable_error.h"

namespace lockstep {

/// Runs the caller's `code`. Returns a message that names it as `what` if it throws anything, and otherwise nothing.
std::string failure_of(std::string_view what, FunctionRef<void()> code);

/// Throws a RecoverableError on every rank if any has a `failure`. Collective over `world`.
void agree_on_failure(World& world, const std::string& failure);

/// The ranks meet before each collective that the caller's code starts, and when a callback returns. A rank whose code
/// has thrown goes to the next meeting with its message, so the others learn of it wherever they wait.
class Meetings {
 public:
  explicit Meetings(World& world) : world_(world) {}

  /// Collective. Throws a RecoverableError on every rank if any has a `failure`, or has come for another `purpose` or
  /// with other `arguments`. From then on every meeting throws it at once.
  void meet(std::string_view purpose, std::string_view arguments = {}, const std::string& failure = {});
  /// Meets, and then runs `work`, which is collective. If that fails on this rank alone, there are no more meetings
  /// either.
  void meet_for(std::string_view purpose, std::string_view arguments, FunctionRef<void()> work);

  /// While the ranks are doing something else, `meet_for` throws at once.
  void set_open(bool is_open) { is_open_ = is_open; }

 private:
  World& world_;
  bool is_open_ = true;
  std::exception_ptr failure_;
};

}  // namespace lockstep
