#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "core/error.h"
#include "data/chat/operations.h"
#include "data/chat/value.h"

namespace lockstep::jinja {

/// The state of one rendering of a template: its variables, and its remaining work budget.
class Scope {
 public:
  using Macro = std::function<Value(Scope&, const Arguments&)>;

  /// The budget grows with the size of the variables, so that it stops a runaway template but never a long
  /// conversation.
  explicit Scope(Fields variables) : variables_(std::move(variables)) {
    for (const auto& variable : variables_) budget_ += 256 * variable.second.weight();
  }

  /// The innermost variable of that name, or an undefined value if there is none.
  Value find(std::string_view name) const {
    for (int64_t i = std::ssize(variables_) - 1; i >= 0; --i) {
      if (!hidden_.contains(i) && variables_[i].first == name) return variables_[i].second;
    }
    return is_function(name) || macros_.contains(name) ? Value::function() : Value();
  }

  void assign(const std::string& name, Value value) {
    const auto found =
        std::ranges::find(variables_.begin() + frame_, variables_.end(), name, &Fields::value_type::first);
    (found == variables_.end() ? variables_.emplace_back(name, Value()) : *found).second = std::move(value);
  }

  /// Runs `work` in a nested scope: the variables that it assigns are dropped afterwards.
  template <class Work>
  void in_frame(const Work& work) {
    const int64_t outer = std::exchange(frame_, std::ssize(variables_));
    if (depth_++ == 0) globals_ = frame_;
    work();
    --depth_;
    variables_.resize(std::exchange(frame_, outer));
  }

  /// `macro` must outlive the scope.
  void define(const std::string& name, const Macro& macro) { macros_[name] = &macro; }

  /// Calls a macro, which sees its arguments and the template's outermost variables, or else a built-in function.
  Value call(const std::string& name, const Arguments& arguments) {
    constexpr int kDeepestCall = 24;
    const auto macro = macros_.find(name);
    if (macro == macros_.end()) return call_function(name, arguments);
    if (++calls_ > kDeepestCall) refuse("macros are limited to {} calls within one another", kDeepestCall);
    Value result;
    in_frame([&] {
      const Range outer = std::exchange(hidden_, {globals_, frame_});
      result = (*macro->second)(*this, arguments);
      hidden_ = outer;
    });
    --calls_;
    return result;
  }

  /// Takes `work` from the budget, and refuses the template once the budget is spent.
  void charge(int64_t work) {
    budget_ -= work;
    if (budget_ < 0) refuse("it takes far more work than a conversation of this length should");
  }
  /// Charges the budget for making or reading `value`, and returns the value.
  Value charged(Value value) {
    charge(value.weight());
    return value;
  }

  int64_t line = 1;  ///< the template's line that is running, for error messages

 private:
  Fields variables_;
  int64_t frame_ = 0;    ///< where the innermost scope starts in `variables_`
  int64_t globals_ = 0;  ///< where the outermost scope ends
  Range hidden_;         ///< the variables of a running macro's callers
  int depth_ = 0;
  int calls_ = 0;
  std::map<std::string, const Macro*, std::less<>> macros_;
  int64_t budget_ = 8 * kMiB;
};

}  // namespace lockstep::jinja
