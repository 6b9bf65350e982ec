#pragma once

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/chat/value.h"

namespace lockstep::jinja {

/// The state of one rendering: its variables, and how much more work it may do.
class Scope {
 public:
  /// The allowance grows with the variables, so that it stops a template that runs away and never a long conversation.
  explicit Scope(Fields variables) : variables_(std::move(variables)) {
    for (const auto& variable : variables_) allowance_ += 256 * variable.second.weight();
  }

  /// Undefined if there is no such variable.
  Value find(std::string_view name) const {
    const auto found = std::ranges::find(variables_.rbegin(), variables_.rend(), name, &Fields::value_type::first);
    return found == variables_.rend() ? Value() : found->second;
  }

  void assign(const std::string& name, Value value) {
    const auto found =
        std::ranges::find(variables_.begin() + frame_, variables_.end(), name, &Fields::value_type::first);
    (found == variables_.end() ? variables_.emplace_back(name, Value()) : *found).second = std::move(value);
  }

  /// What `work` assigns is forgotten afterwards.
  template <class Work>
  void in_frame(const Work& work) {
    const int64_t outer = std::exchange(frame_, std::ssize(variables_));
    work();
    variables_.resize(std::exchange(frame_, outer));
  }

  void charge(int64_t work) {
    allowance_ -= work;
    if (allowance_ < 0) refuse("it takes far more work than a conversation of this length should");
  }
  /// Pays for making or reading a value.
  Value charged(Value value) {
    charge(value.weight());
    return value;
  }

  int64_t line = 1;  ///< of the statement that is running

 private:
  Fields variables_;
  int64_t frame_ = 0;
  int64_t allowance_ = 8 * kMiB;
};

}  // namespace lockstep::jinja
