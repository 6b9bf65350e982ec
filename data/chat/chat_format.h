#pragma once

#include <span>

#include "core/function_ref.h"
#include "data/chat/message.h"
#include "data/chat/template.h"

namespace lockstep {

/// A chat template whose turn markers are known, so that the responses can be found in what it writes. Its text is
/// that of transformers' `apply_chat_template`. Any number of threads may use one at once.
class ChatFormat {
 public:
  struct Transcript {
    std::string text;
    std::vector<Range> responses;  ///< each assistant message's bytes: after its header, through its closing marker
  };

  /// `named_tokens` are variables such as `bos_token`. `find_token` gives an added token's id, or a negative number.
  /// A template that is not recognised is refused.
  ChatFormat(std::string_view source, const std::map<std::string, std::string>& named_tokens,
             FunctionRef<int32_t(const std::string&)> find_token);

  /// What closes a response, as text and as a token.
  std::string_view closing_marker() const { return markers_.closing; }
  int32_t end_of_turn() const { return end_of_turn_; }

  /// The conversation, and what opens the assistant's answer to it.
  std::string prompt(std::span<const Message> messages) const { return render(messages, true); }
  /// Refuses a conversation whose responses cannot be told apart, as when a message spells a marker.
  Transcript transcript(std::span<const Message> messages) const;

 private:
  struct Markers {
    std::string_view opening;
    std::string_view closing;
  };

  std::string render(std::span<const Message> messages, bool opens_answer) const;
  std::vector<Range> find_responses(std::string_view text) const;

  jinja::Template template_;
  jinja::Fields named_tokens_;
  Markers markers_;
  int32_t end_of_turn_ = 0;
};

}  // namespace lockstep
