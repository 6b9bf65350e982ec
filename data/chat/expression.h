#pragma once

#include <functional>

#include "data/chat/lexer.h"
#include "data/chat/scope.h"

namespace lockstep::jinja {

using Expression = std::function<Value(Scope&)>;

Expression parse_expression(Tokens& tokens);
/// Stops before `if`, as the head of a loop or of a branch needs.
Expression parse_unconditional(Tokens& tokens);

}  // namespace lockstep::jinja
