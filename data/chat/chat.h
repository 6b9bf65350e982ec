#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "data/chat/value.h"

namespace lockstep {

/// One turn of a conversation, in UTF-8.
struct Message {
  std::string role;  ///< "system", "developer", "user", "assistant" or "tool"
  std::string content;
  /// Further fields that a template may read, such as "reasoning_content" or "tool_calls".
  jinja::Fields other_fields = {};
  bool has_content = true;        ///< false, as it may be beside tool calls: the template is not given the field
  bool has_null_content = false;  ///< it is given the field as `none`

  /// The list "tool_calls"; undefined if there is none.
  jinja::Value tool_calls() const {
    const auto found = std::ranges::find(other_fields, "tool_calls", &jinja::Fields::value_type::first);
    return found == other_fields.end() ? jinja::Value() : found->second;
  }
};

/// All that a chat template is given of one conversation.
struct Chat {
  std::vector<Message> messages;
  jinja::Value tools = jinja::Value::none();
  jinja::Fields options = {};  ///< `chat_template_kwargs`
};

}  // namespace lockstep
