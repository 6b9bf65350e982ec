#pragma once

#include "data/chat/chat.h"

namespace lockstep {

/// The name of a tool, or of the function that a call names.
std::string function_name_of(const jinja::Value& call);

/// The ways to give a conversation with tool calls to a template, to be tried in order. Templates disagree on whether a
/// call's arguments are an object or JSON text, and on whether a call without content lacks it, or has an empty text or
/// null. The first way is `chat` as it is.
std::vector<Chat> forms_of(const Chat& chat);

/// Whether a rendered text has a call's arguments, which were JSON text, encoded as JSON a second time.
bool has_arguments_encoded_twice(const Chat& chat, std::string_view text);

}  // namespace lockstep
